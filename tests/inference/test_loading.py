"""Runs and exports with invalid metadata, or with graphs that do more than compute."""

import json

import keras
import pytest
import tensorflow as tf
from fixtures.format1 import generate
from helpers import SMALL

import acktr_tf
from acktr_tf.errors import UsageError
from acktr_tf.policies import saved_trunk


def edit_config(run, edit):
    config = json.loads((run / "config.json").read_text())
    edit(config)
    (run / "config.json").write_text(json.dumps(config))


def resume_run(run):
    acktr_tf.train(out=run, **generate.SETTINGS | generate.RUNS["a2c"] | {"steps": 800})


@pytest.mark.parametrize("command", [acktr_tf.load, acktr_tf.compare, resume_run])
@pytest.mark.parametrize(
    ("key", "value"),
    [("env", 3), ("env_kwargs", []), ("steps", "many"), ("network", None), ("chosen", [[]])],
)
def test_a_value_of_the_wrong_type_is_named(stored_run, command, key, value):
    edit_config(stored_run, lambda config: config.update({key: value}))
    with pytest.raises(UsageError, match=rf"config\.json is invalid: {key}\S* must"):
        command(stored_run)


@pytest.mark.parametrize(
    ("command", "edit", "key"),
    [
        (resume_run, lambda config: config.pop("learning_rate"), "learning_rate"),
        (acktr_tf.load, lambda config: config.pop("pixels"), "pixels"),
        (acktr_tf.load, lambda config: config["spaces"]["action"].pop("low"), "spaces.action.low"),
        (acktr_tf.compare, lambda config: config.pop("env"), "env"),
    ],
)
def test_a_missing_key_is_named(stored_run, command, edit, key):
    edit_config(stored_run, edit)
    with pytest.raises(UsageError, match=f"lacks the key {key}"):
        command(stored_run)


def test_a_network_module_that_only_the_run_names_is_not_imported(stored_run, monkeypatch):
    (stored_run / "stored_module.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(stored_run)
    edit_config(stored_run, lambda config: config.update(network="stored_module:build", chosen=[]))
    assert acktr_tf.load(stored_run).metadata["trained_steps"] == 400
    with pytest.raises(UsageError, match="stored_module:build"):
        acktr_tf.train("CartPole", steps=800, out=stored_run, algo="a2c", **SMALL)


@pytest.mark.parametrize(
    ("op", "run_operation"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "text")),
        ("ReadFile", tf.io.read_file),
        ("PrintV2", lambda path: tf.print("text", output_stream=f"file://{path}")),
        ("PyFunc", lambda path: tf.numpy_function(print, [path], [])),
        (
            "SaveV2",
            lambda path: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]
            ),
        ),
    ],
)
def test_a_graph_with_external_effects_is_rejected(stored_run, tmp_path, op, run_operation):
    @tf.function(autograph=False)
    def run_nested():
        run_operation(str(tmp_path / "target"))

    module = tf.Module()
    module.features = tf.function(lambda: run_nested(), input_signature=[], autograph=False)
    tf.saved_model.save(module, stored_run / "network")
    with pytest.raises(UsageError, match=f"access files: {op}"):
        acktr_tf.load(stored_run)


def test_standard_layers_pass_the_graph_check(tmp_path):
    inputs = keras.Input((4,), dtype="int32")
    x = keras.layers.Dropout(0.1)(keras.layers.Embedding(5, 4)(inputs))
    x = keras.layers.BatchNormalization()(keras.layers.MultiHeadAttention(1, 2)(x, x))
    saved_trunk.save_trunk(keras.Model(inputs, keras.layers.LSTM(3)(x)), tmp_path)
    assert saved_trunk.SavedTrunk(tmp_path).output_shape == (None, 3)
