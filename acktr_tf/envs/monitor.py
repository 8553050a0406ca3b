"""One environment: checks what `reset` and `step` return, and records its unwrapped returns."""

import math
import reprlib
from typing import Any

import gymnasium as gym

from acktr_tf.envs.generators import GlobalGenerators
from acktr_tf.envs.spaces import SpaceMismatchError
from acktr_tf.envs.validation import FLOAT32_MAX, validate_flag, validate_reward

_PLAIN_NUMBERS = (float, int)
# The wrappers that `gymnasium.make` adds. They pass on every step, reset and reward unchanged.
_TRANSPARENT_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
_API = (
    "expected Gymnasium's API, not the old Gym's: reset(*, seed=None, options=None) returns "
    "(observation, info), and step(action) returns (observation, reward, terminated, truncated, "
    "info)"
)


class EpisodeMonitor:
    """Intercepts the unwrapped environment's methods, so it sees each call that a wrapper makes.

    Inserting a wrapper instead would break those that use the attributes of `self.env`.
    """

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.length = 0
        self.info: Any = None  # Of the last reset or step.
        self._inner_step, self._inner_reset = env.unwrapped.step, env.unwrapped.reset
        while type(env) in _TRANSPARENT_WRAPPERS:
            env = env.env  # type: ignore[attr-defined]
        # Gymnasium's own environments have its API, so their steps need no interception.
        is_builtin = type(env).__module__.startswith("gymnasium.envs.")
        self._has_user_code = isinstance(env, gym.Wrapper) or not is_builtin
        self._generators: GlobalGenerators | None = None
        if self._has_user_code:
            vars(env.unwrapped).update(step=self._record_step, reset=self._record_reset)
        # One unwrapped return for each inner reset since the episode began. None: no step yet.
        self._inner_returns: list[float | None] = [None]
        self._wrapped_return = 0.0
        self._inner_done = False
        self._last_call: tuple[str, Any] = ("reset", (None, None))

    def reset(self, seed: int) -> Any:
        self.env.action_space.seed(seed)
        self.env.observation_space.seed(seed)
        self._generators = GlobalGenerators(seed) if self._has_user_code else None
        observation = self._call_reset(seed=seed)
        self._start_episode(0)
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        self.length += 1
        try:
            is_isolated = self._generators and self._generators.is_needed
            result: Any = (
                self._call_method(self.env.step, action) if is_isolated else self.env.step(action)
            )
        except (TypeError, ValueError) as error:
            self._check_inner_api(error)
            raise
        if type(result) is not tuple or len(result) != 5:
            _check_result("step", result)
        observation, reward, terminated, truncated, self.info = result
        if type(reward) not in _PLAIN_NUMBERS or not -FLOAT32_MAX <= reward <= FLOAT32_MAX:
            reward = validate_reward(reward)
        self._wrapped_return += reward
        if terminated is not False or truncated is not False:
            terminated = validate_flag("terminated", terminated)
            truncated = validate_flag("truncated", truncated)
        return observation, reward, terminated, truncated

    def reset_after_episode(self, truncated: bool) -> tuple[Any, tuple[float, int] | None]:
        """Resets. Returns the observation, and the return and length if the episode ended.

        It has not ended if a wrapper, such as one for lost lives, continues the inner episode.
        """
        count, done = len(self._inner_returns), self._inner_done or truncated
        observation = self._call_reset()
        returns = [value for value in self._inner_returns[:count] if value is not None]
        if returns and not done and len(self._inner_returns) == count:
            return observation, None
        # A wrapper may bypass the inner step, or be what reduces a vector reward to a scalar.
        total = sum(returns) if returns else math.nan
        episode = (total if math.isfinite(total) else self._wrapped_return, self.length)
        self._start_episode(count)
        return observation, episode

    def close(self) -> None:
        for name in ("step", "reset"):
            vars(self.env.unwrapped).pop(name, None)
        self.env.close()

    def _start_episode(self, finished_count: int) -> None:
        # Steps that a wrapper took after the last inner reset belong to the new episode.
        self._inner_returns = self._inner_returns[finished_count:][-1:] or [None]
        self._wrapped_return, self.length = 0.0, 0

    def _call_reset(self, **arguments: Any) -> Any:
        try:
            result = self._call_method(self.env.reset, **arguments)
        except (TypeError, ValueError) as error:
            self._check_inner_api(error)
            raise
        _check_result("reset", result)
        observation, self.info = result
        return observation

    def _call_method(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        if self._generators and self._generators.is_needed:
            return self._generators.call_function(method, *args, **kwargs)
        return method(*args, **kwargs)

    def _check_inner_api(self, error: Exception) -> None:
        """The old API fails in the call, or in a wrapper that unpacks the inner result."""
        if str(error).endswith(("keyword argument 'seed'", "keyword argument 'options'")):
            raise SpaceMismatchError(f"the error {error}: {_API}") from error
        if "unpack" in str(error):
            _check_result(*self._last_call)

    def _record_step(self, *args: Any, **kwargs: Any) -> Any:
        # Read first, so that a step that calls itself counts once.
        total = self._inner_returns[-1] or 0.0
        result: Any = self._inner_step(*args, **kwargs)
        self._last_call = ("step", result)
        try:
            reward = result[1]
            if type(reward) not in _PLAIN_NUMBERS:
                reward = validate_reward(reward)
            self._inner_returns[-1] = total + reward
            self._inner_done = bool(result[2])
        except ValueError, TypeError, LookupError, OverflowError:
            self._inner_returns[-1] = math.nan
        return result

    def _record_reset(self, *args: Any, **kwargs: Any) -> Any:
        # The steps that an environment takes within its own reset are in no episode.
        returns = [*self._inner_returns, None]
        result = self._inner_reset(*args, **kwargs)
        self._inner_returns, self._inner_done, self._last_call = returns, False, ("reset", result)
        return result


def _check_result(method: str, result: Any) -> None:
    is_sequence = isinstance(result, tuple | list)
    if method == "step" and is_sequence and len(result) == 5:
        return
    if method == "reset" and is_sequence and len(result) == 2:  # noqa: SIM102
        if result[1] is None or hasattr(result[1], "keys"):
            return
    actual = f"{len(result)} values" if is_sequence else reprlib.repr(result)
    raise SpaceMismatchError(f"{actual} from {method}: {_API}")
