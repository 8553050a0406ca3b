"""A trained policy's interface for NumPy observations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acktr_tf.config import validate_setting
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.validation import SpaceMismatchError, validate_observation
from acktr_tf.envs.vector.base import Observations
from acktr_tf.errors import UsageError
from acktr_tf.graphs import NumpyFunction
from acktr_tf.inference.endpoints import Endpoint
from acktr_tf.policies.recurrence import get_state_size


class TrainedPolicy:
    """Gives actions, values and log-probabilities for one raw observation, or a batch of them.

    A masked policy's methods take `action_mask`, unless the observation holds it. A recurrent
    policy's take `state`, which is None or zeros at an episode's start, and return a pair of their
    result and the next state. `predict_values` has a state of its own.

    Args:
        synchronize: brings the variables up to date, for the policy of a `Trainer`.
        env_arguments: default arguments of `evaluate`.
    """

    def __init__(
        self,
        get_metadata: Callable[[], dict[str, Any]],
        endpoints: dict[str, Endpoint],
        seed: int,
        synchronize: Callable[[], None] = lambda: None,
        env_arguments: Mapping[str, Any] = {},
    ) -> None:
        self._get_metadata, self._endpoints = get_metadata, endpoints
        self._synchronize, self.env_arguments = synchronize, env_arguments
        self.spaces = Spaces.from_json(self.metadata["spaces"])
        self.state_size = get_state_size(self.metadata)
        self._seed = np.array([validate_setting("seed", seed), 0], np.int32)
        self._functions = {name: _compile_endpoint(x) for name, x in endpoints.items()}

    @property
    def metadata(self) -> dict[str, Any]:
        """The run's settings, and in `trained_steps` the step count of these weights."""
        return self._get_metadata()

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        self._synchronize()
        return self._endpoints

    def act(
        self, observation: Any, greedy: bool = True, *, action_mask: Any = None, state: Any = None
    ) -> Any:
        """Returns the action: with `greedy` the most likely one, and otherwise a sample."""
        if greedy:
            return self._call_endpoint("serving_default", observation, action_mask, state)
        self._seed[1] += 1
        return self._call_endpoint("sample_with_seed", observation, action_mask, state, self._seed)

    def predict_values(self, observation: Any, *, state: Any = None) -> Any:
        """Returns the critic's estimate of the discounted return, in the rewards' units."""
        if "values" not in self.endpoints:
            raise UsageError("This policy was stored without its critic. Load the run's latest.")
        return self._call_endpoint("values", observation, None, state)

    def compute_log_probs(
        self, observation: Any, action: Any, *, action_mask: Any = None, state: Any = None
    ) -> Any:
        """Returns log π(action | observation). For a Box, of the Gaussian before its clipping."""
        if "log_probs" not in self._endpoints:
            raise UsageError("This export has no log-probabilities. Export its run again.")
        try:
            (actions,), _ = validate_observation([self.spaces.action], action)
        except SpaceMismatchError as error:
            raise UsageError(str(error).replace("The observation has", "Got")) from None
        return self._call_endpoint("log_probs", observation, action_mask, state, actions)

    def start_episodes(self, seed: int, greedy: bool) -> EpisodeActor:
        """Returns an actor with its own random numbers, which leaves this policy's unchanged."""
        function = self._get_function("serving_default" if greedy else "sample_with_seed")
        return EpisodeActor(function, self.state_size, None if greedy else seed)

    def _get_function(self, name: str) -> NumpyFunction:
        if name not in self._endpoints:
            raise UsageError(
                "A TFLite or ONNX file gives only the most likely action. Pass --greedy "
                "(greedy=True in Python)."
            )
        return self._functions[name]

    def _call_endpoint(
        self, name: str, observation: Any, action_mask: Any, state: Any, *arguments: np.ndarray
    ) -> Any:
        specs = self.spaces.observations
        has_unused_mask = name == "values" and specs[-1].is_separate_mask
        inputs, is_single = validate_observation(
            specs[:-1] if has_unused_mask else specs, observation, action_mask
        )
        size = len(inputs[0])
        if has_unused_mask:
            inputs.append(np.ones((size, *specs[-1].shape), bool))
        if name == "log_probs" and len(arguments[0]) != size:
            raise UsageError(f"Got {len(arguments[0])} actions for {size} observations.")
        if self.state_size:
            shape = (self.state_size,) if is_single else (size, self.state_size)
            state = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
            if state.shape != shape:
                raise UsageError(f"state must have shape {shape}, not {state.shape}.")
            inputs.append(state.reshape(size, -1))
        elif state is not None:
            raise UsageError("This policy is not recurrent. Omit state.")
        outputs = [x[0] if is_single else x for x in self._get_function(name)(*arguments, *inputs)]
        return tuple(outputs) if self.state_size else outputs[0]


class EpisodeActor:
    """Acts in the instances of one vector environment, and carries their recurrent state."""

    def __init__(self, function: NumpyFunction, state_size: int, seed: int | None) -> None:
        self._function, self._state_size = function, state_size
        self._seed = [] if seed is None else [np.array([seed, 0], np.int32)]
        self._state: list[np.ndarray] = []

    def select_actions(
        self, observations: Observations, episode_starts: np.ndarray | None = None
    ) -> np.ndarray:
        """`episode_starts` [envs] tells whose state to reset. The first call needs none."""
        if self._state_size and not self._state:
            self._state = [np.zeros((len(observations[0]), self._state_size), np.float32)]
        elif self._state and episode_starts is not None:
            self._state[0][episode_starts] = 0
        for seed in self._seed:
            seed[1] += 1
        actions, *self._state = self._function(*self._seed, *observations, *self._state)
        return actions


def _compile_endpoint(endpoint: Endpoint) -> NumpyFunction:
    """Returns a function whose outputs are the endpoint's result, and then any state."""

    def compute_outputs(*inputs: Any) -> list[Any]:
        outputs = endpoint.function(*inputs)
        return [outputs[name] for name in sorted(outputs, key=lambda name: name == "state")]

    return NumpyFunction(compute_outputs, endpoint.signature)
