"""Device selection and placement. No test needs a GPU."""

import dataclasses
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from gymnasium import spaces
from helpers import TESTS
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sample_envs import Bandit

import acktr_tf
from acktr_tf import compat
from acktr_tf.backend import tf
from acktr_tf.data.minibatches import gather_rows
from acktr_tf.errors import UsageError
from acktr_tf.training import devices
from acktr_tf.training.request import resolve_request

PROGRAM = """
    import json, threading
    from acktr_tf.backend import tf
    devices = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)

    import numpy as np
    import acktr_tf
    from acktr_tf import graphs
    from acktr_tf.training import devices
    devices.select_device = lambda *_: devices.Device("/CPU:1", "the second CPU")

    def record_outputs(self, *arrays):
        outputs.extend(tensors := compute_tensors(self, *arrays) or [])
        return tensors

    outputs, compute_tensors = [], graphs.NumpyFunction.compute_tensors
    graphs.NumpyFunction.compute_tensors = record_outputs
    settings = dict(num_envs=2, rollout_steps=10, cores=1, eval_interval=20, eval_episodes=1)
    with acktr_tf.Trainer("CartPole", shared_trunk=True, **settings) as trainer:
        assert trainer.learn(40).evaluations == 2
        arguments = 0, [np.zeros((2, 4), np.float32)]
        (thread := threading.Thread(target=trainer.agent.sample_actions, args=arguments)).start()
        thread.join()
        named = trainer.agent.get_named_variables().items()
        variables = [v.value for name, v in named if not name.startswith("statistics/")]
        inverter = trainer.agent.actor_learner._inverter
        queues = [inverter._snapshots.queue_ref, inverter._inversions.queue_ref]
    print(json.dumps([sorted({x.device[-5:] for x in xs}) for xs in (variables, outputs, queues)]))
"""


def simulate_gpus(patch, count):
    patch.setattr(tf.config, "get_visible_devices", lambda kind: [kind] * count)


def test_training_acting_and_evaluation_use_the_device_and_inversion_stays_on_the_cpu():
    command = [sys.executable, "-c", textwrap.dedent(PROGRAM)]
    process = subprocess.run(command, cwd=TESTS.parent, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == [["CPU:1"], ["CPU:1"], ["CPU:0"]]
    assert "Device: the second CPU." in process.stderr


def create_bandit(observation_space, action_space):
    observation_space.seed(0)
    observations = [observation_space.sample() for _ in range(2)]
    return lambda: Bandit(observation_space, observations, action_space, [0, 0])


def create_image_space(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "/CPU:0"),
        (dict(recurrent="gru"), "/CPU:0"),
        (dict(recurrent="gru", recurrent_size=512), "/GPU:1"),
        (dict(network="my_networks:build"), "/GPU:1"),
        (dict(device="gpu"), "/GPU:1"),
        (dict(env=create_bandit(create_image_space(42, 42, 1), spaces.Discrete(2))), "/GPU:1"),
        (dict(network="my_networks:build", device="cpu"), "/CPU:0"),
    ],
)
def test_auto_keeps_only_small_mlps_on_the_cpu(arguments, expected, monkeypatch):
    simulate_gpus(monkeypatch, 2)
    request = resolve_request(**{"env": "CartPole"} | arguments)
    assert devices.select_device(dataclasses.replace(request, learner_index=3)).name == expected
    assert "device" not in request.metadata


def test_an_unusable_gpu_is_reported_with_its_cause(monkeypatch, tmp_path):
    def describe_device(device):
        return devices.select_device(resolve_request(env="CartPole", device=device)).description

    simulate_gpus(monkeypatch, 0)
    monkeypatch.setattr(devices, "_DRIVER_DIRECTORY", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert describe_device("auto") == "CPU"
    with pytest.raises(UsageError, match="device is 'gpu', but there is no GPU"):
        describe_device("gpu")
    (tmp_path / "nvidia0").touch()
    assert "pip install '.[gpu]'" in describe_device("auto")
    with pytest.raises(UsageError, match="cannot use this machine's GPU: pip install"):
        describe_device("gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert describe_device("auto") == "CPU"
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES='' hides"):
        describe_device("gpu")
    with pytest.raises(UsageError, match="device must be one of auto, cpu, gpu, not 'cuda'"):
        describe_device("cuda")


@pytest.mark.parametrize("row_shape", [(), (3,), (2, 4)])
@given(data=st.data())
def test_gather_rows_on_a_gpu_equals_indexing(row_shape, data):
    dtype = data.draw(st.sampled_from(["uint8", "int8", "uint16", "int16", "uint32", "uint64"]))
    x = data.draw(arrays.arrays(dtype, (5, *row_shape)))
    indices = data.draw(arrays.arrays(np.int64, 7, elements=st.integers(0, 4)))
    with pytest.MonkeyPatch.context() as patch:
        simulate_gpus(patch, 1)
        actual = gather_rows(tf.constant(x), tf.constant(indices))
    np.testing.assert_array_equal(actual, x[indices], strict=True)


def list_host_tensors(operation):
    """Returns the operation's outputs that would lie in host memory on a GPU."""
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    def is_satisfied(constraint):
        value = operation.node_def.attr[constraint.name]
        return {*(value.list.type or [value.type])} <= {*constraint.allowed_values.list.type}

    for kernel in get_registered_kernels_for_op(operation.type).kernel:
        if kernel.device_type in ("GPU", "DEFAULT") and all(map(is_satisfied, kernel.constraint)):
            names = {argument.name for argument in operation.op_def.output_arg}
            return operation.outputs if names <= {*kernel.host_memory_arg} else []
    raise AssertionError(f"No GPU kernel for {operation.node_def}")


def is_allowed_on_host(tensor):
    """Allows scalars, seeds, handles, and int32, which TensorFlow always keeps on the host."""
    is_scalar_or_seed = tensor.shape.num_elements() in (1, 2)
    return is_scalar_or_seed or tensor.dtype in (tf.int32, tf.resource, tf.variant)


def iterate_operations(graph):
    """Includes the bodies of loops and conditionals, but not what XLA compiles."""
    for operation in graph.get_operations():
        attributes = operation.node_def.attr
        if "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b:
            continue
        yield operation
        for value in attributes.values():
            if value.HasField("func"):
                yield from iterate_operations(graph._get_function(value.func.name).graph)


MASKED = spaces.Dict(
    action_mask=spaces.Box(1, 1, (3,), np.int8),
    cell=spaces.Discrete(4),
    image=create_image_space(9, 9, 3),
)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "settings"),
    [
        pytest.param(
            create_image_space(4, 36, 36),
            spaces.Discrete(3),
            dict(network="small_cnn", shared_trunk=True, epochs=1, minibatches=1),
            id="Atari",
        ),
        pytest.param(
            create_image_space(10, 10, 3),
            spaces.Box(-1, 1, (2,)),
            dict(shared_trunk=True, minibatches=2),
            id="pixels",
        ),
        pytest.param(
            MASKED,
            spaces.Discrete(3),
            dict(algo="a2c", recurrent="lstm", shared_trunk=True, minibatches=2),
            id="recurrent with a mask",
        ),
    ],
)
def test_training_graphs_have_gpu_kernels(observation_space, action_space, settings, monkeypatch):
    functions, get_flat_call = [], compat.get_flat_call

    def record_function(function):
        functions.append(function)
        if all(x.shape.is_fully_defined() for x in function.outputs):
            # Only the trace matters, and optimising the graph would take longer than tracing it.
            return lambda *_: [tf.zeros(x.shape, x.dtype) for x in function.outputs]
        return get_flat_call(function)

    monkeypatch.setattr(compat, "get_flat_call", record_function)
    simulate_gpus(monkeypatch, 1)
    env = create_bandit(observation_space, action_space)
    size = dict(num_envs=4, rollout_steps=8, cores=1, progress=False)
    with acktr_tf.Trainer(env, device="cpu", **size, **settings) as trainer:
        trainer.learn(1)
    operations = [x for function in functions for x in iterate_operations(function.graph)]
    assert {"GatherV2", "Conv2DBackpropFilter"} <= {x.type for x in operations}
    on_host = [x for operation in operations for x in list_host_tensors(operation)]
    assert [x for x in on_host if not is_allowed_on_host(x)] == []


def test_the_kernel_check_detects_a_gather_of_bytes():
    with tf.Graph().as_default(), pytest.raises(AssertionError, match="No GPU kernel"):
        list_host_tensors(tf.gather(tf.zeros([4, 8], tf.uint8), [0]).op)
