import atexit
import dataclasses
import json
import os
import signal
import subprocess
import sys
import textwrap

import gymnasium as gym
import psutil
import pytest
from absl import flags
from helpers import TESTS, assert_continuous, read_progress_rows, start_command, wait_until

import acktr_tf
from acktr_tf.cli import train
from acktr_tf.cli.main import main
from acktr_tf.config import FIELDS
from acktr_tf.runs import checkpoints
from acktr_tf.training.request import resolve_arguments


class ReportSuccess(gym.Wrapper):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": True, "distance": 2.5}


def have_exited(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_help_lists_only_our_flags_and_needs_no_tensorflow():
    program = "import sys; sys.modules['tensorflow'] = None; import acktr_tf.__main__"
    command = [sys.executable, "-c", program, "train", "--help"]
    text = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=TESTS.parent
    ).stdout
    assert all(f"--{name}\n" in text for name in FIELDS)
    assert "logtostderr" not in text
    sections = {section.split(":")[0]: section for section in text.split("\n\n")}
    assert "--momentum\n" in sections["K-FAC"] and "--wrappers\n" in sections["Environment"]


def test_every_argument_of_train_has_a_flag():
    train.define_flags(values := flags.FlagValues())
    assert set(values) == {*FIELDS, *resolve_arguments.__kwdefaults__, "config", "dry_run"}


def test_version(capsys):
    main(["--version"])
    assert capsys.readouterr().out == f"acktr {acktr_tf.__version__}\n"


def test_a_dry_run_prints_settings_that_read_back_and_flags_override_the_file(
    tmp_path, monkeypatch, capsys
):
    def resolve_settings(*arguments):
        main(["train", "--dry_run", *arguments])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(atexit, "register", lambda *_: None)
    (tmp_path / "a.yaml").write_text(
        "env: cartpole\nalgo: a2c\nseed: 5\ngamma: 9e-1\ndecay_rate: true\nout: run\n"
        "wrappers:\n- TimeLimit: {max_episode_steps: 9}\n"
    )
    arguments = ["--seed=0", "--nodecay_rate", "--info_keys=a,b", "--frame_stack=2"]
    arguments += ["--stop_at_return=-5", "--eval_env=CartPole-v1"]
    settings = resolve_settings("--config=a.yaml", *arguments)
    expected = dict(env="CartPole-v1", algo="a2c", gamma=0.9, seed=0, decay_rate=False)
    expected |= dict(info_keys=["a", "b"], frame_stack=2, stop_at_return=-5, eval_env="CartPole-v1")
    expected["wrappers"] = [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 9}}]
    assert settings | expected == settings
    assert [path.name for path in tmp_path.iterdir()] == ["a.yaml"]
    (tmp_path / "b.json").write_text(json.dumps(settings))
    assert resolve_settings("--config=b.json") == settings


def test_a_runs_own_settings_resume_it(small_run, tmp_path, capsys):
    (tmp_path / "a.toml").write_text(f"env = 'Pendulum'\nout = '{small_run}'\nn_envs = 4")
    with pytest.raises(SystemExit, match="2"):
        main(["train", f"--config={tmp_path / 'a.toml'}", "--steps=1"])
    assert "Use num_envs." in capsys.readouterr().err
    main(["train", f"--config={small_run}", f"--out={small_run}"])
    assert "already reached 1,600 steps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --env=Hoper --steps=1e3", "Did you mean Hopper-v5?"),
        ("train --env=CartPole", "needs --steps"),
        ("train --env=CartPole --steps=lots", "must be a number"),
        ("train --env=CartPole --steps=-5", "steps must be above 0"),
        ("train --env=CartPole --steps=5 --dampng=1", "Did you mean --damping?"),
        ("train --env=CartPole --steps=5 --n_steps=5", "Use --rollout_steps."),
        ("train --env=CartPole --steps=5 --preset=best", "one of tuned, paper"),
        ("train --env=CartPole --steps=5 --env_kwargs=g=1", "must be a dictionary"),
        ("train --env=CartPole --steps=5 --pixels", "MuJoCo"),
        ("train --env=./sample_envs.py:Sign-v0 --steps=5", "Write 'sample_envs'"),
        ("train --env=CartPole --steps=5 --env_kwargs={'max_episode_steps':1.5}", "whole number"),
        ("export", "takes one directory"),
        ("fly", "not a command"),
    ],
)
def test_an_invalid_argument_gets_a_short_error_and_writes_nothing(
    arguments, message, tmp_path, capsys
):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments.split(), f"--out={tmp_path / 'run'}"])
    out, err = capsys.readouterr()
    assert message in err
    assert not out and len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_export_and_evaluate_print_their_results(small_run, tmp_path, capsys):
    main(["export", str(small_run), f"--out={tmp_path}"])
    assert capsys.readouterr().out.strip() == str(tmp_path)
    main(["evaluate", str(tmp_path), "--episodes=1", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["returns"], result["std"]) == ([result["mean"]], 0)
    arguments = ["--greedy", f"--wrappers={__name__}:ReportSuccess", "--info_keys=distance"]
    main(["evaluate", str(tmp_path), "--episodes=1", *arguments])
    summary, *lines = capsys.readouterr().out.splitlines()
    assert "most likely" in summary and lines == ["success_rate: 1", "info/distance: 2.5"]


def test_native_output_stays_out_of_the_json(monkeypatch, capfd):
    def evaluate(path, env_kwargs, **_):
        os.write(1, b"native output")
        return dataclasses.make_dataclass("Result", ["g"])(**env_kwargs)

    monkeypatch.setitem(vars(acktr_tf), "evaluate", evaluate)
    monkeypatch.setattr(atexit, "register", lambda *_: None)
    main(["evaluate", "run", "--json", '--env_kwargs={"g": 2}'])
    assert capfd.readouterr() == ('{"g": 2}\n', "native output")


def test_an_oserror_from_an_environment_keeps_its_traceback(tmp_path):
    gym.register("MissingMap-v0", lambda: (tmp_path / "map.txt").read_text())
    with pytest.raises(FileNotFoundError, match="MissingMap-v0 raised"):
        main(["train", "--env=MissingMap-v0", "--steps=5", f"--out={tmp_path / 'run'}"])
    del gym.registry["MissingMap-v0"]


def test_sigterm_ends_a_deadlock_that_holds_the_gil():
    program = """
        import sample_envs
        from acktr_tf import interrupts
        interrupts.SIGTERM_TIMEOUT = 0.1
        with interrupts.Interrupts() as signals, signals.allow_signals():
            sample_envs.Counter(failure_mode="deadlock", failure_step=1).step(0)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "hanging\n"
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
            process.terminate()
            assert process.wait(60) == -signal.SIGKILL
        finally:
            process.kill()


KILL_DURING_A_SAVE = """
    import os, pathlib, signal
    from sample_envs import *

    replace = pathlib.Path.replace

    def replace_or_kill(path, target):
        if path.name.startswith("step") and "KILL_ON_SAVE" in os.environ:
            os.truncate(path, 1000)
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(path, target)

    pathlib.Path.replace = replace_or_kill
"""


def test_the_same_command_resumes_after_every_kind_of_stop(tmp_path, capsys):
    (tmp_path / "my_envs.py").write_text(textwrap.dedent(KILL_DURING_A_SAVE))
    (tmp_path / "sample_envs.py").write_text((TESTS / "sample_envs.py").read_text())
    run = tmp_path / "run"
    flags = [
        "--num_envs=4",
        "--rollout_steps=50",
        "--cores=2",
        "--schedule_steps=1e9",
        f"--out={run}",
    ]
    env_kwargs = json.dumps({"length": 7, "step_seconds": 0.001})  # Slow enough for workers.
    command = ["train", "--env=my_envs:Counter-v0", f"--env_kwargs={env_kwargs}", *flags]

    def count_updates():
        return len(read_progress_rows(run)) if (run / "progress.csv").exists() else 0

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        target = count_updates() + 3
        process = start_command(*command, "--steps=1e8", cwd=tmp_path)
        wait_until(lambda: count_updates() >= target or process.poll() is not None)  # noqa: B023
        second = start_command(*command, "--steps=1e8", cwd=tmp_path)
        assert "Another run is using" in second.communicate()[1]
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        out, err = process.communicate()
        assert (process.returncode, out, bool(workers)) == (128 + signal_number, "", True)
        assert have_exited(workers)
        unexpected_lines = [
            x for x in err.splitlines() if x.strip() and "steps" not in x and "Stopped" not in x
        ]
        assert not unexpected_lines
        assert checkpoints.load_latest_checkpoint(run).state.updates == count_updates()

    saved_updates = count_updates()
    process = start_command(
        *command, "--steps=1e8", "--checkpoint_seconds=0", cwd=tmp_path, KILL_ON_SAVE="1"
    )
    process.communicate()
    assert (process.returncode, count_updates()) == (-signal.SIGKILL, saved_updates + 1)
    process = start_command(*command, f"--steps={200 * (saved_updates + 2)}", cwd=tmp_path)
    assert f"{200 * (saved_updates + 2):,} steps" in process.communicate()[0]
    assert_continuous(run, 200)
    assert not list(run.rglob("*.partial"))


def test_a_worker_stuck_in_a_step_does_not_outlive_a_killed_parent():
    program = """
        import numpy as np
        from acktr_tf.envs.env_config import resolve_env
        from acktr_tf.envs.vector import sharding, subprocess
        env_kwargs = {"failure_mode": "deadlock", "failure_step": 1}
        env_config = resolve_env("sample_envs:Counter", env_kwargs)
        spaces = sharding.inspect_env(env_config).spaces
        with subprocess.open_workers(env_config, spaces, [[1]]) as (vector_env,):
            vector_env.reset(np.array([0]))
            vector_env.step_async(np.zeros((1, 1)))
            vector_env.step_wait()
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True) as parent:
        assert parent.stderr.readline() == "hanging\n"
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: have_exited([worker]), timeout=30)
