"""Tasks with known optimal policies, for every method."""

import keras
import numpy as np
import pytest
import sample_envs
from gymnasium import spaces
from helpers import SMALL, read_progress_column

import acktr_tf
from acktr_tf.agents.advantages import AdvantageEstimator
from acktr_tf.runs import checkpoints

TWO_ARMS = dict(
    observation_space=spaces.Discrete(2),
    observations=[0, 1],
    action_space=spaces.Box(-1, 1, (1,)),
    actions=[[-0.5], [0.5]],
)


@pytest.mark.parametrize(
    "settings",
    [
        dict(preset="paper", damping_form="eigen", background_inverses=False, initial_log_std=-1),
        dict(critic_optimizer="adam"),
        dict(shared_trunk=True),
        dict(algo="a2c", rollout_steps=5, steps=20_000),
        dict(algo="trpo"),
        dict(algo="npg"),
    ],
    ids=str,
)
def test_each_method_finds_the_optimum(tmp_path, settings):
    acktr_tf.train(
        lambda: sample_envs.Bandit(**TWO_ARMS), out=tmp_path, **SMALL | {"steps": 8000} | settings
    )
    np.testing.assert_allclose(acktr_tf.load(tmp_path).act([0, 1]), TWO_ARMS["actions"], atol=0.2)


@pytest.mark.parametrize(("ending", "value"), [("truncated", 5.0), ("terminated", 1 + 0.8)])
def test_the_critic_bootstraps_at_a_time_limit_and_not_at_a_termination(
    tmp_path, monkeypatch, ending, value
):
    class TimeHidingCounter(sample_envs.Counter):
        """With a time limit it hides the time, so that the value is 1 / (1 − γ) everywhere."""

        def step(self, action):
            observation, *rest = super().step(action)
            return {"count": observation["count"] * (ending == "terminated")}, *rest

    values, update = [], AdvantageEstimator.update_statistics

    def record_values(self, estimates):
        values.append(estimates.values)
        return update(self, estimates)

    monkeypatch.setattr(AdvantageEstimator, "update_statistics", record_values)
    acktr_tf.train(
        lambda: TimeHidingCounter(2, ending), steps=8000, out=tmp_path, gamma=0.8, **SMALL
    )
    np.testing.assert_allclose(values[-1][0], value, atol=0.05)


def test_a_collapsing_std_stops_at_its_bound_and_leaves_everything_finite(tmp_path):
    settings = dict(
        initial_log_std=-8.5,
        head_gain=1e-6,
        decay_kl=False,
        max_kl=0.01,
        damping=0.01,
        network=lambda inputs: keras.Sequential([keras.layers.Dense(1)]),
        entropy_weight=0,
    )
    on_target = TWO_ARMS | dict(observations=[0, 0], actions=[[0.0], [0.0]])
    acktr_tf.train(
        lambda: sample_envs.Bandit(**on_target), steps=10_000, out=tmp_path, **SMALL | settings
    )
    log_stds = np.array(read_progress_column(tmp_path, "policy_entropy")) - 0.5 * np.log(
        2 * np.pi * np.e
    )
    assert log_stds[0] == pytest.approx(-8.5) and log_stds.min() == pytest.approx(-9)
    assert np.isfinite(
        [read_progress_column(tmp_path, "kl"), read_progress_column(tmp_path, "step_size")]
    ).all()
    assert read_progress_column(tmp_path, "skipped_steps")[-1] == 0
    assert all(
        np.isfinite(x).all() for x in checkpoints.load_latest_checkpoint(tmp_path).arrays.values()
    )


def test_the_measured_kl_of_an_update_is_within_a_factor_of_two_of_the_trust_region(tmp_path):
    plain = dict(momentum=0, damping=1e-4, target_kl=0, learning_rate=100, max_kl=0.001)
    settings = dict(preset="paper", critic_epochs=1, cores=1, progress=False, **plain)
    acktr_tf.train("Pendulum", steps=25_000, out=tmp_path, **settings)
    assert all(0.0005 < kl < 0.002 for kl in read_progress_column(tmp_path, "kl")[1:])


def test_the_defaults_solve_a_task_of_many_steps(tmp_path):
    acktr_tf.train("CartPole", steps=30_000, out=tmp_path, cores=1, progress=False)
    assert acktr_tf.evaluate(tmp_path, greedy=True).mean > 475
