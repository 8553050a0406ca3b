"""One run on several learners, on this machine and in a cluster."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Pipe

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import TESTS, assert_continuous, read_monitor_rows, read_progress_column
from hypothesis import given
from hypothesis import strategies as st
from suites.test_ray_pool import UNSHARE_COMMAND
from training.same_data import BATCH_SIZE, PATCHES, SETTINGS

import acktr_tf
from acktr_tf.agents.reducer import CollectiveReducer
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.interrupts import TerminationRequest
from acktr_tf.runs import checkpoints
from acktr_tf.training import distribute
from acktr_tf.training.local_learners import PipeCommunicator
from acktr_tf.training.membership import resolve_membership

STEPS = 4 * BATCH_SIZE


def list_local_learners():
    children = [x for x in psutil.Process().children() if x.status() != psutil.STATUS_ZOMBIE]
    return [x for x in children if "local_learners" in " ".join(x.cmdline())]


def list_listening_sockets():
    processes = [psutil.Process(), *list_local_learners()]
    return [x.laddr for p in processes for x in p.net_connections() if x.status == "LISTEN"]


def train_on_same_data(directory, **arguments):
    """Returns the run directory. Each learner's variables are beside it."""

    def check_ports(row):
        assert list_listening_sockets() == []

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VARIABLES_DIRECTORY", str(directory))
        for arguments_of_patch in PATCHES:
            patch.setattr(*arguments_of_patch)
        acktr_tf.train(out=directory / "run", callback=check_ports, **SETTINGS, **arguments)
    return directory / "run"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    train_on_same_data(directory, steps=STEPS, schedule_steps=10_000)
    return directory


def assert_identical_learners(directory):
    chief, other = (dict(np.load(directory / f"{index}.npz")) for index in range(2))
    np.testing.assert_equal(chief, other)


def assert_same_steps(directory, reference):
    assert_identical_learners(directory)
    actual, expected = (dict(np.load(x / "0.npz")) for x in (directory, reference))
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-3 * abs(array).max(), err_msg=name)
    run, expected_run = directory / "run", reference / "run"
    for name in ("kl", "value_loss", "step_size", "episodes", "eprewmean"):
        actual, expected = (read_progress_column(x, name) for x in (run, expected_run))
        np.testing.assert_allclose(actual, expected, rtol=1e-2, err_msg=name)
    actual, expected = (sorted(x["r"] for x in read_monitor_rows(r)) for r in (run, expected_run))
    assert actual == expected
    assert_continuous(run, BATCH_SIZE)


def test_two_local_learners_take_the_steps_of_one_and_open_no_port(reference, tmp_path):
    class StopAtSteps(acktr_tf.Callback):
        def on_update_end(self, trainer, row):
            if trainer.state.steps == STEPS:
                trainer.request_stop()

    run = train_on_same_data(tmp_path, steps=10_000, num_learners=2, callbacks=[StopAtSteps()])
    assert checkpoints.load_latest_checkpoint(run).state.steps == STEPS
    assert_same_steps(tmp_path, reference)
    assert list_local_learners() == []


def test_sigterm_to_another_learner_stops_all_after_a_checkpoint(tmp_path):
    def terminate_learner(row):
        if row["nupdates"] == 2:
            (learner,) = list_local_learners()
            learner.terminate()

    settings = dict(algo="a2c", shared_trunk=True, num_envs=2, cores=1, eval_interval=20)
    settings |= dict(eval_episodes=1, num_learners=2, progress=False, callback=terminate_learner)
    with pytest.raises(TerminationRequest):
        acktr_tf.train("CartPole", steps=1e6, out=tmp_path, **settings)
    state = checkpoints.load_latest_checkpoint(tmp_path).state
    assert state.steps == read_progress_column(tmp_path, "total_timesteps")[-1] >= 20
    assert state.evaluations > 0
    assert list_local_learners() == []


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Learner 1 was killed by signal 9"),
        (lambda: 1 / 0, "Learner 1 failed with ZeroDivisionError"),
    ],
)
def test_a_local_learners_failure_names_its_cause(fail, message, tmp_path):
    def create_env(chief_pid=os.getpid()):  # noqa: B008
        return gym.make("CartPole-v1") if os.getpid() == chief_pid else fail()

    settings = dict(algo="a2c", shared_trunk=True, cores=1, progress=False)
    with pytest.raises(TrainingError, match=message):
        acktr_tf.train(create_env, steps=1e6, out=tmp_path, num_learners=2, **settings)


def run_on_threads(count, function):
    """Returns `function(communicator)` of each of `count` connected learners."""
    pipes = [Pipe() for _ in range(count - 1)]
    connections = [[chief for chief, _ in pipes], *([other] for _, other in pipes)]
    communicators = [PipeCommunicator(i, count, x) for i, x in enumerate(connections)]
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(function, communicators))


@given(count=st.integers(2, 4), num_envs=st.integers(4, 9))
def test_every_learner_gathers_the_whole_batch(count, num_envs):
    rng = np.random.default_rng(num_envs)
    arrays = [rng.normal(size=(2, 3, num_envs)).astype(np.float32), rng.random((3, num_envs)) < 0.5]

    def gather(communicator):
        reducer = CollectiveReducer(communicator, num_envs, communicator.index, count)
        own = list(map(reducer.select_own_envs, arrays))
        mean = reducer.average_metrics(own[0].mean(axis=(1, 2)))
        return reducer.gather_envs(*own), mean, communicator.all_gather_json("é" * reducer.index)

    for gathered, mean, texts in run_on_threads(count, gather):
        for actual, expected in zip(gathered, arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_allclose(mean, arrays[0].mean(axis=(1, 2)), atol=1e-6)
        assert texts == ["é" * index for index in range(count)]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("no simulator"), TrainingError)],
)
def test_one_learners_error_reaches_all(error, expected):
    def exchange(communicator):
        return distribute.exchange_status(
            communicator, [None, None, error][communicator.index], None
        )

    (first, _), (second, _), (own, _) = run_on_threads(3, exchange)
    assert own is error and isinstance(first, expected) and isinstance(second, expected)
    assert str(error) in str(first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(num_learners=0), "num_learners must be from 1 to 256"),
        (dict(num_learners=2, algo="trpo"), "algo trpo needs 1"),
        (dict(num_learners=3, num_envs=2), "num_envs, their total, is only 2"),
        (dict(num_learners=2, num_envs=2, rollout_steps=8, minibatches=9), "data for 8 minib"),
        (dict(num_learners=2, env=lambda: gym.make_vec("CartPole-v1", 4)), "fixed number"),
        (dict(num_learners=2), "num_learners specifies 2 learners, but a Trainer has one"),
    ],
)
def test_a_run_that_cannot_be_divided_is_rejected(arguments, message):
    with pytest.raises(UsageError, match=message):
        acktr_tf.Trainer(**{"env": "CartPole"} | arguments)


def test_an_env_that_cannot_be_pickled_is_rejected(tmp_path):
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to another learner"):
        acktr_tf.train(
            lambda: lock and gym.make("CartPole-v1"), steps=1, out=tmp_path, num_learners=2
        )


def test_tf_config_gives_the_learners_index_or_is_rejected(monkeypatch):
    def resolve(cluster, job="worker", index=0, num_learners=None):
        values = {"cluster": cluster, "task": {"type": job, "index": index}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(values))
        return resolve_membership(num_learners)

    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    assert resolve(cluster, "chief") == (0, 3, True)
    assert resolve(cluster, index=1, num_learners=3) == (2, 3, True)
    assert resolve({"worker": ["a:1"]}, num_learners=2) == (0, 2, False)
    for arguments, message in [
        (dict(cluster=cluster, num_learners=2), "num_learners is 2, but the cluster"),
        (dict(cluster=cluster, index=2), "is not in its cluster"),
        (dict(cluster=cluster | {"ps": ["d:1"]}), "its jobs must be"),
        (dict(cluster={"worker": "a:1"}), "list of addresses"),
        (dict(cluster=[]), "TF_CONFIG is invalid"),
    ]:
        with pytest.raises(UsageError, match=message):
            resolve(**arguments)


def test_two_hosts_take_the_steps_of_one_and_a_lost_host_ends_the_other(reference, tmp_path):
    if subprocess.run(
        ["sh", "-c", '"$@" ip link', "sh", *UNSHARE_COMMAND], capture_output=True
    ).returncode:
        (pytest.fail if "CI" in os.environ else pytest.skip)("It needs unshare, ip and namespaces.")
    command = [*UNSHARE_COMMAND, sys.executable, "-m", "training.two_hosts", tmp_path]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [TESTS.parent, TESTS]))}
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)

    for output in report["outputs"]:
        assert "Learners 0 and 1 differ in gamma (0.9 and 0.5)" in output
    assert_same_steps(tmp_path / "first", reference)
    assert not (tmp_path / "unused").exists()
    assert report["exit_codes"] == [1, -signal.SIGKILL]
    assert report["seconds_to_exit"] < 60
    assert "error: Learner 0 lost a peer" in report["outputs"][0]

    # The hosts had resumed the first run, and one learner now resumes theirs.
    steps = checkpoints.load_latest_checkpoint(tmp_path / "run").state.steps
    assert steps > STEPS
    run = train_on_same_data(tmp_path, steps=steps + BATCH_SIZE, schedule_steps=10_000)
    assert read_progress_column(run, "total_timesteps")[-1] == steps + BATCH_SIZE
    assert_continuous(run, BATCH_SIZE)
