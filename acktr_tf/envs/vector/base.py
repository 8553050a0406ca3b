"""The interface of vector environments, and the data that they return."""

import contextlib
import reprlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from acktr_tf.envs.spaces import SpaceMismatchError, Spaces
from acktr_tf.errors import AcktrError, TrainingError
from acktr_tf.interrupts import TerminationRequest

Observations = list[np.ndarray]
"""One array for each of `Spaces.observations`, with the instances on its first axis."""


class EpisodeStatistics(NamedTuple):
    """A complete episode, with the return of the unwrapped environment.

    Attributes:
        info: `is_success` and the `info_keys`, where the info of the last step has them.
    """

    env_index: int
    episode_return: float
    length: int
    info: dict[str, float] = {}  # noqa: RUF012


class EnvStep(NamedTuple):
    """One step of each instance. An instance whose episode ends is reset within the same step.

    Attributes:
        rewards: what the agent learns from, [envs].
        terminated: whether no value follows this step, [envs]. On Atari, also at a lost life.
        truncated: whether a time limit ended an episode that had not terminated, [envs].
        final_observations: by index, for each truncated instance, a batch of size 1.
        is_valid: [envs], or None if all are. Some of users' vector environments reset an instance
            in a step of its own, which is not valid, and has reward 0 and `terminated` set.
    """

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: dict[int, Observations]
    episode_statistics: list[EpisodeStatistics]
    is_valid: np.ndarray | None = None

    def extend_episodes(
        self, offset: int, finals: dict[int, Observations], episodes: list[EpisodeStatistics]
    ) -> None:
        """Adds the episode ends of instances whose indices here start at `offset`."""
        for index, final in finals.items():
            self.final_observations[offset + index] = final
        for episode in episodes:
            self.episode_statistics.append(episode._replace(env_index=offset + episode.env_index))


class VectorEnv(Protocol):
    """Instances that step together. The caller may work between `step_async` and `step_wait`.

    `spaces` lacks an action mask that is not in the observation until the first `reset`.
    """

    num_envs: int

    @property
    def spaces(self) -> Spaces: ...

    def reset(self, seeds: np.ndarray) -> Observations: ...

    def step_async(self, actions: np.ndarray) -> None: ...

    def step_wait(self) -> EnvStep: ...

    def close(self) -> None: ...


class EnvError(TrainingError):
    """An environment returned invalid data, or its worker process exited."""


def extract_episode_info(info: Any, info_keys: Sequence[str]) -> dict[str, float]:
    """Returns `EpisodeStatistics.info`, from the info of an episode's last step."""
    values = {}
    for key in ("is_success", *info_keys) if isinstance(info, Mapping) else ():
        if (value := info.get(key)) is not None:
            number = value.item() if getattr(value, "size", 0) == 1 else value
            if not isinstance(number, int | float):
                raise SpaceMismatchError(
                    f"{reprlib.repr(value)} as info[{key!r}]: expected a number"
                )
            values[key] = float(number)
    return values


@contextlib.contextmanager
def attribute_errors(name: str) -> Iterator[None]:
    """Notes the origin of an error from the environment `name`, and makes its exit an error."""
    try:
        yield
    except AcktrError, TerminationRequest:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        origin = f"{name} raised {error!r} in {frame.name} ({frame.filename}:{frame.lineno})"
        if isinstance(error, SystemExit):
            raise EnvError(origin) from error
        error.add_note(origin)
        raise
