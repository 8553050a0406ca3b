"""Exports in LiteRT and ONNX Runtime, against the actions that training computes."""

import json
import os
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import SMALL, TESTS, create_policy, read_files
from sample_envs import Bandit

import acktr_tf
from acktr_tf.cli.main import main
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError
from acktr_tf.inference.endpoints import create_endpoints
from acktr_tf.inference.trained_policy import TrainedPolicy
from acktr_tf.policies.policy import Policy

FILE_FORMATS = ["tflite", "onnx"]
VECTOR = Box(-1, 1, (3,))


def build_embedding_network(inputs):
    x = keras.layers.LayerNormalization()(keras.layers.Embedding(5, 4)(inputs))
    return keras.Model(inputs, keras.layers.Dropout(0.5)(keras.layers.Dense(8, "gelu")(x)))


# The nearest float32 to 0.1 is above it, and that to 0.7 is below it.
FLOAT64_BOX = Box(np.tile([-0.1, 0.7], (3, 1)), np.tile([0.1, np.inf], (3, 1)), dtype=np.float64)
COMPONENTS = {
    "Front camera": Box(0, 255, (2, 9, 9, 3), np.uint8),
    "action": MultiDiscrete([2, 3], start=[4, 0]),
    "depth": Box(0, 1, (2, 9, 9)),
    "flags": MultiBinary(2),
    "range": Box(0, 9, (), np.uint16),
}
CASES = {
    "discrete": (Discrete(9, start=-1), Discrete(5, start=5)),
    "multi_discrete": (VECTOR, MultiDiscrete([[2, 4]], start=[[-1, 10]])),
    "float32_box": (VECTOR, Box(2, 3, (2,))),
    "dict_to_float64_box": (Dict(COMPONENTS), FLOAT64_BOX),
    "custom_to_integer_box": (MultiDiscrete([5, 5]), Box(0, 4, (2,), int), build_embedding_network),
}


def open_export(path):
    """Returns a function from named inputs to named outputs, without acktr_tf, and the metadata."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name.removeprefix("next_") for output in session.get_outputs()]
        text = session.get_modelmeta().custom_metadata_map["acktr"]
        return lambda **x: dict(zip(names, session.run(None, x), strict=True)), json.loads(text)
    if path.suffix == ".tflite":
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        assert not any(code.customCode for code in model.operatorCodes)
        (index,) = (entry.buffer for entry in model.metadata if entry.name == b"acktr")
        metadata = json.loads(model.buffers[index].data.tobytes())
        return Interpreter(str(path)).get_signature_runner(), metadata
    model = tf.saved_model.load(path)
    metadata = json.loads((path / "assets/acktr.json").read_text())
    return lambda **x: model.signatures["serving_default"](**x), metadata


def wrap_policy(policy, **settings):
    """Returns `policy` as a `TrainedPolicy`, with normalisers that shift, scale and clip."""
    for normalizer in filter(None, (encoder.normalizer for encoder in policy.encoders)):
        normalizer.moments.assign(np.outer([1, 0.3, 0.5, 1.5], np.ones(normalizer.size)))
    metadata = dict(format_version=2, env="A-v0", env_kwargs={}, pixels=False, family="state")
    metadata |= dict(spaces=policy.spaces.to_json(), num_envs=1, trained_steps=0, recurrent="none")
    return TrainedPolicy(lambda: metadata | settings, create_endpoints(policy, None), 0)


@pytest.mark.parametrize("format", FILE_FORMATS)
@pytest.mark.parametrize("case", CASES)
def test_a_file_gives_the_policys_actions_inside_their_space(case, format, tmp_path):
    observation_space, action_space, *network = CASES[case]
    keras.utils.set_random_seed(0)
    observation_space.seed(0)
    policy = create_policy(observation_space, action_space, *network, head_gain=3.0)
    run_model, _ = open_export(acktr_tf.export(wrap_policy(policy), tmp_path / f"policy.{format}"))
    observations = [observation_space.sample() for _ in range(40)]
    inputs = {
        spec.name: np.array([spec.extract_component(x) for x in observations], spec.dtype)
        for spec in policy.spaces.observations
    }
    distribution = policy.compute_distribution(list(map(tf.constant, inputs.values()))).distribution
    expected = policy.head.convert_to_action(distribution.mode()).numpy()
    assert len(np.unique(expected)) > 2
    if isinstance(action_space, Box):
        assert (expected == action_space.low).any() and (expected == action_space.high).any()
    for size in (40, 1, 3):
        actions = run_model(**{name: x[:size] for name, x in inputs.items()})["action"]
        np.testing.assert_allclose(actions, expected[:size], atol=1e-5, strict=True)
        assert all(action_space.contains(action) for action in actions)


@pytest.mark.parametrize("suffix", ["", ".tflite", ".onnx"])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_masks_apply_and_state_is_carried(cell, suffix, tmp_path):
    keras.utils.set_random_seed(0)
    spaces = inspect_env(resolve_env("sample_envs:Corridor")).spaces
    policy = Policy(spaces, "auto", cell=cell, cell_size=4)
    trained = wrap_policy(policy, recurrent=cell, recurrent_size=4)
    path, rng = acktr_tf.export(trained, tmp_path / f"policy{suffix}"), np.random.default_rng(0)
    (run_model, _), loaded = open_export(path), acktr_tf.load(path)
    state, expected_state, loaded_state = np.zeros((8, policy.state_size), np.float32), None, None
    for _ in range(5):
        observation = rng.integers(10, size=8)
        mask = rng.permuted(np.tile([True, True, False], (8, 1)), axis=1)
        expected, expected_state = trained.act(observation, action_mask=mask, state=expected_state)
        actions, loaded_state = loaded.act(observation, action_mask=mask, state=loaded_state)
        outputs = run_model(observation=observation, action_mask=mask, state=state)
        state = outputs["state"]
        np.testing.assert_array_equal([outputs["action"], actions], [expected] * 2)
        np.testing.assert_allclose([state, loaded_state], [expected_state] * 2, atol=1e-5)
        assert mask[np.arange(8), actions].all()


def test_a_trainers_image_policy_exports_without_xla(tmp_path):
    space = Box(0, 255, (9, 9, 3), np.uint8, seed=0)
    images = np.array([space.sample() for _ in range(2)])
    settings = SMALL | dict(algo="a2c", rollout_steps=2)
    with acktr_tf.Trainer(lambda: Bandit(space, images, VECTOR, [0, 1]), **settings) as trainer:
        trainer.learn(8)
    for name in ("policy", "policy.tflite", "policy.onnx"):
        run_model, metadata = open_export(acktr_tf.export(trainer.policy, tmp_path / name))
        actions = run_model(observation=images)["action"]
        np.testing.assert_allclose(actions, trainer.policy.act(images), atol=1e-6)
        assert metadata["trained_steps"] == 8
    assert b"_XlaMustCompile" not in b"".join(read_files(tmp_path).values())
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path / "policy"), ["serving_default"]
    )
    run_model = Interpreter(model_content=converter.convert()).get_signature_runner()
    np.testing.assert_allclose(run_model(observation=images[:1])["action"], actions[:1], atol=1e-6)


@pytest.mark.parametrize("format", FILE_FORMATS)
def test_a_runs_file_has_no_secret_evaluates_and_is_replaced(format, stored_run, tmp_path, capsys):
    config = json.loads((stored_run / "config.json").read_text())
    config["env_kwargs"] = {"max_episode_steps": 987654321}
    (stored_run / "config.json").write_text(json.dumps(config))
    path = acktr_tf.export(stored_run, f"{tmp_path}/new/", format=format)
    assert path == tmp_path / "new" / f"policy.{format}"
    for private in (987654321, tmp_path, TESTS.parent, sys.prefix):
        assert str(private).encode() not in path.read_bytes()
    assert open_export(path)[1]["withheld_env_kwargs"] == ["max_episode_steps"]
    path = path.rename(tmp_path / "no_suffix")
    main(["export", str(stored_run), f"--out={path}", f"--format={format}", "--include_env_kwargs"])
    assert capsys.readouterr().out == f"{path}\n"
    expected = acktr_tf.evaluate(stored_run, 3, greedy=True)
    assert acktr_tf.evaluate(path, 3, greedy=True) == expected
    with pytest.raises(UsageError, match="--greedy"):
        acktr_tf.evaluate(path)
    with pytest.raises(UsageError, match="Export its run"):
        acktr_tf.export(path, tmp_path / "again")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(UsageError, match="corrupt"):
        acktr_tf.load(path)


def test_invalid_outputs_are_rejected_and_unchanged(stored_run, tmp_path):
    (tmp_path / "notes.tflite").write_text("the user's")
    (tmp_path / "empty").touch()
    onnx.save(onnx.helper.make_model(onnx.GraphProto()), tmp_path / "other.onnx")
    os.mkfifo(tmp_path / "pipe.onnx")
    before = read_files(tmp_path)
    for name, format, message in [
        ("notes.tflite", None, "cannot be replaced"),
        ("other.onnx", None, "cannot be replaced"),
        ("empty", "onnx", "cannot be replaced"),
        ("empty", None, "other than an export"),
        ("pipe.onnx", None, "other than an export"),
        ("new.ONNX", "tflite", "format is tflite, but out ends with .ONNX"),
        ("new", "pb", "format.*saved_model.*pb"),
    ]:
        with pytest.raises(UsageError, match=message):
            acktr_tf.export(stored_run, tmp_path / name, format=format)
    assert read_files(tmp_path) == before


def test_an_operation_that_a_format_lacks_is_named(tmp_path):
    def build_network(inputs):
        return keras.Model(inputs, keras.layers.Lambda(tf.math.digamma)(inputs))

    policy = wrap_policy(create_policy(VECTOR, VECTOR, build_network))
    for format in FILE_FORMATS:
        with pytest.raises(UsageError, match="Digamma"):
            acktr_tf.export(policy, tmp_path / f"policy.{format}")
    assert not read_files(tmp_path)


def test_a_missing_extra_gives_the_install_command(stored_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx.convert", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[onnx\]'"):
        acktr_tf.export(stored_run, tmp_path / "policy.onnx")


def test_an_onnx_file_cannot_read_another_file(stored_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = acktr_tf.export(stored_run, "policy.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=64)
    with pytest.raises(UsageError, match="ONNX Runtime cannot run"):
        acktr_tf.load(path)
