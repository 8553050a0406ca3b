import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.validation import validate_observation
from acktr_tf.envs.vector.base import EnvError
from acktr_tf.envs.vector.sync import SyncVectorEnv
from acktr_tf.errors import UsageError

VECTOR, IMAGE = Box(-1, 1, (2,)), Box(0, 255, (3, 12, 16), np.uint8)


class ConstantEnv(gym.Env):
    action_space = Discrete(2)

    def __init__(self, space, result):
        self.observation_space, self.result = space, result

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.result


def run_step(create_env):
    vector_env = SyncVectorEnv(resolve_env(create_env), 2)
    vector_env.reset(np.arange(2))
    vector_env.step_async(np.zeros(2, int))
    return vector_env.step_wait()


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (IMAGE, np.zeros((12, 16, 3), np.uint8), r"\(3, 12, 16\), got \(12, 16, 3\)"),
        (IMAGE, np.full(IMAGE.shape, 0.5), "0.5 as .* integer from 0 to 255"),
        (IMAGE, np.full(IMAGE.shape, 256), "256 as .* integer from 0 to 255"),
        (Box(0, 9, (1,), np.uint8), [-1], "-1 as .* integer from 0 to 255"),
        (Discrete(3, start=1), 0, "0 as .* integer from 1 to 3"),
        (Discrete(3), 3, "3 as .* integer from 0 to 2"),
        (Discrete(3), 2**70, "expected int64"),
        (VECTOR, np.float32([0, np.nan]), "NaN as"),
        (Discrete(3), 1.5, "1.5 as"),
        (MultiDiscrete([5, 2]), [4, 2], r"2 as .* index \[1\].* from 0 to 1"),
        (MultiBinary(2), [0, 2], "2 as .* from 0 to 1"),
        (VECTOR, 0.0, r"\(2,\), got \(\)"),
        (VECTOR, [0, 1e39], r"1e\+39 as .* float32"),
        (VECTOR, [0, None], "None.* expected float32"),
        (VECTOR, ["0", "1"], "expected float32"),
        (VECTOR, np.array([0, 1j]), "complex128.* expected float32"),
        (Dict(goal=VECTOR), {"Goal": [0, 0]}, r"no component 'goal'.* keys \['Goal'\]"),
    ],
)
def test_an_invalid_observation_is_rejected(space, observation, message):
    with pytest.raises(EnvError, match=f"<lambda> returned .*{message}.*step 1"):
        run_step(lambda: ConstantEnv(space, (observation, 0, False, False, {})))
    with pytest.raises(UsageError, match=message):
        validate_observation(Spaces.describe(space, VECTOR).observations, observation)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (VECTOR, [0, 7.5], [0, 7.5]),
        (VECTOR, np.array([[0.0], [1.0]]), [0, 1]),
        (Box(-1, 1, (1,)), 0.5, [0.5]),
        (Discrete(3), np.array([2.0]), 2),
        (MultiBinary(2), [True, False], [1, 0]),
    ],
)
def test_lossless_forms_are_converted(space, observation, expected):
    step = run_step(lambda: ConstantEnv(space, (observation, np.array([2]), 0, [False], {})))
    assert step.observations[0].dtype == space.dtype
    assert step.observations[0].tolist() == [expected] * 2
    assert (step.rewards.tolist(), step.terminated.any()) == ([2, 2], False)


def test_one_observation_and_a_batch_both_get_a_batch_axis():
    specs = Spaces.describe(VECTOR, VECTOR).observations
    for observation, expected in (([0, 1], True), ([[0, 1]], False)):
        (component,), is_single = validate_observation(specs, observation)
        assert (component.tolist(), component.dtype, is_single) == ([[0, 1]], np.float32, expected)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((None, False, False, {}), "None .* reward"),
        (([1, 2], False, False, {}), r"reward .* got \(2,\)"),
        ((1e39, False, False, {}), "reward: .* float32"),
        ((0, np.array([True, False]), False, {}), r"terminated .* got \(2,\)"),
        ((0, False, "False", {}), "truncated"),
        ((0, False, {}), "4 values from step: expected Gymnasium's API"),
    ],
)
def test_an_invalid_step_result_is_rejected(result, message):
    with pytest.raises(EnvError, match=message):
        run_step(lambda: gym.wrappers.TimeLimit(ConstantEnv(VECTOR, ([0, 0], *result)), 9))


@pytest.mark.parametrize("reset", [lambda self: np.zeros(2), lambda self, **_: np.zeros(2)])
def test_the_old_reset_is_rejected(reset):
    with pytest.raises(EnvError, match="Gymnasium's API"):
        run_step(lambda: type("OldEnv", (ConstantEnv,), {"reset": reset})(VECTOR, None))
