"""Reads progress files, which have a row every few updates."""

import dataclasses
from pathlib import Path

import numpy as np

from acktr_tf.results.readers.history import History, get_last_value, to_finite_or_none
from acktr_tf.results.readers.log_file import LogSchema, read_log_file

# The names of baselines' programs, stable-baselines and Stable-Baselines3. Case, spaces and
# underscores are ignored, so `eprewmean` also matches `EpRewMean` and `ep_rewmean`.
_SCHEMA = LogSchema(
    names={
        "mean return": [
            "eprewmean",
            "rollout/ep_rew_mean",
            "ep_reward_mean",
            "rollout/return_history",
            "mean 100 episode reward",
            "mean_episode_reward",
        ],
        "steps": [
            "total_timesteps",
            "time/total_timesteps",
            "misc/total_timesteps",
            "total/steps",
            "TimestepsSoFar",
            "steps",
        ],
        "episodes": [
            "EpisodesSoFar",
            "time/episodes",
            "total/episodes",
            "num episodes",
            "episodes",
        ],
        "seconds": ["time_elapsed", "time/time_elapsed", "misc/time_elapsed", "total/duration"],
        "updates": ["nupdates", "misc/nupdates", "time/iterations"],
    },
    min_column_count=2,
    monotonic_column="steps",
    allows_gaps=True,
    header_example="columns such as total_timesteps and eprewmean",
    extra_columns="(rollout/)?success_rate|info/.+",
)


@dataclasses.dataclass(frozen=True)
class Progress:
    """A progress file's rows, with the count of updates at each, and its last `info_means`."""

    history: History
    updates: np.ndarray
    notes: list[str]
    info_means: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def steps_per_second(self) -> float | None:
        """The speed after the first row, which includes the start-up time."""
        steps, seconds = self.history.steps, self.history.seconds
        if len(steps) < 2 or seconds[-1] <= seconds[0]:
            return None
        return to_finite_or_none((steps[-1] - steps[0]) / (seconds[-1] - seconds[0]))


def read_progress(path: Path) -> Progress:
    """Reads the progress file `path`. Its counters accumulate across resumes."""
    file = read_log_file(path, _SCHEMA)
    columns = {name: _fill_gaps(values) for name, values in file.columns.items()}
    scores = columns.pop("mean return")
    resumes = np.flatnonzero((np.diff(list(columns.values())) < 0).any(axis=0)) + 1
    rows = _select_current_rows(columns["steps"])
    counters = {name: _accumulate_restarts(values[rows]) for name, values in columns.items()}
    updates = counters.pop("updates")
    notes = file.notes + [file.describe_resume(row) for row in resumes[:1]]
    info_means = {
        name.removeprefix("rollout/"): mean
        for name, values in file.extra_columns.items()
        if (mean := get_last_value(_fill_gaps(values))) is not None
    }
    history = History(**counters, scores=scores[rows], returns=None)
    return Progress(history, updates, notes, info_means)


def _select_current_rows(steps: np.ndarray) -> np.ndarray:
    """Returns a mask without the rows that a resume from an earlier checkpoint superseded."""
    is_current, session_start = np.ones(len(steps), bool), 0
    for row in np.flatnonzero(np.diff(steps) < 0) + 1:
        log_interval = np.nanmax([np.nanmin(steps), *np.diff(steps[row : row + 2])])
        if steps[row] < 1.5 * log_interval:  # The counter restarted at 0, not at a checkpoint.
            session_start = int(row)
        else:
            is_current[session_start:row] &= ~(steps[session_start:row] >= steps[row])
    return is_current


def _accumulate_restarts(counter: np.ndarray) -> np.ndarray:
    """Adds to each value the totals that `counter` had reached before its earlier restarts."""
    previous = np.append(0, counter)[:-1]
    return counter + np.cumsum(np.where(counter < previous, previous, 0))


def _fill_gaps(values: np.ndarray) -> np.ndarray:
    """Fills NaN forward, since Stable-Baselines3 writes rows with only evaluation results."""
    rows = np.where(np.isnan(values), 0, np.arange(len(values)))
    return values[np.maximum.accumulate(rows)]
