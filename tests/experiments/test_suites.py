"""Each script trains for real, for a few steps."""

import json
import subprocess
import sys

import pytest

from experiments import ablations, atari, mujoco_pixels, mujoco_state

TINY = ["--seeds=1", "--cores=1", "--num_envs=2"]


def check_suite(out, name, steps, **settings):
    """Checks the one run under `out` and its report, and returns its entry in results.json."""
    config = json.loads((out / name / "config.json").read_text())
    assert config | settings | {"steps": steps} == config
    (result,) = json.loads((out / "results.json").read_text())
    assert (result["path"], result["trained_steps"]) == (name, steps)
    episodes = (out / name / "monitor.csv").read_text().splitlines()[2:]
    returns = [float(row.split(",")[0]) for row in episodes]
    assert result["last100_mean"] == pytest.approx(sum(returns) / len(returns))
    for report in ("tables.md", "report.html"):
        assert name in (out / report).read_text(encoding="utf-8").replace("\\", "")
    for figure in ("curves_by_steps", "curves_by_time", "speed_by_batch"):
        assert (out / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
    return result


def test_atari(tmp_path):
    atari.main([f"--out={tmp_path}", "--tasks=breakout", "--algos=a2c", "--steps=600", *TINY])
    settings = dict(env="BreakoutNoFrameskip-v4", algo="a2c", preset="paper", network="nature64")
    result = check_suite(tmp_path, "Breakout/a2c/seed0", 600, **settings)
    assert result["threshold_source"] == "human level"


def test_mujoco_state_as_a_file_continues_after_a_failure_and_skips_what_is_finished(tmp_path):
    flags = [f"--out={tmp_path}", "--tasks=Hopper", "--algos=acktr,a2c", "--steps=300", *TINY]
    flags += ["--rollout_steps=50"]
    blocking_file = tmp_path / "Hopper/a2c/seed0"
    blocking_file.parent.mkdir(parents=True)
    blocking_file.write_text("mine")
    command = [sys.executable, "-X", "importtime", mujoco_state.__file__, *flags]

    first = subprocess.run(command, capture_output=True, text=True)
    assert first.returncode == 1
    assert "error: 1 of 2 jobs failed: Hopper/a2c/seed0." in first.stderr
    assert first.stdout.splitlines()[0] == str(tmp_path / "report.html")
    assert "tensorflow" not in first.stderr
    assert blocking_file.read_text() == "mine"
    check_suite(tmp_path, "Hopper/acktr/seed0", 300, env="Hopper-v5", rollout_steps=50)

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "Hopper").rglob("*")}

    before = get_modification_times()
    mujoco_state.main([*flags, "--algos=acktr"])
    assert get_modification_times() == before


@pytest.mark.usefixtures("needs_gl")
def test_mujoco_pixels(tmp_path):
    flags = ["--tasks=Reacher", "--algos=trpo", "--steps=200", "--rollout_steps=50", *TINY]
    mujoco_pixels.main([f"--out={tmp_path}", *flags])
    check_suite(tmp_path, "Reacher/trpo/seed0", 200, env="Reacher-v5", pixels=True, algo="trpo")


def test_ablations(tmp_path):
    flags = ["--studies=natural_gradient", "--tasks=Reacher", "--algos=acktr_actor_only", *TINY]
    ablations.main([f"--out={tmp_path}", "--steps=500", *flags])
    name, settings = "Reacher/acktr_actor_only/seed0", dict(critic_optimizer="adam")
    result = check_suite(tmp_path / "natural_gradient", name, 500, optimizer="kfac", **settings)
    assert result["method"]["label"] == "acktr_actor_only"
