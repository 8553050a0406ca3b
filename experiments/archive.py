"""The measured results in `results/`: one file per suite, and one line of JSON per run."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from acktr_tf.results.analysis import metrics
from acktr_tf.results.readers.history import History
from acktr_tf.results.readers.progress import Progress
from acktr_tf.results.readers.run import Run
from acktr_tf.runs.files import atomic_write
from acktr_tf.runs.run_directory import ADDED_SETTINGS

DIRECTORY = Path(__file__).parent / "results"
SUFFIX = ".jsonl"
CURVE_POINTS = 100

Entry = dict[str, Any]


def to_entry(run: Run) -> Entry:
    """Returns the settings, the final metrics and the subsampled learning curve of `run`."""
    assert run.progress, "An acktr_tf run that has trained has a progress file."
    history = run.progress.history
    # The first row is kept, since it marks the end of the start-up.
    rows = np.unique(np.linspace(0, len(history.steps) - 1, CURVE_POINTS + 1).round().astype(int))
    columns = {name: getattr(history, name) for name in ("steps", "episodes", "seconds", "scores")}
    columns["updates"] = run.progress.updates
    return {
        "method": run.path.parent.name,
        "top10_mean": metrics.compute_top10_mean(run.history),
        "config": {name: value for name, value in run.config.items() if name != "spaces"},
        "curve": {name: list(map(_round_value, column[rows])) for name, column in columns.items()},
    }


def to_run(entry: Entry) -> Run:
    """Restores a run, without its single episodes, from `entry`."""
    config = ADDED_SETTINGS | entry["config"]
    curve = {name: np.array(values, float) for name, values in entry["curve"].items()}
    updates = curve.pop("updates")
    history = History(**curve, returns=None)
    return Run(
        path=Path(config["env"], entry["method"], f"seed{config['seed']}"),
        env=config["env"],
        history=history,
        config=config,
        progress=Progress(history, updates, []),
        notes=[],
    )


def read_entries(path: Path) -> list[Entry]:
    """Returns the entries in the suite file `path`."""
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def add_entries(path: Path, entries: list[Entry]) -> None:
    """Adds `entries` to the suite file `path`, replacing any with the same `get_key`."""
    by_key = {
        get_key(entry): entry
        for entry in [*(read_entries(path) if path.exists() else []), *entries]
    }
    lines = [json.dumps(by_key[name], separators=(",", ":")) + "\n" for name in sorted(by_key)]
    with atomic_write(path) as file:
        file.write("".join(lines).encode())


def get_key(entry: Entry) -> tuple[str, str, str, int]:
    """Returns the task, method, preset and seed of `entry`."""
    config = entry["config"]
    return config["env"], entry["method"], config["preset"], config["seed"]


def _round_value(value: float) -> float | None:
    if np.isnan(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.5g}")
