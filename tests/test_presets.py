import itertools

import pytest
from helpers import create_config

from acktr_tf import presets
from acktr_tf.config import format_algo
from acktr_tf.errors import UsageError

ENV_TYPES = ("atari", "state", "pixels")


def test_paper_has_the_papers_batches():
    batches = {
        env_type: [
            create_config(env_type, algo=algo).batch.size for algo in ("acktr", "a2c", "trpo")
        ]
        for env_type in ENV_TYPES
    }
    assert batches == {"atari": [640, 80, 512], "state": [2500, 2500, 25000], "pixels": [8000] * 3}


@pytest.mark.parametrize(
    ("env_type", "preset"), list(itertools.product(ENV_TYPES, ["paper", "tuned"]))
)
def test_only_acktr_uses_kfac_and_it_does_on_both_networks(env_type, preset):
    acktr, a2c, npg = (
        create_config(env_type, preset=preset, algo=algo, shared_trunk=False)
        for algo in ("acktr", "a2c", "npg")
    )
    assert acktr.actor.optimizer == acktr.critic.optimizer == "kfac"
    assert a2c.actor.optimizer == a2c.critic.optimizer == "rmsprop"
    assert npg.critic.optimizer == "adam"


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        (dict(algo="a2c"), "max_kl damping momentum decay_kl critic_damping factor_decay"),
        (dict(algo="trpo"), "target_kl learning_rate optimizer epochs rmsprop_epsilon"),
        (dict(algo="acktr"), "cg_iterations max_grad_norm rmsprop_epsilon"),
        (dict(env_type="atari"), "critic_optimizer critic_epochs"),
        (dict(env_type="atari", algo="a2c"), "background_inverses"),
        (dict(optimizer="adam"), "damping decay_kl"),
    ],
)
def test_a_setting_that_no_config_reads_is_rejected(settings, unused):
    values = presets.COMMON | presets.ENV_TYPES["state"]
    for name in unused.split():
        assert name not in create_config(**settings).settings
        with pytest.raises(UsageError, match=f"does not use {name}"):
            create_config(**settings | {name: values[name]})


def test_a_setting_applies_if_only_the_critic_reads_it():
    assert create_config(algo="trpo", max_grad_norm=3).critic.max_grad_norm == 3


def test_an_ablation_without_kfac_is_not_labelled_acktr():
    assert format_algo(create_config(optimizer="rmsprop").settings) == "acktr with rmsprop"


def test_a_first_order_optimizer_does_not_inherit_kfacs_rate():
    config = create_config(preset="tuned", critic_optimizer="adam")
    assert config.critic.learning_rate < 0.01 < config.actor.learning_rate


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(dampin=1), "Did you mean damping"),
        (dict(damping=float("nan")), "damping must be a number"),
        (dict(gamma=1.5), "gamma must be from 0 to 1"),
        (dict(steps=1.5), "steps must be a whole number"),
        (dict(algo="ppo"), "one of acktr, a2c"),
        (dict(shared_trunk="yes"), "true or false"),
        (dict(minibatches=9999), "only 2500 steps"),
        (dict(network="nature32"), "needs an image"),
        (dict(algo="trpo", learning_rate=0.5), "trpo .* does not use learning_rate"),
        (
            dict(env_type="atari", critic_optimizer="adam"),
            "shared_trunk does not use critic_optimizer",
        ),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        create_config(**settings)


@pytest.mark.parametrize("algo", ["a2c", "trpo", "npg"])
def test_papers_other_methods_start_from_baselines_standard_deviation(algo):
    assert create_config(algo=algo).network.initial_log_std == 0


def test_tuned_lambda_falls_with_the_action_size_unless_it_is_given():
    def resolve_lambda(size, **settings):
        requested = dict(algo="acktr", preset="tuned", seed=0, steps=1, **settings)
        return presets.resolve_config("state", requested, action_size=size).advantages.gae_lambda

    assert resolve_lambda(1) == resolve_lambda(6) > resolve_lambda(17) == resolve_lambda(999)
    assert resolve_lambda(17, gae_lambda=1) == 1
