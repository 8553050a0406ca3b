import contextlib
import itertools
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from suites.fake_job import COMMAND, read_calls, set_failure_mode, wait_until

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.suites import process
from acktr_tf.suites.plan import Request, Study, plan_jobs
from acktr_tf.suites.pool import LocalPool
from acktr_tf.suites.runner import run_jobs
from acktr_tf.suites.status import read_logged_steps


@pytest.fixture(autouse=True)
def fake_training(monkeypatch):
    monkeypatch.setattr(process, "COMMAND", COMMAND)


def plan_cartpole_jobs(out, seeds, timed=False, **overrides):
    study = Study(name="timed" * timed, tasks=["CartPole"], steps={"state": 5000}, timed=timed)
    return plan_jobs([study], Request(out=out, algos=["a2c"], seeds=seeds, overrides=overrides))


def write_checkpoint(job, steps):
    env_config = resolve_env(job.arguments["env"])
    job.directory.mkdir(parents=True)
    run_directory.write_metadata(
        job.directory,
        run_directory.build_metadata(
            env_config, "state", job.config, inspect_env(env_config).spaces
        ),
    )
    checkpoints.save_checkpoint(job.directory, {}, checkpoints.TrainingState(steps=steps))


def compute_peak_cores(jobs):
    events = sorted(
        (c for job in jobs for c in read_calls(job.directory)), key=lambda call: call["time"]
    )
    return max(itertools.accumulate(c["cores"] * (-1) ** (c["event"] == "end") for c in events))


def test_finished_runs_are_skipped_and_failures_stop_no_other_job(tmp_path, capsys):
    jobs = finished, started, raising, killed, other, new = plan_cartpole_jobs(tmp_path, 6)
    write_checkpoint(finished, 5000)
    write_checkpoint(started, 2500)
    set_failure_mode(raising.directory, "raise")
    set_failure_mode(killed.directory, "sigkill")
    write_checkpoint(plan_cartpole_jobs(tmp_path, 5, gamma=0.5)[-1], 5000)

    assert set(run_jobs(jobs, LocalPool(cores=2))) == {raising, killed, other}

    events = [[call["event"] for call in read_calls(job.directory)] for job in jobs]
    assert events == [[], ["start", "end"], ["start"], ["start"], [], ["start", "end"]]
    messages = capsys.readouterr().err
    assert "6 jobs: 1 finished, 1 to resume." in messages
    assert "seed2 failed. Exited with code 1. Training diverged." in messages
    assert "seed3 failed. Killed by signal 9." in messages
    assert "gamma: stored value 0.5, requested value 0.99" in messages
    assert "15.0k/15.0k" in messages
    assert list(tmp_path.rglob("*.log")) == [raising.directory.with_suffix(".log")]
    assert read_calls(new.directory)[0]["seed"] == 5


def test_a_larger_step_count_extends_a_finished_run(tmp_path):
    write_checkpoint(*plan_cartpole_jobs(tmp_path, 1), 5000)
    (job,) = plan_cartpole_jobs(tmp_path, 1, steps=7500)
    assert run_jobs([job], LocalPool(cores=1)) == []
    assert read_calls(job.directory)[0]["steps"] == 7500


@pytest.mark.parametrize(
    ("cores", "cores_per_job", "expected_cores"),
    [(2, None, [1] * 4), (5, None, [2, 3]), (5, 2, [2] * 3)],
)
def test_jobs_share_the_cores_without_exceeding_them(
    tmp_path, cores, cores_per_job, expected_cores
):
    jobs = plan_cartpole_jobs(tmp_path, len(expected_cores))
    run_jobs(jobs, LocalPool(cores, cores_per_job))
    assert [read_calls(job.directory)[0]["cores"] for job in jobs] == expected_cores
    assert compute_peak_cores(jobs) <= cores


def test_jobs_run_concurrently(tmp_path):
    jobs = plan_cartpole_jobs(tmp_path, 2)
    for job in jobs:
        set_failure_mode(job.directory, "hang")
    with contextlib.closing(LocalPool(cores=2)) as pool:
        polls = pool.run(jobs)
        wait_until(lambda: not next(polls) and all(read_calls(job.directory) for job in jobs))
    assert [read_calls(job.directory)[-1]["event"] for job in jobs] == ["saved", "saved"]


def test_a_timed_job_runs_exclusively(tmp_path):
    jobs = plan_cartpole_jobs(tmp_path, 2, timed=True) + plan_cartpole_jobs(tmp_path, 1)
    run_jobs(jobs, LocalPool(cores=4, cores_per_job=1))
    assert compute_peak_cores(jobs) == 1


def test_a_second_attempt_waits_until_the_first_has_saved(tmp_path):
    run = tmp_path / "seed0"
    set_failure_mode(run, "hang")
    with contextlib.closing(process.JobProcess(run, {}, 1)) as first:
        wait_until(lambda: read_calls(run))
        set_failure_mode(run, "")
        with contextlib.closing(process.JobProcess(run, {}, 1)) as second:
            first.request_stop()
            wait_until(second.has_exited)
    assert [call["event"] for call in read_calls(run)] == ["start", "saved", "start", "end"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_jobs_save_and_end_with_their_suite(tmp_path, signal_number):
    running, pending = (tmp_path / f"CartPole/a2c/seed{seed}" for seed in range(2))
    set_failure_mode(running, "hang")
    program = (
        f"from acktr_tf.suites import process; process.COMMAND = {COMMAND}\n"
        "from experiments.mujoco_state import main; main()"
    )
    flags = [f"--out={tmp_path}", "--tasks=CartPole", "--algos=a2c", "--cores=1"]
    command, root = [sys.executable, "-c", program, *flags], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as suite:
        try:
            job = psutil.Process(wait_until(lambda: read_calls(running))[0]["pid"])
            assert psutil.Process(suite.pid).net_connections("inet") == []
        finally:
            suite.send_signal(signal_number)
        messages = suite.stderr.read()
    if signal_number != signal.SIGKILL:
        assert not job.is_running()
        assert suite.returncode == 128 + signal_number
        assert messages.endswith("Stopped. The same command resumes the suite.\n")
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: job.status() == psutil.STATUS_ZOMBIE)
    assert read_calls(running)[-1]["event"] == "saved"
    assert not read_calls(pending)


@pytest.mark.parametrize(
    ("rows", "steps"),
    [("", 0), ("25", 0), ("2500,1.5\n50", 2500), ("1,0.1\n" * 2000 + "9999,2\n", 5000)],
    ids=["header", "truncated", "live", "past total steps"],
)
def test_progress_comes_from_the_last_complete_row(tmp_path, rows, steps):
    (job,) = plan_cartpole_jobs(tmp_path, 1)
    job.directory.mkdir(parents=True)
    (job.directory / "progress.csv").write_text("total_timesteps,time_elapsed\n" + rows)
    assert read_logged_steps(job) == steps
