"""What release e98c32e stored acts as it did there, and training resumes from it."""

import shutil

import keras
import numpy as np
import pytest
from fixtures.format1 import generate
from helpers import assert_continuous, read_progress_column

import acktr_tf

EXPECTED = dict(np.load(generate.DIRECTORY / "expected.npz"))


def assert_same_actions(path, name):
    for mode, greedy in (("greedy", True), ("sampled", False)):
        actions = acktr_tf.load(path).act(generate.create_observations(name), greedy)
        np.testing.assert_allclose(actions, EXPECTED[f"{name}/{mode}"], atol=1e-5)


@pytest.mark.parametrize("name", generate.RUNS)
def test_a_run_acts_as_before_and_resumes(name, tmp_path):
    run = shutil.copytree(generate.DIRECTORY / name, tmp_path / name)
    assert_same_actions(run, name)
    state = acktr_tf.train(out=run, **generate.SETTINGS | generate.RUNS[name] | {"steps": 800})
    assert state.updates == 4
    assert_continuous(run, 200)
    assert read_progress_column(run, "skipped_steps")[-1] == 0
    assert 0 < max(read_progress_column(run, "kl")[2:]) < 0.1
    assert acktr_tf.load(run).metadata["trained_steps"] == 800


def test_an_export_acts_as_before_and_equals_a_new_export_of_its_run(tmp_path):
    assert_same_actions(generate.DIRECTORY / "export", "builtin")
    assert_same_actions(acktr_tf.export(generate.DIRECTORY / "builtin", tmp_path), "builtin")


@pytest.mark.parametrize("name", ["functional", "sequential", "sequential_with_input"])
def test_a_keras_file_predicts_as_before_and_resumes_with_its_optimizer_state(name):
    x, y = generate.create_regression_data()
    model = keras.models.load_model(generate.DIRECTORY / f"{name}.keras")
    np.testing.assert_allclose(model.predict(x, verbose=0), EXPECTED[f"{name}/saved"], atol=1e-5)
    model.fit(x, y, shuffle=False, verbose=0)
    np.testing.assert_allclose(model.predict(x, verbose=0), EXPECTED[f"{name}/resumed"], atol=1e-4)


@pytest.mark.parametrize("name", ["a2c", "custom_network"])
def test_a_runs_values_are_those_of_a_warm_start_from_it(name):
    run, observations = generate.DIRECTORY / name, generate.create_observations(name)
    settings = generate.SETTINGS | generate.RUNS[name]
    with acktr_tf.Trainer(init_from=run, **settings) as trainer:
        expected = trainer.policy.predict_values(observations)
    assert expected.std() > 0
    np.testing.assert_allclose(acktr_tf.load(run).predict_values(observations), expected, rtol=1e-4)
