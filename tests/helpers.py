"""Helpers for the tests of complete runs."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

from acktr_tf import presets
from acktr_tf.envs.spaces import Spaces

TESTS = Path(__file__).parent
SMALL = dict(num_envs=4, rollout_steps=50, cores=1, progress=False)


def read_progress_rows(run):
    with (Path(run) / "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def read_progress_column(run, name):
    return [float(row[name]) for row in read_progress_rows(run)]


def read_monitor_rows(run):
    return list(csv.DictReader((Path(run) / "monitor.csv").read_text().splitlines()[1:]))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def assert_continuous(run, batch_size):
    """The logs must read as those of a run that never stopped."""
    steps = read_progress_column(run, "total_timesteps")
    assert steps == [batch_size * (i + 1) for i in range(len(steps))]
    assert len(read_monitor_rows(run)) == read_progress_column(run, "episodes")[-1]
    for times in (
        read_progress_column(run, "time_elapsed"),
        [float(e["t"]) for e in read_monitor_rows(run)],
    ):
        assert times == sorted(times)


def start_command(*arguments, cwd=TESTS, **environment):
    """Starts `acktr` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "acktr_tf", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(TESTS.parent)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is false after {timeout} s."
        time.sleep(0.02)


def create_config(env_type="state", **settings):
    return presets.resolve_config(
        env_type, dict(algo="acktr", preset="paper", seed=0, steps=1) | settings
    )


def create_policy(observation_space, action_space, network="auto", **settings):
    from acktr_tf.policies.policy import Policy

    return Policy(Spaces.describe(observation_space, action_space), network, **settings)
