"""Trains on two hosts, kills the second, and prints the results as JSON.

test_learners.py starts this inside namespaces that have only loopback and end with it. The second
host gets a network namespace of its own, behind a virtual Ethernet pair.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from helpers import read_progress_rows, wait_until

ADDRESSES = ["10.0.0.1", "10.0.0.2"]


def run_host(root, index):
    from training.same_data import BATCH_SIZE, SETTINGS

    import acktr_tf
    from acktr_tf.cli.main import main
    from acktr_tf.errors import UsageError

    # The second host must neither read nor write a run directory.
    arguments = SETTINGS | dict(out=root / ["run", "unused"][index], schedule_steps=10_000)
    try:
        acktr_tf.train(**arguments, steps=1, gamma=[0.9, 0.5][index])
    except UsageError as error:
        print(error, flush=True)
    acktr_tf.train(**arguments, steps=4 * BATCH_SIZE)
    if index == 0:
        shutil.copytree(root / "run", root / "first/run")
    os.environ["VARIABLES_DIRECTORY"] = str(root)
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    main(["train", *flags, "--steps=1e8", "--checkpoint_seconds=0"])


def start_host(root, index, prefix):
    cluster = {"worker": [f"{address}:2222" for address in ADDRESSES]}
    env = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        "VARIABLES_DIRECTORY": str(root / "first"),
    }
    subprocess.run([*prefix, "ip", "link", "set", "lo", "up"], check=True)
    for command in (f"address add {ADDRESSES[index]}/24 dev v{index}", f"link set v{index} up"):
        subprocess.run([*prefix, "ip", *command.split()], check=True)
    with (root / f"{index}.log").open("w") as log:
        command = [*prefix, sys.executable, "-m", __spec__.name, root, str(index)]
        return subprocess.Popen(command, env=env, stdout=log, stderr=log)


def main(root):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    (root / "first").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    for command in ("netns add other", "link add name v0 type veth peer name v1 netns other"):
        subprocess.run(["ip", *command.split()], check=True)
    hosts = [start_host(root, 0, []), start_host(root, 1, ["nsenter", "--net=/run/netns/other"])]

    def read_outputs():
        return [(root / f"{index}.log").read_text() for index in range(2)]

    def has_resumed():
        assert all(host.poll() is None for host in hosts), "\n".join(read_outputs())
        return (root / "first/run").exists() and len(read_progress_rows(root / "run")) > 6

    wait_until(has_resumed, timeout=400)
    # Without its link, the host cannot announce its end by closing its connections.
    subprocess.run(["ip", "-n", "other", "link", "set", "v1", "down"], check=True)
    hosts[1].kill()
    start = time.monotonic()
    report = {"exit_codes": [host.wait() for host in hosts]}
    report |= {"seconds_to_exit": time.monotonic() - start, "outputs": read_outputs()}
    print(json.dumps(report))


if __name__ == "__main__":
    if sys.argv[2:]:
        run_host(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main(Path(sys.argv[1]))
