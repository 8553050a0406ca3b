import pytest

from acktr_tf.config import FIELDS
from acktr_tf.suggestions import suggest_setting


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("n_steps", "Use --rollout_steps."),
        ("N-Envs", "Use --num_envs."),
        ("batch_size", "Use --minibatches, which is num_envs × rollout_steps / batch_size."),
        ("dampng", "Did you mean --damping?"),
        ("gae-lambda", "Did you mean --gae_lambda?"),
        ("xyz", "--help lists the flags."),
    ],
)
def test_an_equivalent_takes_precedence_over_a_similar_spelling(name, expected):
    assert suggest_setting(name, FIELDS, "--") == expected


def test_only_a_known_name_is_suggested():
    assert suggest_setting("deterministic", ["greedy"]) == "Use greedy."
    assert suggest_setting("deterministic", ["eval_greedy"]) == "Use eval_greedy."
    assert suggest_setting("n_envs", ["greedy"]) == "--help lists the settings."
