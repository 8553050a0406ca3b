"""Prints the training speed of acktr_tf and other implementations, measured sequentially."""

import dataclasses
import difflib
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.envs.vector.sharding import count_available_cores
from acktr_tf.errors import AcktrError, UsageError
from acktr_tf.results.reports.table import Table
from experiments.benchmarks.cases import REFERENCE, BenchmarkCase, list_cases
from experiments.benchmarks.installs import define_cache_flag, ensure_installed
from experiments.benchmarks.processes import build_worker_command, run_worker_process

USAGE = f"""Usage: python -m experiments.benchmarks.speed [flags]

{__doc__}
Each peer is installed on first use. Run it on an idle machine."""
MAX_OVERHEAD_SECONDS = 900
PHASES = ("environment", "acting", "gradient", "statistics", "waiting")

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Measurement:
    steps: int
    seconds: float
    peak_bytes: int
    phases: dict[str, float] = dataclasses.field(default_factory=dict)


def define_flags(values: flags.FlagValues) -> None:
    names = ", ".join(dict.fromkeys(case.name for case in list_cases()))
    tasks = ", ".join(dict.fromkeys(case.task for case in list_cases()))
    flags.DEFINE_list("tasks", [], f"Only these, of {tasks}.", flag_values=values)
    flags.DEFINE_list("cases", [], f"Only these, of {names}.", flag_values=values)
    flags.DEFINE_alias("contenders", "cases", flag_values=values)
    flags.DEFINE_float(
        "seconds", 15, "Minimum time to measure, after warm-up.", 0.1, 3600, flag_values=values
    )
    flags.DEFINE_integer("repeats", 1, "Rounds, each with new processes.", 1, flag_values=values)
    flags.DEFINE_bool(
        "variants", False, "Also time the peers' other threading settings.", flag_values=values
    )
    flags.DEFINE_bool("json", False, "Print JSON instead of the table.", flag_values=values)
    define_cache_flag(values)


def select_cases(tasks: Sequence[str], names: Sequence[str]) -> list[BenchmarkCase]:
    """Returns the cases on `tasks` with one of `names`. An empty list means all."""
    cases = list_cases()
    tasks = _resolve_names("task", tasks, [case.task for case in cases])
    on_tasks = [case for case in cases if case.task in tasks]
    kind = f"case on {' or '.join(tasks)}"
    names = _resolve_names(kind, names, [case.name for case in on_tasks])
    return [case for case in on_tasks if case.name in names]


def _resolve_names(kind: str, requested: Sequence[str], choices: Sequence[str]) -> list[str]:
    spellings = {choice.lower(): choice for choice in choices}
    for name in requested:
        if name.lower() not in spellings:
            suggestions = difflib.get_close_matches(name, choices, n=1) or spellings.values()
            raise UsageError(f"{name!r} is not a {kind}. Try {', '.join(suggestions)}.")
    return [spellings[name.lower()] for name in requested or spellings]


def measure_case(case: BenchmarkCase, python: Path, seconds: float) -> Measurement:
    """Times `case` in the interpreter `python` for at least `seconds`."""
    command = build_worker_command(python, case.worker, str(seconds), json.dumps(case.options))
    fields, tree_peak = run_worker_process(command, seconds + MAX_OVERHEAD_SECONDS)
    result = Measurement(**fields)
    # Sampling can miss a short peak, which the kernel's record for the main process holds.
    return dataclasses.replace(result, peak_bytes=max(result.peak_bytes, tree_peak))


def summarize_results(results: Sequence[tuple[BenchmarkCase, list[Measurement]]]) -> list[Row]:
    """Returns a row for each measured case in `results`, with the median of its rounds."""
    rows: list[Row] = [
        {
            "task": case.task,
            "contender": case.name,
            "steps_per_second": statistics.median(m.steps / m.seconds for m in rounds),
            "peak_bytes": max(m.peak_bytes for m in rounds),
            "cores": count_available_cores(),
            "options": case.options,
            "rounds": [dataclasses.asdict(m) for m in rounds],
        }
        for case, rounds in results
        if rounds
    ]
    reference_speeds = {
        row["task"]: row["steps_per_second"] for row in rows if row["contender"] == REFERENCE
    }
    for row in rows:
        row["ratio"] = (
            reference_speeds[row["task"]] / row["steps_per_second"]
            if row["task"] in reference_speeds
            else None
        )
    return rows


def build_speed_table(rows: Sequence[Row]) -> Table:
    """Formats the speed and memory of `rows`, from `summarize_results`."""

    def format_cells(row: Row) -> dict[str, str | None]:
        rates = [m["steps"] / m["seconds"] for m in row["rounds"]]
        return {
            "Task": row["task"],
            "Case": row["contender"],
            "Steps/s": f"{row['steps_per_second']:,.0f}",
            "Range of steps/s": f"{min(rates):,.0f} to {max(rates):,.0f}"
            if len(rates) > 1
            else None,
            f"Speed-up of {REFERENCE}": row["ratio"] and f"{row['ratio']:.2f}x",
            "Peak memory (GB)": f"{row['peak_bytes'] / 1e9:.2f}",
        }

    return Table("Speed", list(map(format_cells, rows)))


def build_phase_table(rows: Sequence[Row]) -> Table:
    """Formats the time per phase of `rows`, from `summarize_results`."""

    def format_cells(row: Row) -> dict[str, str]:
        rounds = row["rounds"]
        seconds = {"total": sum(m["seconds"] for m in rounds)}
        seconds |= {phase: sum(m["phases"].get(phase, 0) for m in rounds) for phase in PHASES}
        steps = sum(m["steps"] for m in rounds)
        times = {name: f"{1e6 * elapsed / steps:,.1f}" for name, elapsed in seconds.items()}
        return {"Task": row["task"], "Case": row["contender"]} | times

    return Table(
        "Milliseconds for 1,000 steps",
        [format_cells(row) for row in rows if row["rounds"][0]["phases"]],
        "Threads overlap, so the phases can add up to more than the total.",
    )


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected argument {arguments[0]!r}. Use --tasks or --cases.")
    cases = select_cases(values.tasks, values.cases)
    if values.variants:
        cases = [each for selected in cases for each in (selected, *selected.list_variants())]
    # Every install comes first, so that none of them disturbs a measurement.
    pythons = [
        ensure_installed(c.peer_environment, Path(values.cache))
        if c.peer_environment
        else Path(sys.executable)
        for c in cases
    ]
    results: list[tuple[BenchmarkCase, list[Measurement]]] = [(c, []) for c in cases]
    failures = []
    # Round-robin order spreads any drift in the machine's speed over all cases.
    for _ in range(values.repeats):
        for (case, rounds), python in zip(results, pythons, strict=True):
            label = f"{case.name} on {case.task}"
            print(f"Timing {label}", file=sys.stderr)
            try:
                rounds.append(measure_case(case, python, values.seconds))
            except AcktrError as error:
                print(error, file=sys.stderr)
                failures.append(label)
    rows = summarize_results(results)
    texts = [
        each.render_text()
        for each in (build_speed_table(rows), build_phase_table(rows))
        if each.rows
    ]
    print(json.dumps(rows, indent=2) if values.json else "\n\n".join(texts))
    if failures:
        raise AcktrError(f"Could not time {', '.join(dict.fromkeys(failures))}.")


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
