"""The learning curve of one run."""

import dataclasses

import numpy as np

WINDOW = 100
BEST_WINDOW = 10
SUCCESS_RATE = "success_rate"
INFO_PREFIX = "info/"


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """A run's values at each episode, or at each row of a progress file. NaN if not logged.

    Attributes:
        steps, seconds, episodes: cumulative totals, [points].
        scores: the mean return of the last 100 episodes, or of all while there are fewer.
        returns: each episode's return, or None for a progress file, which has only means.
    """

    steps: np.ndarray
    seconds: np.ndarray
    episodes: np.ndarray
    scores: np.ndarray
    returns: np.ndarray | None = None

    @classmethod
    def from_episodes(cls, returns: np.ndarray, lengths: np.ndarray, ends: np.ndarray) -> History:
        """Builds a history from each episode's return, length and end time in seconds."""
        return cls(
            steps=np.cumsum(lengths),
            seconds=ends,
            episodes=np.arange(1.0, len(returns) + 1),
            scores=compute_running_mean(returns, WINDOW),
            returns=returns,
        )

    def truncate(self, steps: float) -> History:
        """Returns the history of the first `steps` steps."""
        beyond = self.steps > steps
        end = beyond.argmax() if beyond.any() else None
        arrays = {name: array[:end] for name, array in vars(self).items() if array is not None}
        return History(**arrays)


def to_finite_or_none(value: float) -> float | None:
    """Returns `value`, or None if it is NaN or infinite."""
    return float(value) if np.isfinite(value) else None


def get_last_value(values: np.ndarray) -> float | None:
    """Returns the last of `values`, or None if there is none or it is not finite."""
    return to_finite_or_none(values[-1]) if len(values) else None


def compute_running_mean(values: np.ndarray, window: int) -> np.ndarray:
    """Returns the mean of the `window` values up to each one, or of all while there are fewer."""
    if not len(values):
        return values
    # With a cumulative sum, one very large return would cause rounding errors in later windows.
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), window)
