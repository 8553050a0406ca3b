"""The names of the logged metrics, which docs/training.md explains."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

Row = dict[str, Any]
"""One row of progress.csv or evaluations.csv."""

# baselines' names come first.
COLUMNS = (
    *("total_timesteps", "time_elapsed", "fps", "eprewmean", "eplenmean", "nupdates"),
    *("policy_entropy", "policy_loss", "value_loss", "explained_variance", "episodes", "kl"),
    *("step_size", "learning_rate", "inverse_age", "skipped_steps", "damping_raises"),
)
EVALUATION_COLUMNS = (
    *("total_timesteps", "time_elapsed", "mean_return", "std_return", "mean_length"),
    *("episodes", "greedy"),
)


def average_infos(infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Returns the mean of each key over the episodes that have it."""
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: statistics.fmean(info[key] for info in infos if key in info) for key in keys}


def name_info_metrics(means: Mapping[str, float]) -> Row:
    return {"success_rate" if key == "is_success" else f"info/{key}": x for key, x in means.items()}
