import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_envs import Corridor, run_steps

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.validation import validate_observation
from acktr_tf.envs.vector.base import EnvError
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError


@pytest.mark.parametrize("source", ["info", "method", "observation"])
def test_a_mask_is_found_and_that_of_a_final_observation_may_be_empty(source):
    env_config = resolve_env(Corridor, {"mask_source": source}, wrappers="RecordEpisodeStatistics")
    described = inspect_env(env_config).spaces
    index = described.mask_index
    spec = described.observations[index]
    assert (spec.name, spec.kind, spec.dtype, spec.shape) == ("action_mask", "mask", "bool", [3])
    assert (index, spec.path) == ((0, ["action_mask"]) if source == "observation" else (1, []))
    assert Spaces.from_json(json.loads(json.dumps(described.to_json()))) == described
    first, steps = run_steps(env_config, 8)
    for batch in (first, *(step.observations for step in steps)):
        expected = np.eye(3, dtype=bool)[batch[1 - index] % 3]
        np.testing.assert_array_equal(batch[index], expected, strict=True)
    finals = [final[index] for step in steps for final in step.final_observations.values()]
    assert np.shape(finals)[1:] == (1, 3) and np.all(finals)


@pytest.mark.parametrize("source", ["info", "observation"])
def test_masks_can_be_turned_off(source):
    env, env_config = Corridor(source), resolve_env(lambda: Corridor(source), action_masks=False)
    described = inspect_env(env_config).spaces
    assert described == Spaces.describe(env.observation_space, env.action_space)
    assert described.mask_index is None and "choice_counts" not in str(described.to_json())
    assert len(run_steps(env_config, 1)[0]) == len(described.observations)


def test_taxis_mask_is_that_of_its_state():
    taxi = gym.make(resolve_env("Taxi").name).unwrapped
    states, mask = run_steps(resolve_env("Taxi"), 2)[1][-1].observations
    assert mask.tolist() == [taxi.action_mask(state).astype(bool).tolist() for state in states]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros(3), "action_mask with no valid action, at step 1"),
        (np.ones(4), r"expected booleans of shape \(3,\), got \(4,\)"),
        (np.array([0, -np.inf, 0]), "-inf in its action_mask: expected 0 or 1"),
        ("all", "does not fit the action space.*'all'"),
        (None, "no action_mask"),
    ],
)
def test_an_invalid_mask_is_named(mask, message):
    class InvalidMask(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"action_mask": mask}

    with pytest.raises(EnvError, match=message):
        run_steps(resolve_env(Corridor, {"length": 5}, wrappers=[InvalidMask]), 1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_flat_and_split_masks_agree_and_each_component_needs_a_valid_action(parts):
    action_space = spaces.MultiDiscrete([len(part) for part in parts])
    specs = Spaces.describe(spaces.Discrete(2), action_space).append_mask().observations
    flat = [value for part in parts for value in part]
    split = tuple(np.array(part, np.int8) for part in parts)
    forms = [(0, flat), (0, split), (0, parts), ([0, 1], [flat, flat])]
    for observation, mask in [*forms, ([0, 1], tuple(np.stack([x, x]) for x in split))]:
        if all(map(any, parts)):
            components, _ = validate_observation(specs, observation, mask)
            assert components[1].tolist() == [flat] * np.size(observation)
        else:
            with pytest.raises(UsageError, match="no valid action"):
                validate_observation(specs, observation, mask)


def test_act_needs_a_mask_exactly_if_the_policy_has_one():
    env = Corridor("observation")
    specs = Spaces.describe(env.observation_space, env.action_space, True).observations
    (mask, count), is_single = validate_observation(specs, env.reset()[0])
    assert (mask.tolist(), count.tolist(), is_single) == ([[True, False, False]], [0], True)
    with pytest.raises(UsageError, match="Pass action_mask: 3 booleans"):
        validate_observation(specs, {"count": 0})
    with pytest.raises(UsageError, match="takes no action_mask"):
        validate_observation(specs[1:], {"count": 0}, [1, 1, 1])
