"""Masked and recurrent policies, from acting through the update to a stored run."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import acktr_tf
from acktr_tf.agents.losses import compute_mean_kl
from acktr_tf.data.minibatches import create_batch

SETTINGS = dict(num_envs=8, rollout_steps=16, cores=1, progress=False)


class DelayedCue(gym.Env):
    """Shows a sign at the first step only, and rewards naming it at the fifth and last."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, ending="terminated"):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.t += 1
        is_done = self.t == 5
        flags = [is_done and self.ending == x for x in ("terminated", "truncated")]
        reward = float(is_done and action == self.cue)
        return np.array([0, self.t / 5], np.float32), reward, *flags, {}


class MaskedBandit(gym.Env):
    """Rewards the highest valid choice of each component, but observes nothing of the mask."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.MultiDiscrete([4, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.array([1, *self.np_random.integers(2, size=3), 1, 0], np.int8)
        return np.zeros(1, np.float32), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action[0]] and action[1] == 0
        reward = float(action[0] == np.flatnonzero(self.mask[:4])[-1])
        return np.zeros(1, np.float32), reward, True, False, {}


class ConsistencyCheck(acktr_tf.Callback):
    """Replays each rollout step by step, as a user of the policy would."""

    final_count = 0

    def on_rollout_end(self, trainer, trajectory):
        agent, policy = trainer.agent, trainer.policy
        agent.wait_for_background_update()
        predictions, states = agent.estimator._predict_values(trajectory)
        length = agent.config.sequence_length
        batch = create_batch(trajectory, trajectory.rewards, trajectory.rewards, states, length)
        sample = batch.gather_sequences(np.array([5, 0, 3]))
        assert float(compute_mean_kl(agent.policy, sample)) == pytest.approx(0, abs=1e-6)
        _, mean, std = agent.estimator.variables["return_moments"].numpy()
        expected, state = mean + std * predictions, states[0]
        for t, observations in enumerate(trajectory.observations[0]):
            state = state * ~trajectory.episode_starts[t, :, None]
            values, state = policy.predict_values(observations, state=state)
            if t < len(expected[0]):
                np.testing.assert_allclose(values, expected[0, t], atol=1e-4)
            for (final_t, index), (final,) in trajectory.final_observations.items():
                if final_t == t:
                    value, _ = policy.predict_values(final[0], state=state[index])
                    assert value == pytest.approx(expected[1, t, index], abs=1e-4)
                    self.final_count += bool(std)
        np.testing.assert_equal(trajectory.episode_starts[1:], trajectory.truncated)


@pytest.mark.parametrize(
    "settings",
    [dict(recurrent="gru"), dict(recurrent="lstm", algo="a2c", shared_trunk=True)],
    ids=["separate", "shared"],
)
def test_training_sees_the_states_of_acting_and_bootstraps_from_the_ended_episode(settings):
    callback = ConsistencyCheck()
    settings |= dict(env_kwargs={"ending": "truncated"}, sequence_length=8, **SETTINGS)
    with acktr_tf.Trainer(DelayedCue, **settings) as trainer:
        trainer.learn(3 * 128, [callback])
    assert callback.final_count >= 40


def test_a_recurrent_policy_remembers_also_after_a_resume_and_when_loaded(tmp_path):
    settings = dict(out=tmp_path, recurrent="gru", sequence_length=8, schedule_steps=8000)
    for steps in (1000, 5000):
        acktr_tf.train(DelayedCue, steps=steps, **settings, **SETTINGS)
    assert acktr_tf.evaluate(tmp_path, 40, greedy=True, env=DelayedCue).mean == 1


def test_a_mask_holds_in_acting_the_entropy_the_fisher_and_evaluation(tmp_path):
    rows = []
    with acktr_tf.Trainer(MaskedBandit, out=tmp_path, **SETTINGS) as trainer:
        trainer.learn(128, [rows.append])
        valid_counts = trainer.trajectory.observations[1][:-1, :, :4].sum(axis=-1)
        assert rows[0]["policy_entropy"] == pytest.approx(np.log(valid_counts).mean(), abs=1e-3)
        trainer.learn(4000)
        named = trainer.agent.get_named_variables()
    g = np.diag(named["actor_optimizer/policy/head/logits/kernel/factor_g"].numpy()[0])
    # The second component has one valid choice, so its logits have no curvature.
    assert (g[:4] > 0).all() and (g[4:] == 0).all()
    assert acktr_tf.evaluate(tmp_path, 40, greedy=True, env=MaskedBandit).mean == 1
    policy, mask = acktr_tf.load(tmp_path), [0, 1, 0, 0, 1, 0]
    assert policy.act([0], greedy=False, action_mask=mask).tolist() == [1, 0]
    assert np.exp(policy.compute_log_probs([0], [3, 0], action_mask=mask)) == 0
    assert 0.5 < policy.predict_values([0]) < 1.2


def test_a_run_stored_without_masks_resumes_without_them(tmp_path, monkeypatch):
    from acktr_tf.training import request

    resolve_env = request.resolve_env
    settings = dict(out=tmp_path, algo="a2c", **SETTINGS)
    with monkeypatch.context() as patch:
        patch.setattr(
            request, "resolve_env", lambda *a, **k: resolve_env(*a, **k | {"action_masks": False})
        )
        acktr_tf.train("Taxi", steps=128, **settings)
    assert acktr_tf.train("Taxi", steps=256, **settings).steps == 256
    assert len(json.loads((tmp_path / "config.json").read_text())["spaces"]["observations"]) == 1
    assert acktr_tf.evaluate(tmp_path, 1).mean < -200
