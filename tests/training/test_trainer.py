"""The agent object: repeated learning, callbacks, evaluation, warm starts and shared graphs."""

import csv
import json
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
from helpers import SMALL, assert_continuous, read_monitor_rows, read_progress_rows

import acktr_tf
from acktr_tf import graphs
from acktr_tf.config import FIELDS, GRAPH_INPUTS
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.runs import checkpoints
from acktr_tf.training import setup

OBSERVATIONS = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], np.float32)


class ScriptedCallback(acktr_tf.Callback):
    def __init__(self, function):
        self.function = function

    def on_update_end(self, trainer, row):
        self.function(trainer, row)


class ReportingWrapper(gym.Wrapper):
    """Odd episodes succeed."""

    episode_count = 0

    def step(self, action):
        *result, truncated, _ = self.env.step(action)
        self.episode_count += truncated
        return *result, truncated, {"is_success": self.episode_count % 2 == 1, "height": 2.5}


def read_arrays(trainer):
    return checkpoints.copy_arrays(trainer.agent.get_named_variables())


def read_evaluations(run):
    return list(csv.DictReader((run / "evaluations.csv").read_text().splitlines()))


def test_neither_two_calls_nor_evaluation_nor_a_callback_changes_a_run(small_run, monkeypatch):
    traced, trace = [], graphs.GraphFunction.trace
    monkeypatch.setattr(
        graphs.GraphFunction, "trace", lambda self, x: traced.append(self) or trace(self, x)
    )
    callback = ScriptedCallback(lambda trainer, _: trainer.policy.act(OBSERVATIONS, greedy=False))
    settings = dict(steps=1600, eval_interval=600, eval_episodes=2, eval_greedy=False, **SMALL)
    with acktr_tf.Trainer("Pendulum", **settings) as trainer:
        assert trainer.learn(600, [callback]).evaluations == 1
        assert trainer.learn(1000, [callback]).evaluations == 2
        assert 10 < len(traced) == len(set(traced))
        expected = checkpoints.load_latest_checkpoint(small_run).arrays
        np.testing.assert_equal(read_arrays(trainer), expected)
    loaded = acktr_tf.load(small_run)
    for method in ("act", "predict_values"):
        actual, expected = (getattr(x, method)(OBSERVATIONS) for x in (trainer.policy, loaded))
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    results = [acktr_tf.evaluate(x, 2).returns for x in (trainer.policy, loaded, small_run)]
    np.testing.assert_allclose(results[:2], [results[2]] * 2, rtol=1e-4)
    with pytest.raises(TrainingError, match="it is closed"):
        trainer.learn(1)


def test_values_and_log_probs_equal_a_hand_calculation(small_run):
    arrays, policy = checkpoints.load_latest_checkpoint(small_run).arrays, acktr_tf.load(small_run)
    _, mean, std, _ = arrays["policy/normalizers/observation"]
    x = (OBSERVATIONS - mean) / std
    for layer in ("dense", "dense#1"):
        x = x @ arrays[f"critic/{layer}/kernel"] + arrays[f"critic/{layer}/bias"]
        x = np.where(x > 0, x, np.expm1(x))
    x = x @ arrays["critic/value/kernel"] + arrays["critic/value/bias"]
    _, mean, std = arrays["statistics/return_moments"]
    np.testing.assert_allclose(policy.predict_values(OBSERVATIONS), mean + std * x[:, 0], rtol=1e-4)
    # Pendulum's torque lies within ±2.
    actions, std = np.array([[-1.5], [0], [2]]), 2 * np.exp(arrays["policy/head/log_std/bias"])
    expected = scipy.stats.norm.logpdf(actions, policy.act(OBSERVATIONS), std)[:, 0]
    np.testing.assert_allclose(policy.compute_log_probs(OBSERVATIONS, actions), expected, atol=1e-4)
    assert policy.compute_log_probs(OBSERVATIONS[0], actions[0]) == pytest.approx(expected[0], 1e-4)
    with pytest.raises(UsageError, match="2 actions for 3 observations"):
        policy.compute_log_probs(OBSERVATIONS, actions[:2])


def test_without_steps_each_call_has_its_own_schedule(monkeypatch):
    progress = []
    with acktr_tf.Trainer("Pendulum", **SMALL) as trainer:
        controller = trainer.agent._kl_controller
        create = controller.create_schedule
        monkeypatch.setattr(
            controller, "create_schedule", lambda x, y: progress.append(x) or create(x, y)
        )
        trainer.learn(400)
        trainer.learn(800)
    assert progress == [0, 0.5, 0, 0.25, 0.5, 0.75]


def test_metrics_and_info_survive_a_stop_an_error_and_a_resume(tmp_path):
    def log_and_stop(trainer, row):
        if row["nupdates"] >= 2:
            trainer.log_metric("my/count", np.int64(row["nupdates"]))
        if row["nupdates"] == 3:
            trainer.request_stop()
        if row["nupdates"] == 5:
            trainer.log_metric("=1+1", 2)

    callback = ScriptedCallback(log_and_stop)
    settings = dict(out=tmp_path, wrappers=[ReportingWrapper], info_keys=["height"], **SMALL)
    with acktr_tf.Trainer("Pendulum", **settings) as trainer:
        assert trainer.learn(10**6, [callback]).steps == 600
        with pytest.raises(UsageError, match=r"not '=1\+1'"):
            trainer.learn(10**6, [callback])
        assert checkpoints.load_latest_checkpoint(tmp_path).state.steps == 1000
        result = acktr_tf.evaluate(trainer.policy, 8)
        assert (result.success_rate, result.info["height"]) == (0.5, 2.5)
    acktr_tf.train("Pendulum", steps=1200, callback=callback, **settings)
    rows = read_progress_rows(tmp_path)
    assert [row["my/count"] for row in rows] == ["", "2", "3", "4", "5", "6"]
    assert [(row["success_rate"], row["info/height"]) for row in rows[2:4]] == [
        ("", ""),
        ("1", "2.5"),
    ]
    assert [float(row["is_success"]) for row in read_monitor_rows(tmp_path)] == [1] * 4
    assert_continuous(tmp_path, 200)
    assert not list(tmp_path.glob("*.bak"))


def test_a_trainer_learns_on_after_its_environment_has_failed():
    failures = [ZeroDivisionError()]

    def fail_once(reward):
        if failures:
            raise failures.pop()
        return reward

    wrappers = [lambda env: gym.wrappers.TransformReward(env, fail_once)]
    with acktr_tf.Trainer("Pendulum", wrappers=wrappers, **SMALL) as trainer:
        with pytest.raises(ZeroDivisionError):
            trainer.learn(200)
        assert trainer.learn(200).steps == 200


def test_evaluation_chooses_best_and_stops_at_the_target(tmp_path, capsys):
    settings = dict(out=tmp_path, eval_interval=300, eval_episodes=3, **SMALL)
    acktr_tf.train("Pendulum", steps=1200, **settings)
    rows = read_evaluations(tmp_path)
    assert [int(row["total_timesteps"]) for row in rows] == [400, 600, 1000, 1200]
    best = max(rows, key=lambda row: float(row["mean_return"]))
    policy = acktr_tf.load(tmp_path, "best")
    assert policy.metadata["trained_steps"] == int(best["total_timesteps"])
    assert policy.predict_values(OBSERVATIONS).shape == (3,)
    settings |= dict(steps=10**6, stop_at_return=-5000, eval_episodes=1)
    assert acktr_tf.train("Pendulum", **settings).steps == 1200
    with acktr_tf.Trainer("Pendulum", **settings) as trainer:
        assert trainer.learn(10**6).steps == 1600
    assert [row["episodes"] for row in read_evaluations(tmp_path)] == ["3"] * 4 + ["1"]
    acktr_tf.load(tmp_path)
    assert "unfinished" not in capsys.readouterr().err


def test_a_warm_start_acts_like_its_source_and_resumes_without_it(small_run, tmp_path):
    source = shutil.copytree(small_run, tmp_path / "source")
    settings = dict(out=tmp_path / "run", env_kwargs={"g": 5.0}, algo="a2c", seed=1, **SMALL)
    with acktr_tf.Trainer("Pendulum", init_from=source, **settings) as trainer:
        for method in ("act", "predict_values"):
            expected = getattr(acktr_tf.load(source), method)(OBSERVATIONS)
            np.testing.assert_allclose(
                getattr(trainer.policy, method)(OBSERVATIONS), expected, 1e-5
            )
        assert trainer.learn(200).steps == 200
    shutil.rmtree(source)
    assert acktr_tf.train("Pendulum", steps=400, **settings).steps == 400
    stored = json.loads((tmp_path / "run/config.json").read_text())
    assert (stored["init_from"], stored["network"]) == (str(source), "wide_mlp")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(env="CartPole"), r"shape of 'observation': expected \(3,\), got \(4,\)"),
        (dict(wrappers=[{"DiscretizeAction": {"bins": 3}}]), "shape of 'action'"),
        (dict(network="mlp"), "has network 'wide_mlp'"),
        (dict(recurrent="gru"), "has recurrent 'none'"),
    ],
)
def test_a_warm_start_names_what_does_not_fit(small_run, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        acktr_tf.train(
            **dict(env="Pendulum") | settings, steps=1, out=tmp_path, init_from=small_run
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(n_steps=8), "Use rollout_steps"),
        (dict(eval_interval=0, stop_at_return=1), "stop_at_return needs an eval_interval"),
        (dict(eval_interval=1, eval_env="CartPole"), "eval_env does not have the observation"),
        (dict(callbacks=[acktr_tf.Callback]), "must be an instance"),
        (dict(recurrent="gru", algo="trpo"), "trpo does not support recurrent"),
        (dict(recurrent="gru", sequence_length=7), r"\(7\) must divide rollout_steps"),
        (dict(recurrent_size=8), "recurrent_size needs recurrent"),
    ],
)
def test_invalid_requests_are_named(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        acktr_tf.train("Pendulum", steps=1, out=tmp_path, **settings)


def test_shared_graphs_give_the_same_run_as_new_ones_for_every_setting_that_they_omit(
    small_run, monkeypatch
):
    def train_briefly(**settings):
        with acktr_tf.Trainer("Pendulum", **SMALL, **settings) as trainer:
            trainer.learn(400)
            return read_arrays(trainer), trainer.request.config.settings

    # A term of weight 0 is absent from the graph.
    _, defaults = train_briefly(bound_weight=0.1, initial_log_std=0.1)
    omitted = {name for name in FIELDS if name.removeprefix("critic_") in GRAPH_INPUTS}
    omitted = (omitted | setup._HOST_SETTINGS) & defaults.keys()
    changed = {name: 0.7 * defaults[name] for name in omitted if FIELDS[name].type is float}
    changed |= dict(seed=5, steps=900, schedule_steps=800, head_gain=3.0)
    assert omitted - changed.keys() == {"eval_interval"}
    misses = graphs._get_shared_traces.cache_info().misses
    shared, _ = train_briefly(**changed)
    assert graphs._get_shared_traces.cache_info().misses == misses
    monkeypatch.setattr(setup, "_describe_structure", lambda *_: object())
    np.testing.assert_equal(shared, train_briefly(**changed)[0])


def test_ctrl_c_during_an_update_saves_that_update(tmp_path, monkeypatch):
    with acktr_tf.Trainer("Pendulum", out=tmp_path, **SMALL) as trainer:
        update = trainer.agent.update
        monkeypatch.setattr(
            trainer.agent, "update", lambda *x: signal.raise_signal(signal.SIGINT) or update(*x)
        )
        with pytest.raises(KeyboardInterrupt):
            trainer.learn(1000)
    assert checkpoints.load_latest_checkpoint(tmp_path).state.steps == 200
