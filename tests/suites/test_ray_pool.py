"""A real cluster of two nodes, on loopback in a network namespace with no other interface."""

import importlib.util
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

UNSHARE_COMMAND = [
    *("unshare", "--map-root-user", "--net", "--mount"),
    *("--pid", "--fork", "--mount-proc", "--kill-child"),
]


def find_missing_requirement():
    if not importlib.util.find_spec("ray"):
        return "Ray is not installed: pip install '.[ray]'"
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "The cluster needs Linux with unshare and ip (util-linux and iproute2)."
    probe_process = subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True, text=True)
    return probe_process.returncode and f"Namespaces are not allowed here: {probe_process.stderr}"


@pytest.fixture
def root():
    if reason := find_missing_requirement():
        (pytest.fail if "CI" in os.environ else pytest.skip)(reason)
    # Ray's sockets are under it, and tmp_path is too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory)


def run_on_two_nodes(root):
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(root),
        "RAY_TMPDIR": str(root),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_health_check_period_ms": "1000",
    }
    command = [*UNSHARE_COMMAND, sys.executable, Path(__file__).with_name("two_nodes.py"), root]
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_a_cluster_is_checked_first_and_a_lost_node_costs_only_unsaved_steps(root):
    report = run_on_two_nodes(root)

    assert sum("raylet/raylet" in line for line in report["processes"]) == 2
    assert not any("dashboard.py" in line for line in report["processes"])
    for case, cause in [
        ("no_cluster", "Cannot join a Ray cluster at 127.0.0.2:6379"),
        ("local", "it has no port"),
        ("unshared", "(127.0.0.3) cannot run jobs"),
        ("no_gpu", "No node of the cluster has"),
    ]:
        assert report[case]["code"] == 2
        assert cause in report[case]["messages"]
    assert not list((root / "unshared").iterdir())
    assert report["stopped"]["code"] != 0
    assert report["stopped"]["messages"].endswith("The same command resumes the suite.\n")

    assert report["suite"]["code"] == 0, report["suite"]["messages"]
    killed = report["killed"]
    assert 0 < killed["steps"] < 8000
    rows = Path(killed["run"], "progress.csv").read_text().splitlines()
    # The rows hold clock times, so a run that restarted would not repeat them.
    assert rows[: len(killed["rows"])] == killed["rows"]
    assert [int(row.split(",")[0]) for row in rows[1:]] == list(range(200, 8001, 200))
    results = json.loads((root / "out/results.json").read_text())
    assert [run["trained_steps"] for run in results] == [8000, 8000]
    assert not list((root / "out").glob(".storage-check-*"))
