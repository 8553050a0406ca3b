import gymnasium as gym
import numpy as np
import pytest
from sample_envs import Counter

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sync import SyncVectorEnv


class SkipFrame(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class StepOnReset(gym.Wrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        return self.env.step(0)[0], {}


class EpisodicLife(gym.Wrapper):
    game_over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.game_over else (self.env.step(0)[0], {})

    def step(self, action):
        observation, reward, self.game_over, truncated, info = self.env.step(action)
        return observation, reward, self.game_over or observation["count"][0] == 2, truncated, info


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (gym.wrappers.NormalizeReward, (6, 6)),
        (gym.wrappers.RecordEpisodeStatistics, (6, 6)),
        (lambda env: gym.wrappers.TimeLimit(env, 4), (4, 4)),
        (SkipFrame, (6, 3)),
        (StepOnReset, (6, 5)),
        (EpisodicLife, (6, 5)),
    ],
)
def test_episodes_have_the_unwrapped_return_and_steps_the_wrapped_reward(wrap, expected):
    env_config = resolve_env(lambda: gym.wrappers.TransformReward(wrap(Counter(6)), lambda _: -7))
    vector_env, episodes = SyncVectorEnv(env_config, 1), []
    vector_env.reset(np.array([0]))
    for _ in range(2 * expected[1]):
        vector_env.step_async(np.zeros((1, 1)))
        step = vector_env.step_wait()
        assert step.rewards.tolist() == [-7]
        episodes += step.episode_statistics
    assert episodes == [(0, *expected, {})] * 2


def test_a_failed_constructor_closes_the_earlier_instances():
    closed, envs = [], [Counter()]
    envs[0].close = lambda: closed.append(True)
    with pytest.raises(IndexError):
        SyncVectorEnv(resolve_env(lambda: envs.pop()), 2)
    assert closed == [True]
