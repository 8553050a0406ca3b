"""The benchmark harness, without installing a peer."""

import json
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acktr_tf.cli.command import run_command
from acktr_tf.errors import AcktrError, UsageError
from experiments.benchmarks import agreement, installs, processes, speed, time_to_threshold
from experiments.benchmarks.cases import REFERENCE, BenchmarkCase
from experiments.benchmarks.workers import stop_condition, timer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks need Linux.")

THIS_PYTHON = "{}.{}".format(*sys.version_info)


def run_speed(*argv):
    run_command(speed.USAGE, speed.define_flags, speed.run, argv)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    start_up=st.lists(st.floats(0.01, 100), min_size=3, max_size=3),
    update=st.floats(0.05, 20),
    seconds=st.floats(0.1, 30),
)
def test_the_timer_excludes_slow_first_updates(tmp_path_factory, start_up, update, seconds):
    times = iter(np.cumsum([*start_up, *[update] * 1000]))
    update_timer = timer.UpdateTimer(seconds, clock=lambda: next(times))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("worker"))
        with pytest.raises(SystemExit):
            for count in range(1, 1000):
                update_timer.record_update(640 * count)
        result = json.loads(Path(timer.RESULT_FILE).read_text())
    assert result["steps"] / result["seconds"] == pytest.approx(640 / update)
    assert seconds <= result["seconds"] <= seconds + update + 1e-6


def test_memory_counts_children_and_shared_pages_once_and_no_child_survives(tmp_path):
    script = """
import os, pathlib, time
shared = b"s" * 100_000_000
for _ in range(2):
    if os.fork() == 0:
        os.setsid()
        own = b"o" * 50_000_000
        pathlib.Path(f"{os.getpid()}.pid").touch()
        time.sleep(60)
        os._exit(0)
while len(list(pathlib.Path().glob("*.pid"))) < 2:
    time.sleep(0.01)
time.sleep(1.5)
pathlib.Path("done").touch()
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "MONITORING_CPU_FRACTION", 1.0)
        peak = processes.run_monitored(
            [sys.executable, "-c", script], tmp_path, tmp_path / "done", 60
        )
    assert 200e6 < peak < 290e6
    pids = {int(path.stem) for path in tmp_path.glob("*.pid")}
    children = [process for process in psutil.process_iter() if process.pid in pids]
    _, alive = psutil.wait_procs(children, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(
    ("script", "timeout", "message"),
    [
        ("raise KeyError('lost')", 60, "(?s)status 1.*lost"),
        ("import time; time.sleep(60)", 0.3, "0.3 s"),
    ],
)
def test_a_worker_without_a_result_is_an_error(tmp_path, script, timeout, message):
    with pytest.raises(AcktrError, match=message):
        processes.run_monitored(
            [sys.executable, "-c", script], tmp_path, tmp_path / "done", timeout
        )


def test_find_python_skips_a_broken_shim(tmp_path, monkeypatch):
    shim, real = tmp_path / "shims/python3.6", tmp_path / "versions/3.6.15/bin/python3.6"
    for path, status in ((shim, 127), (real, 0)):
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\nexit {status}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(shim.parent))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert installs.find_python("3.6") == real
    with pytest.raises(UsageError, match=r"pyenv install 3\.7"):
        installs.find_python("3.7")


def test_only_a_complete_install_of_the_same_pins_is_reused(tmp_path, monkeypatch):
    commands = []

    def run_step(peer_environment, command):
        commands.append(command)
        if "broken" in command:
            raise AcktrError("pip failed")
        (tmp_path / "peer/bin").mkdir(exist_ok=True)
        (tmp_path / "peer/bin/python").touch()

    def count_install_steps(*steps):
        commands.clear()
        installs.ensure_installed(installs.PeerEnvironment("peer", THIS_PYTHON, steps), tmp_path)
        return len(commands)

    monkeypatch.setattr(installs, "_run_step", run_step)
    monkeypatch.setattr(installs, "find_python", lambda version: Path(sys.executable))
    assert [
        count_install_steps("a==1"),
        count_install_steps("a==1"),
        count_install_steps("a==2"),
    ] == [2, 0, 2]
    for _ in range(2):
        with pytest.raises(AcktrError):
            count_install_steps("broken")
    assert count_install_steps("a==2") == 2


def test_install_does_not_delete_a_foreign_directory(tmp_path):
    notes = tmp_path / installs.BASELINES.name / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(UsageError, match="contains other files"):
        installs.ensure_installed(installs.BASELINES, tmp_path)
    assert notes.read_text() == "mine"


def test_selection_ignores_case_and_suggests_a_similar_name():
    selected = speed.select_cases(["hopper"], ["SB3-PPO", REFERENCE])
    assert [(c.task, c.name) for c in selected] == [("Hopper", REFERENCE), ("Hopper", "sb3-ppo")]
    with pytest.raises(UsageError, match="Try Hopper"):
        speed.select_cases(["Hoper"], [])
    with pytest.raises(UsageError, match="not a case on Breakout"):
        speed.select_cases(["Breakout"], ["sbx-ppo"])


def test_ratios_compare_medians_within_a_task():
    def build_result(task, name, *rates):
        rounds = [speed.Measurement(2 * rate, 2.0, rate * 10**6) for rate in rates]
        return BenchmarkCase(task, name, "acktr_tf_speed", {}), rounds

    rows = speed.summarize_results(
        [
            build_result("Breakout", REFERENCE, 900, 1000, 5000),
            build_result("Breakout", "peer", 200),
            build_result("Hopper", REFERENCE),
            build_result("Hopper", "peer", 3000),
        ]
    )
    assert [row["ratio"] for row in rows] == [1, 5, None]
    assert [
        " ".join(condition.split())
        for condition in speed.build_speed_table(rows).render_text().splitlines()[4:]
    ] == [
        "Breakout acktr_tf 1,000 900 to 5,000 1.00x 5.00",
        "Breakout peer 200 - 5.00x 0.20",
        "Hopper peer 3,000 - - 3.00",
    ]


def test_speed_times_our_agent_and_continues_after_a_failing_case(monkeypatch, capsys):
    (reference_case,) = speed.select_cases(["Hopper"], [REFERENCE])
    broken = BenchmarkCase("Hopper", "broken", "acktr_tf_speed", {"env": "Nowhere"})
    monkeypatch.setattr(speed, "list_cases", lambda: [broken, reference_case])
    with pytest.raises(SystemExit) as stop:
        run_speed("--tasks=Hopper", "--seconds=0.1", "--json")
    output = capsys.readouterr()
    assert stop.value.code == 1
    assert output.err.endswith("Could not time broken on Hopper.\n")
    (row,) = json.loads(output.out)
    (timed,) = row["rounds"]
    assert timed["steps"] > 0 and timed["steps"] % 2500 == 0
    assert row["steps_per_second"] == timed["steps"] / timed["seconds"]
    assert row["peak_bytes"] > 100e6
    assert set(timed["phases"]) == set(speed.PHASES)
    (cells,) = speed.build_phase_table([row]).rows
    assert 0 < float(cells["environment"].replace(",", "")) < float(cells["total"].replace(",", ""))


def test_a_threshold_is_reached_only_by_a_mean_of_100_episodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    condition = stop_condition.StopCondition(start_time=0.0, timeout=float("inf"), threshold=5.0)
    for episodes, score in [(0, None), (99, 9.0), (100, 4.9)]:
        condition.check_progress(10, episodes, score)
    for steps, score, reached in [(10, 5.0, True), (stop_condition.TOTAL_STEPS, 4.9, False)]:
        with pytest.raises(SystemExit):
            condition.check_progress(steps, 100, score)
        assert json.loads(Path(timer.RESULT_FILE).read_text())["reached"] is reached


def test_a_trial_that_timed_out_gives_only_a_lower_bound():
    fast, slow, stopped = (
        time_to_threshold.TrialResult(s < 80, s, 1000, 1.0) for s in (10.0, 30.0, 80.0)
    )
    assert (
        time_to_threshold.format_cells([fast, slow, stopped], reference_seconds=20)[
            "Time / acktr_tf"
        ]
        == "1.5x"
    )
    assert (
        time_to_threshold.format_cells([fast, stopped, stopped], reference_seconds=20)[
            "Time / acktr_tf"
        ]
        == "over 4.0x"
    )


def test_agreement_needs_a_match_and_a_control_that_differs():
    expected = {"w": np.array([3.0, 4.0])}
    near, far, nan = (
        agreement.compute_relative_errors({"w": expected["w"] + [0, shift]}, expected)
        for shift in (1e-4, 1.0, np.nan)
    )
    assert far == {"w": pytest.approx(0.2)}
    agreement.check_agreement(near, far, 1e-3)
    for eigen in (far, nan):
        with pytest.raises(AcktrError, match="w: more than"):
            agreement.check_agreement(eigen, far, 1e-3)
    with pytest.raises(AcktrError, match="shows nothing"):
        agreement.check_agreement(near, near, 1e-3)


def test_our_natural_gradient_equals_the_stored_output_of_baselines():
    """`python -m experiments.benchmarks.agreement --save=FILE` wrote the fixture."""
    from experiments.benchmarks.agreement_problem import compute_preconditioned_gradient

    problem = dict(np.load(Path(__file__).parents[1] / "fixtures/baselines_kfac.npz"))
    names = [name.removeprefix("expected/") for name in problem if name.startswith("expected/")]
    expected = {name: problem[f"expected/{name}"] for name in names}
    eigen, factored = (
        agreement.compute_relative_errors(compute_preconditioned_gradient(problem, form), expected)
        for form in ("eigen", "factored")
    )
    assert len(eigen) == 10 and max(eigen.values()) < 1e-3 < max(factored.values())


def test_our_half_of_the_agreement_equals_a_dense_solve_for_the_value_head():
    from experiments.benchmarks import agreement_problem

    problem = agreement_problem.make_problem(seed=1, damping=0.01)
    network = agreement_problem.build_network()
    network.set_weights([problem[variable.path] for variable in network.weights])
    hidden = problem["images"]
    for layer in network.layers[1 : network.layers.index(network.get_layer("dense")) + 1]:
        hidden = layer(hidden)
    a = np.column_stack([hidden, np.ones(len(hidden))])
    values = a @ np.append(problem["value/kernel"], problem["value/bias"])
    fisher = a.T @ a / len(a) * np.mean((values - problem["sampled_values"]) ** 2)
    gradient = a.T @ (values - problem["returns"]) / len(a)
    expected = np.linalg.solve(fisher + 0.01 * np.eye(len(fisher)), gradient)
    directions = agreement_problem.compute_preconditioned_gradient(problem, "eigen")
    actual = np.append(directions["value/kernel"], directions["value/bias"])
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
