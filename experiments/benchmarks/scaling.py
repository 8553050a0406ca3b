"""Prints the training speed on 1 to N cores, and the serial time that limits it on any machine."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.envs.vector.sharding import count_available_cores
from acktr_tf.errors import UsageError
from acktr_tf.results.reports.table import format_rows
from experiments.benchmarks.processes import build_worker_command, run_worker_process
from experiments.benchmarks.speed import MAX_OVERHEAD_SECONDS

USAGE = f"""Usage: python -m experiments.benchmarks.scaling [flags]

{__doc__}
Run it on an idle machine."""
SLEEPING = "Sleeping"
_SLEEPING_ENV = "experiments.benchmarks.workers.sleeping_env:SleepingEnv"
_SLEEPING_CORES, _SLEEPING_NUM_ENVS = 16, 32
_PHASES = ("acting", "exchange", "update")

Row = dict[str, Any]


def define_flags(values: flags.FlagValues) -> None:
    tasks = ["CartPole", "HalfCheetah", "Breakout", SLEEPING]
    flags.DEFINE_list("tasks", tasks, f"Environments, or {SLEEPING}.", flag_values=values)
    flags.DEFINE_list("cores", [], "By default 1, 2, 4 and so on, up to all.", flag_values=values)
    flags.DEFINE_string("preset", "paper", "ACKTR's preset.", flag_values=values)
    flags.DEFINE_float(
        "seconds", 10, "Minimum time to measure, after warm-up.", 0.1, 3600, flag_values=values
    )
    flags.DEFINE_bool("json", False, "Print JSON instead of the table.", flag_values=values)


def list_core_counts(requested: Sequence[str], available: int) -> list[int]:
    if not all(text.strip().isdecimal() and 1 <= int(text) <= available for text in requested):
        raise UsageError(f"cores must be from 1 to {available}, not {','.join(requested)}.")
    doublings = [min(2**power, available) for power in range(available.bit_length() + 1)]
    return sorted(set(map(int, requested) if requested else doublings))


def measure_speed(worker: str, seconds: float, **options: Any) -> Row:
    command = build_worker_command(sys.executable, worker, str(seconds), json.dumps(options))
    result, _ = run_worker_process(command, seconds + MAX_OVERHEAD_SECONDS)
    return result | {"steps_per_second": result["steps"] / result["seconds"]}


def measure_task(task: str, core_counts: Sequence[int], preset: str, seconds: float) -> list[Row]:
    """`ratio` is to the first row or, for the sleeping environment, to free-running processes."""
    options: dict[str, Any] = {"env": task, "preset": preset}
    if is_sleeping := task.lower() == SLEEPING.lower():
        options |= {"env": _SLEEPING_ENV, "num_envs": _SLEEPING_NUM_ENVS}
        core_counts = [_SLEEPING_CORES]
    rows: list[Row] = [
        {"task": task, "cores": cores}
        | measure_speed("acktr_tf_scaling", seconds, cores=cores, **options)
        for cores in core_counts
    ]
    if is_sleeping:
        free = measure_speed("env_only", seconds, env=_SLEEPING_ENV, processes=_SLEEPING_CORES)
        rows.insert(0, {"task": f"{task}, free-running", "cores": _SLEEPING_CORES} | free)
    return [row | {"ratio": row["steps_per_second"] / rows[0]["steps_per_second"]} for row in rows]


def format_row(row: Row) -> dict[str, str]:
    cells = {
        "Task": row["task"],
        "Cores": str(row["cores"]),
        "Workers": str(row.get("workers", "")),
        "Steps/s": f"{row['steps_per_second']:,.0f}",
        "Ratio": f"{row['ratio']:.2f}",
    }
    if row["phases"]:
        scale = 1e6 * row["num_envs"] / row["steps"]
        times = {name.capitalize(): row["phases"][name] * scale for name in _PHASES}
        times["Serial"] = sum(times.values())
        cells |= {f"{name} (µs)": f"{value:,.0f}" for name, value in times.items()}
    return cells


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected argument {arguments[0]!r}. Use --tasks.")
    core_counts = list_core_counts(values.cores, count_available_cores())
    rows = [
        row
        for task in values.tasks
        for row in measure_task(task, core_counts, values.preset, values.seconds)
    ]
    print(json.dumps(rows, indent=2) if values.json else format_rows(list(map(format_row, rows))))


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
