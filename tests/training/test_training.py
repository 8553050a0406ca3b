"""Complete runs: what they write, and how they repeat, resume and fail."""

import gc
import json
import resource
import shutil
import threading

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from helpers import (
    SMALL,
    assert_continuous,
    read_files,
    read_monitor_rows,
    read_progress_column,
    read_progress_rows,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import acktr_tf
from acktr_tf import presets
from acktr_tf.agents.base import Agent
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.runs import checkpoints
from acktr_tf.runs.loggers import COLUMNS
from acktr_tf.training import builtin_callbacks


@pytest.fixture
def moved_run(small_run, tmp_path):
    return shutil.copytree(small_run, tmp_path / "moved")


def resume_run(run, steps, **changes):
    return acktr_tf.train("Pendulum", steps=steps, out=run, **SMALL | changes)


def read_event_steps(run):
    events = EventAccumulator(str(run))
    events.Reload()
    return [event.step for event in events.Scalars("kl")]


def test_a_run_writes_documented_logs_that_agree(small_run):
    assert list(read_progress_rows(small_run)[0]) == list(COLUMNS)
    assert all(read_progress_rows(small_run)[-1].values())
    assert_continuous(small_run, 200)
    assert read_event_steps(small_run) == read_progress_column(small_run, "total_timesteps")
    returns = [float(episode["r"]) for episode in read_monitor_rows(small_run)]
    assert float(read_progress_rows(small_run)[-1]["eprewmean"]) == pytest.approx(np.mean(returns))
    (summary,) = acktr_tf.compare(small_run)
    assert (summary["task"], summary["episodes"], summary["steps"]) == ("Pendulum-v1", 8, 1600)
    assert (
        json.loads((small_run / "config.json").read_text())["versions"]["keras"]
        == keras.__version__
    )


def test_a_seed_repeats_whenever_it_saves_and_a_second_run_leaves_nothing_behind(
    small_run, tmp_path
):
    def count_live_objects():
        gc.collect()
        types = [type(x) for x in gc.get_objects()]
        return (
            sum(issubclass(k, Agent) for k in types),
            sum(issubclass(k, tf.Variable) for k in types),
            threading.active_count(),
        )

    before = count_live_objects()
    resume_run(tmp_path, 1600)
    assert np.less_equal(count_live_objects(), before).all()
    np.testing.assert_equal(
        checkpoints.load_latest_checkpoint(tmp_path).arrays,
        checkpoints.load_latest_checkpoint(small_run).arrays,
    )


def test_a_checkpoint_holds_all_state(tmp_path):
    """Counter's episodes end with each batch, so a resumed run must equal an uninterrupted one."""
    settings = dict(SMALL, preset="paper", decay_rate=True, schedule_steps=2000, critic_epochs=2)
    acktr_tf.train("sample_envs:Counter", steps=1200, out=tmp_path / "continuous", **settings)
    for steps in (600, 1200):
        acktr_tf.train("sample_envs:Counter", steps=steps, out=tmp_path / "resumed", **settings)
    continuous, resumed = (
        checkpoints.load_latest_checkpoint(tmp_path / name).arrays
        for name in ("continuous", "resumed")
    )
    np.testing.assert_equal(resumed, continuous)


def test_a_moved_run_with_a_corrupt_checkpoint_extends_from_the_one_before(moved_run):
    newest = checkpoints.load_latest_checkpoint(moved_run).path
    data = bytearray(newest.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300] = b"x" * 300
    newest.write_bytes(data)
    callback_steps = []
    resume_run(moved_run, 2000, callback=lambda row: callback_steps.append(row["total_timesteps"]))
    assert callback_steps == [1600, 1800, 2000]
    assert_continuous(moved_run, 200)
    assert read_event_steps(moved_run) == read_progress_column(moved_run, "total_timesteps")


def test_best_is_the_policy_that_collected_the_best_full_window(tmp_path):
    settings = dict(SMALL, algo="a2c", rollout_steps=250, cores=2, checkpoint_seconds=0)
    policies = {}

    def record_policy(row):
        policies[row["total_timesteps"]] = checkpoints.load_latest_checkpoint(tmp_path).arrays

    acktr_tf.train("CartPole", steps=6000, out=tmp_path, callback=record_policy, **settings)
    full_windows = [row for row in read_progress_rows(tmp_path) if int(row["episodes"]) >= 100]
    best_row = max(full_windows, key=lambda row: float(row["eprewmean"]))
    best = checkpoints.load_best_checkpoint(tmp_path)
    assert best.state.steps == int(best_row["total_timesteps"]) - 1000
    np.testing.assert_equal(best.arrays, {k: policies[best.state.steps][k] for k in best.arrays})


def test_a_full_disk_leaves_the_last_checkpoint(moved_run):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError, match="File too large"):
            reduced_limits = (50_000, limits[1])
            resume_run(
                moved_run,
                2000,
                callback=lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, reduced_limits),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.load_latest_checkpoint(moved_run).state.steps == 1600
    assert not list(moved_run.rglob("*.partial"))
    resume_run(moved_run, 2000)
    assert_continuous(moved_run, 200)


def test_a_finished_run_is_not_modified(moved_run):
    before = read_files(moved_run)
    assert resume_run(moved_run, 1600).steps == 1600
    assert read_files(moved_run) == before


def test_a_run_keeps_its_defaults_when_presets_change_and_settings_are_added(
    moved_run, monkeypatch
):
    config = json.loads((moved_run / "config.json").read_text())
    damping = config["damping"]
    del config["bound_weight"]
    config["format_version"] = 1
    (moved_run / "config.json").write_text(json.dumps(config))
    monkeypatch.setitem(presets.TUNED["state", "acktr"], "damping", 7 * damping)
    monkeypatch.setitem(presets.COMMON, "bound_weight", 1.0)
    assert resume_run(moved_run, 1800).steps == 1800
    resumed = json.loads((moved_run / "config.json").read_text())
    assert (resumed["damping"], resumed["bound_weight"]) == (damping, 0)
    with pytest.raises(UsageError, match="num_envs: stored value 4,"):
        acktr_tf.train("Pendulum", steps=2000, out=moved_run, rollout_steps=50)


def set_newer_format(run):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"format_version": 3}))


@pytest.mark.parametrize(
    ("prepare", "changes", "message"),
    [
        (None, dict(seed=1, damping=5), "seed: stored value 0, requested value 1; damping"),
        (None, dict(algo="a2c"), r"algo: stored value 'acktr', requested value 'a2c'\. "),
        (None, dict(schedule_steps=9000), "schedule_steps"),
        (set_newer_format, {}, "format 3.*Upgrade"),
        (lambda run: (run / "config.json").unlink(), {}, "something other than a run"),
        (lambda run: (run / "config.json").write_text("{}"), {}, "not written by acktr_tf"),
        (lambda run: shutil.rmtree(run / "checkpoints"), {}, "logs but no checkpoints"),
        (lambda run: [p.write_text("") for p in run.glob("checkpoints/*")], {}, "Every checkpoint"),
    ],
)
def test_a_directory_that_cannot_be_resumed_is_rejected_and_unchanged(
    moved_run, prepare, changes, message
):
    if prepare:
        prepare(moved_run)
    before = read_files(moved_run)
    with pytest.raises(UsageError, match=message):
        resume_run(moved_run, 2000, **changes)
    assert read_files(moved_run) == before


def test_nan_from_the_environment_stops_the_run_with_a_valid_checkpoint(tmp_path):
    threads, children = threading.active_count(), psutil.Process().children()
    kwargs = dict(failure_mode="nan observation", failure_step=103)
    with pytest.raises(
        TrainingError, match=r"Counter-v0 returned NaN.*'count'.*step 412 of the run"
    ):
        acktr_tf.train(
            "sample_envs:Counter",
            env_kwargs=kwargs,
            steps=1000,
            out=tmp_path,
            **SMALL | {"cores": 2},
        )
    assert checkpoints.load_latest_checkpoint(tmp_path).state.steps == 400
    assert (threading.active_count(), psutil.Process().children()) == (threads, children)


@pytest.mark.parametrize("algo", ["acktr", "a2c", "trpo"])
def test_gradients_that_stay_non_finite_are_skipped_and_then_stop_the_run(tmp_path, algo):
    def build_network(inputs):
        # The square root's derivative at 0 is infinite.
        return keras.Model(inputs, keras.ops.sqrt(keras.layers.Dense(4)(inputs) * 0.0))

    with pytest.raises(TrainingError, match="not finite in 10 updates"):
        acktr_tf.train(
            "CartPole",
            steps=1e4,
            out=tmp_path,
            algo=algo,
            network=build_network,
            checkpoint_seconds=0,
            **SMALL,
        )
    assert np.all(np.diff(read_progress_column(tmp_path, "skipped_steps")) > 0)
    saved = checkpoints.load_latest_checkpoint(tmp_path)
    assert saved.state.updates == builtin_callbacks.MAX_NON_FINITE_UPDATES
    assert all(np.isfinite(array).all() for array in saved.arrays.values())


def test_a_checkpoint_never_holds_nan(tmp_path):
    with pytest.raises(TrainingError, match="not finite"):
        checkpoints.save_checkpoint(
            tmp_path, {"policy/weight": keras.Variable([np.nan])}, checkpoints.TrainingState()
        )
    assert not read_files(tmp_path)


def create_dense_builder(*sizes):
    return lambda inputs: keras.Sequential([keras.layers.Dense(size) for size in sizes])


def build_oversized_network(inputs):
    repeated = keras.layers.RepeatVector(10**9)(inputs)
    return keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(repeated))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(rollout_steps=10**11), "batch of .* GB .*rollout_steps"),
        (
            dict(network=create_dense_builder(10**6, 10**6)),
            r"kernel of shape \(1000000, 1000000\).* GB",
        ),
        (dict(network=create_dense_builder(10**6), max_factor_size=10**6), "GB .*max_factor_size"),
        (dict(network=build_oversized_network), "gradient on .* GB .*minibatches"),
    ],
)
def test_what_cannot_fit_in_memory_is_rejected(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        acktr_tf.train("CartPole", steps=1, out=tmp_path, **SMALL | settings)


def test_exchanged_blocks_of_one_shape_do_not_load(moved_run):
    path = checkpoints.load_latest_checkpoint(moved_run).path
    arrays = dict(np.load(path))
    first, second = (
        f"actor_optimizer/policy/trunk/{x}/kernel/factor_g" for x in ("dense", "dense#1")
    )
    assert arrays[first].shape == arrays[second].shape
    np.savez(path, **arrays | {first: arrays[second], second: arrays[first]})
    with pytest.raises(UsageError, match="not those that were saved under their names"):
        checkpoints.load_latest_checkpoint(moved_run)


def test_checkpoint_keys_name_their_layers_and_a_renamed_layer_does_not_load(small_run):
    checkpoint = checkpoints.load_latest_checkpoint(small_run)
    head = {k: keras.Variable(x) for k, x in checkpoint.arrays.items() if k.startswith("critic/")}
    assert "critic/value/kernel" in head
    head["critic/other/kernel"] = head.pop("critic/value/kernel")
    with pytest.raises(UsageError, match="critic/other/kernel"):
        checkpoint.restore(head)
