"""Prints the time to a return threshold, including start-up, for acktr_tf and for PPO."""

import json
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import UsageError
from acktr_tf.results.reports.table import Table
from experiments.benchmarks.installs import STABLE_BASELINES3, define_cache_flag, ensure_installed
from experiments.benchmarks.processes import build_worker_command, run_worker_process

USAGE = f"""Usage: python -m experiments.benchmarks.time_to_threshold [flags]

{__doc__}
The score is the mean of the last 100 training episodes. Run it on an idle machine."""
THRESHOLDS = {"Hopper-v4": 2000, "HalfCheetah-v4": 3000, "Walker2d-v4": 2500}
PEERS = {"stable_baselines3": 4.0, "sbx": 2.0}
"""For each package, the timeout as a multiple of acktr_tf's median time."""
_MAX_TIMEOUT_SECONDS = 7200.0


class TrialResult(NamedTuple):
    """The state of a run when it reached its threshold or was stopped."""

    reached: bool
    seconds: float
    steps: int
    score: float | None


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("tasks", list(THRESHOLDS), "Tasks to time.", flag_values=values)
    flags.DEFINE_list("peers", list(PEERS), "The packages whose PPO runs.", flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Runs of each case.", 1, flag_values=values)
    flags.DEFINE_bool("no_timeout", False, "Let the peers run for 1M steps.", flag_values=values)
    flags.DEFINE_alias("patient", "no_timeout", flag_values=values)
    define_cache_flag(values)


def run_trial(
    python: Path | str, worker: str, timeout: float, threshold: float, **options: Any
) -> TrialResult:
    """Runs `worker` with `options` in `python` until `threshold` or for `timeout` seconds."""
    stop_condition = json.dumps(
        {"start_time": time.time(), "timeout": timeout, "threshold": threshold}
    )
    command = build_worker_command(python, worker, stop_condition, json.dumps(options))
    result, _ = run_worker_process(command, timeout + 300)
    return TrialResult(**result)


def compute_median_seconds(trials: list[TrialResult]) -> float:
    """Returns the median time of `trials`. One that did not reach the threshold is infinite."""
    return statistics.median(f.seconds if f.reached else math.inf for f in trials)


def format_cells(trials: list[TrialResult], reference_seconds: float) -> dict[str, str]:
    """Returns the table cells of `trials`, relative to acktr_tf's `reference_seconds`."""
    median = compute_median_seconds(trials)
    bound = "" if math.isfinite(median) else "over "
    median = statistics.median(trial.seconds for trial in trials) if bound else median
    return {
        "Median time (s)": f"{bound}{median:,.0f}",
        "Time / acktr_tf": f"{bound}{median / reference_seconds:.1f}x"
        if math.isfinite(reference_seconds)
        else "",
        "Trials": "; ".join(
            f"{f.seconds:,.0f} s at {f.steps / 1000:,.0f}k"
            + ("" if f.reached else f", stopped at {f.score or math.nan:,.0f}")
            for f in trials
        ),
    }


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if unknown := [
        *arguments,
        *set(values.tasks) - set(THRESHOLDS),
        *set(values.peers) - set(PEERS),
    ]:
        raise UsageError(f"{unknown[0]!r} is none of {', '.join([*THRESHOLDS, *PEERS])}.")
    python = ensure_installed(STABLE_BASELINES3, Path(values.cache)) if values.peers else ""
    rows = []
    for task in values.tasks:
        runs = [
            {"env": task, "threshold": THRESHOLDS[task], "seed": seed}
            for seed in range(values.seeds)
        ]
        print(f"Timing {task}", file=sys.stderr)
        results = {
            "acktr_tf": [
                run_trial(sys.executable, "acktr_tf_threshold", _MAX_TIMEOUT_SECONDS, **r)
                for r in runs
            ]
        }
        reference_seconds = compute_median_seconds(results["acktr_tf"])
        for peer in values.peers:
            timeout = min(
                math.inf if values.no_timeout else PEERS[peer] * reference_seconds,
                _MAX_TIMEOUT_SECONDS,
            )
            trials = results[f"{peer} PPO"] = []
            for options in runs:
                trials.append(
                    run_trial(python, "zoo_ppo_threshold", timeout, package=peer, **options)
                )
                # Once most seeds have timed out, the others cannot make the median finite.
                if not values.no_timeout and 2 * sum(not f.reached for f in trials) > len(runs):
                    break
        rows += [
            {"Task": task, "Threshold": f"{THRESHOLDS[task]:,}", "Case": name}
            | format_cells(trials, reference_seconds)
            for name, trials in results.items()
        ]
    print(Table("Time to a return threshold", rows).render_text())


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
