"""Prints the duration of each command, and the latency of an exported policy."""

import functools
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import AcktrError, UsageError
from acktr_tf.results.reports.table import Table
from experiments.benchmarks.processes import ROOT

USAGE = f"""Usage: python -m experiments.benchmarks.commands [--tasks=A,B]

{__doc__}
Each command is a new process with the default settings. Run it on an idle machine."""


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("tasks", "Hopper,Breakout", "Tasks to time.", flag_values=values)


def time_command(*arguments: str | Path) -> str:
    """Returns the formatted wall time of `python -m` with `arguments`."""
    start = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, cwd=ROOT)
    if process.returncode:
        raise AcktrError(process.stderr.decode(errors="replace"))
    return f"{time.perf_counter() - start:.1f} s"


def time_commands(task: str, directory: Path) -> dict[str, str]:
    """Returns the wall time of each command on `task`, which writes into `directory`."""
    train = ("acktr_tf", "train", f"--env={task}", f"--out={directory / 'run'}")
    times = {"train one batch": time_command(*train, "--steps=1")}
    trained = (directory / "run/progress.csv").read_text().splitlines()[-1].partition(",")[0]
    return times | {
        "resume for one batch": time_command(*train, f"--steps={int(trained) + 1}"),
        "evaluate 10 episodes": time_command("acktr_tf", "evaluate", directory / "run"),
        "export": time_command(
            "acktr_tf", "export", directory / "run", f"--out={directory / 'export'}"
        ),
    }


def time_export(path: Path) -> dict[str, str]:
    """Returns the latency of the export at `path`, for two batch sizes."""
    from acktr_tf.backend import tf

    model = tf.saved_model.load(path)
    signature = model.signatures["serving_default"]
    times = {}
    for size in (1, 1000):
        specs = signature.structured_input_signature[1]
        inputs = {name: tf.zeros([size, *s.shape[1:]], s.dtype) for name, s in specs.items()}
        call = functools.partial(signature, **inputs)
        call()
        count, seconds = timeit.Timer(call).autorange()
        times[f"the export on a batch of {size:,}"] = f"{1000 * seconds / count:.2f} ms"
    return times


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected argument {arguments[0]!r}. Use --tasks.")
    with tempfile.TemporaryDirectory() as root:
        directories = {task: Path(root, str(i)) for i, task in enumerate(values.tasks)}
        times = {task: time_commands(task, directory) for task, directory in directories.items()}
        suite = ("experiments.mujoco_state", "--tasks=Hopper,Reacher", "--seeds=1", "--steps=25e3")
        suite_seconds = time_command(*suite, f"--out={root}/suite")
        rows = [
            {"Task": task} | times[task] | time_export(directories[task] / "export")
            for task in times
        ]
    caption = f"A suite of six runs of 25,000 steps, with its report, takes {suite_seconds}."
    print(Table("Commands", rows, caption).render_text())


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
