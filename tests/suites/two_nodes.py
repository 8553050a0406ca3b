"""Runs suites on a Ray cluster of two nodes, and prints the results as JSON.

test_ray_pool.py starts this inside namespaces that have only loopback and end with it.
"""

import contextlib
import io
import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
from fake_job import wait_until

from acktr_tf.runs import checkpoints
from experiments import mujoco_state

# Ray replaces 127.0.0.1 by the address of the route to the internet.
HEAD, OTHER = "127.0.0.2", "127.0.0.3"
ADDRESS = f"{HEAD}:6379"
NODE_FLAGS = ["--block", "--num-cpus=1", "--object-store-memory=100000000"]
# With its switch for clusters off, Ray looks for no route, but `ray start` also rejects to join.
# So this one process has the switch on, and is told its address.
JOIN = (
    "from ray._private import ray_constants, services\n"
    "ray_constants.ENABLE_RAY_CLUSTER = True\n"
    f"services.get_node_ip_address = lambda *_: {OTHER!r}\n"
    "from acktr_tf.suites.ray_node import main; main()"
)
RUN_FLAGS = [
    *("--tasks=InvertedPendulum", "--algos=a2c", "--seeds=2", "--steps=8000"),
    *("--num_envs=4", "--rollout_steps=50", "--critic_epochs=1", "--checkpoint_seconds=0"),
]


def start_node(log, command):
    with log.open("w") as file:
        node = subprocess.Popen([*command, *NODE_FLAGS], stdout=file, stderr=file)
    wait_until(lambda: node.poll() is not None or "Ray runtime started" in log.read_text())
    assert node.poll() is None, log.read_text()
    return node


def start_cluster(root):
    """Returns the second node, with its own PID namespace and its own `root/unshared`."""
    head = [sys.executable, "-u", "-m", "acktr_tf.suites.ray_node", "--head", "--no-monitor"]
    start_node(root / "head.log", [*head, f"--node-ip-address={HEAD}", f"--temp-dir={root}/r"])
    unshare_command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    mount_command = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', root / "unshared"]
    join_command = [
        sys.executable,
        "-u",
        "-c",
        JOIN,
        f"--address={ADDRESS}",
        f"--node-ip-address={OTHER}",
    ]
    return start_node(root / "other.log", [*unshare_command, *mount_command, *join_command])


def run_suite(out, *flags, address=ADDRESS):
    code, messages = 0, io.StringIO()
    with contextlib.redirect_stderr(messages), contextlib.redirect_stdout(messages):
        try:
            mujoco_state.main([f"--out={out}", f"--ray_address={address}", *RUN_FLAGS, *flags])
        except SystemExit as exit_error:
            code = exit_error.code
    return {"code": code, "messages": messages.getvalue()}


def list_command_lines(process):
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            yield child.cmdline()


def list_running_jobs(ancestor=None):
    lines = list_command_lines(psutil.Process(ancestor))
    return [json.loads(line[-1])["out"] for line in lines if "acktr_tf.suites.process" in line]


def terminate_once_started():
    wait_until(list_running_jobs)
    signal.raise_signal(signal.SIGTERM)


def kill_in_mid_run(node, report):
    run = Path(wait_until(lambda: list_running_jobs(node.pid))[0])
    wait_until(lambda: read_logged_rows(run)[3:])
    node.kill()
    node.wait()
    saved = checkpoints.load_latest_checkpoint(run).state
    report.update(run=str(run), steps=saved.steps, rows=read_logged_rows(run)[: saved.updates + 1])


def read_logged_rows(run):
    path = run / "progress.csv"
    return path.read_text().splitlines() if path.exists() else []


def main(root):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (root / "unshared").mkdir()
    report = {"no_cluster": run_suite(root / "out"), "killed": {}}
    report["local"] = run_suite(root / "out", address="local")
    node = start_cluster(root)
    report["processes"] = [" ".join(line[:3]) for line in list_command_lines(psutil.Process())]
    report["unshared"] = run_suite(root / "unshared")
    report["no_gpu"] = run_suite(root / "out", "--gpus_per_job=0.5")
    threading.Thread(target=terminate_once_started, daemon=True).start()
    report["stopped"] = run_suite(root / "stopped", "--seeds=5", "--steps=1e9")
    wait_until(lambda: not list_running_jobs())
    threading.Thread(target=kill_in_mid_run, args=(node, report["killed"]), daemon=True).start()
    report["suite"] = run_suite(root / "out")
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
