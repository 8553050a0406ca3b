"""Soak tests: recovery from repeated SIGKILL, and memory growth over a long run."""

import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from absl import flags

import acktr_tf
from acktr_tf.cli.command import define_number, run_command
from acktr_tf.runs import checkpoints, run_directory

USAGE = """
Usage: python -m experiments.benchmarks.soak_test [--kills=20] [--steps=1e7]

Kills a CartPole run at random times and checks what each kill lost. Then compares the memory of
another run at --steps with that at a tenth of it. Exits non-zero if either check fails.
"""
_BATCH = 2500
_MAX_GROWTH = 1.1


def read_logged_steps(run: Path) -> list[int]:
    """Returns `total_timesteps` of each complete row in the progress.csv of `run`."""
    log = run / run_directory.PROGRESS
    complete_lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [int(row["total_timesteps"]) for row in csv.DictReader(complete_lines)]


def check_kill_recovery(run: Path, kills: int) -> bool:
    """Kills the training of `run` `kills` times. Returns whether each lost at most one batch."""
    # Saving after every update makes many kills interrupt a save.
    settings = ["--env=CartPole", f"--out={run}", "--checkpoint_seconds=0", "--schedule_steps=1e9"]
    command = [sys.executable, "-m", "acktr_tf", "train", "--noprogress", *settings]
    rng, saved, losses = random.Random(0), 0, []
    for kill in range(kills):
        process = subprocess.Popen([*command, "--steps=1e9"])
        # Every fourth kill comes during start-up, and the others during training.
        while kill % 4 and max(read_logged_steps(run), default=0) <= saved + _BATCH:
            if process.poll() is not None:
                return False
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 1 if kill % 4 else 8))
        process.kill()
        process.wait()
        checkpoint = checkpoints.load_latest_checkpoint(run)
        saved = checkpoint.state.steps if checkpoint else 0
        losses.append(max(read_logged_steps(run), default=0) - saved)
    end = saved + _BATCH
    subprocess.run([*command, f"--steps={end}"], check=True, stdout=subprocess.DEVNULL)
    (summary,), checkpoint = acktr_tf.compare(run), checkpoints.load_latest_checkpoint(run)
    assert checkpoint is not None
    continuous = read_logged_steps(run) == list(range(_BATCH, end + 1, _BATCH))
    continuous &= summary["episodes"] == checkpoint.state.episodes
    print(
        f"Logged steps lost at each kill: {losses}. Continuous logs of {end:,} steps: {continuous}"
    )
    return continuous and all(0 <= lost <= _BATCH for lost in losses)


def check_memory_growth(run: Path, steps: int) -> bool:
    """Trains `run` for `steps`. Returns whether memory grew under 10% after the first tenth."""
    sizes = {}

    def record_memory(row: dict[str, Any]) -> None:
        phase = "early" if row["total_timesteps"] <= steps / 10 else "late"
        tree = [psutil.Process(), *psutil.Process().children()]
        sizes[phase] = sum(process.memory_info().rss for process in tree) / 1e6

    acktr_tf.train("CartPole", steps=steps, out=run, callback=record_memory, progress=False)
    print(f"{sizes['early']:.0f} MB at {steps // 10:,} steps, {sizes['late']:.0f} MB at {steps:,}")
    return sizes["late"] <= _MAX_GROWTH * sizes["early"]


def define_flags(values: flags.FlagValues) -> None:
    define_number("kills", 20, "How often to kill the first run. 0 skips it.", values)
    define_number("steps", 10_000_000, "The length of the second run. 0 skips it.", values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        passed = [
            not values.kills
            or check_kill_recovery(Path(temporary_directory, "killed"), values.kills),
            not values.steps
            or check_memory_growth(Path(temporary_directory, "long"), values.steps),
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
