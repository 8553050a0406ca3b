"""Prints the time to a return on a masked and a partially observable task, beside sb3-contrib."""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import UsageError
from acktr_tf.results.reports.table import Table
from experiments.benchmarks.installs import STABLE_BASELINES3, define_cache_flag, ensure_installed
from experiments.benchmarks.time_to_threshold import compute_median_seconds, format_cells, run_trial

USAGE = f"""Usage: python -m experiments.benchmarks.masks_and_memory [flags]

{__doc__}
Taxi's score is the mean of the last 100 training episodes, and CartPole's that of 10 greedy
episodes, every 5,000 steps. Run it on an idle machine."""
TASKS = {"Taxi": (7, "MaskablePPO"), "CartPole": (500, "RecurrentPPO")}
"""Each task's threshold and peer."""
_OPTIONS: dict[str, dict[str, Any]] = {
    "Taxi": {"env": "Taxi-v4"},
    "CartPole": {
        "env": "experiments.benchmarks.memory_tasks:make_cartpole",
        "recurrent": "gru",
        "eval_interval": 5000,
    },
}
_TIMEOUT_SECONDS = 900


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("tasks", list(TASKS), "Tasks to time.", flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Runs of each case.", 1, flag_values=values)
    flags.DEFINE_float(
        "timeout", 3, "The peer's timeout, as a multiple of our median time.", 0, flag_values=values
    )
    define_cache_flag(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if unknown := [*arguments, *set(values.tasks) - set(TASKS)]:
        raise UsageError(f"{unknown[0]!r} is none of {', '.join(TASKS)}.")
    python, rows = ensure_installed(STABLE_BASELINES3, Path(values.cache)), []
    for task in values.tasks:
        (threshold, peer), seeds = TASKS[task], range(values.seeds)
        options = {"steps": 100_000, **_OPTIONS[task]}
        ours = [
            run_trial(
                sys.executable, "acktr_tf_threshold", _TIMEOUT_SECONDS, threshold, seed=x, **options
            )
            for x in seeds
        ]
        seconds = compute_median_seconds(ours)
        timeout = min(values.timeout * seconds, _TIMEOUT_SECONDS)
        theirs = [
            run_trial(python, "contrib_threshold", timeout, threshold, algorithm=peer, seed=x)
            for x in seeds
        ]
        rows += [
            {"Task": task, "Threshold": str(threshold), "Case": name}
            | format_cells(trials, seconds)
            for name, trials in (("acktr_tf", ours), (peer, theirs))
        ]
    print(Table("Time to a return threshold", rows).render_text())


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
