"""Each kind of space and network learns a task with a known optimum, and exports what it learnt."""

import functools
import pickle
import subprocess
import sys
import textwrap

import keras
import numpy as np
import pytest
import sample_envs
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import SMALL
from keras import layers

import acktr_tf
from acktr_tf.errors import UsageError
from acktr_tf.runs import checkpoints


def create_image_case(*shape, dtype=np.uint8, high=255):
    """Returns a space, and two images that are bright in opposite halves."""
    bright = (np.arange(np.prod(shape)) < np.prod(shape) // 2).reshape(shape)
    return Box(0, high, shape, dtype), [(half * high).astype(dtype) for half in (bright, ~bright)]


def create_scaled_case(size):
    return Box(-np.inf, np.inf, (2,)), [np.float32([1, 2]) * size, np.float32([1.1, 2]) * size]


def build_custom_network(inputs):
    x = layers.Dense(8, "tanh")(layers.Embedding(5, 4)(inputs))
    shared_layer = layers.Dense(8)
    x = shared_layer(
        layers.Lambda(lambda x: keras.ops.tanh(x))(shared_layer(layers.LayerNormalization()(x)))
    )
    return keras.Model(inputs, layers.Dropout(0.5)(x))


ARMS = Discrete(2), [1, 0]
IMAGE_SPACE, IMAGES = create_image_case(12, 12, 3)
CASES = {
    "discrete": (Discrete(3, start=-1), [-1, 1], Discrete(3, start=5), [7, 5]),
    "multi_discrete": (
        MultiDiscrete([2, 3], start=[4, 0]),
        [[4, 2], [4, 1]],
        MultiDiscrete([[2, 4]], start=[[-1, 10]]),
        [[[0, 13]], [[-1, 11]]],
    ),
    "multi_binary": (
        MultiBinary(2),
        [[0, 1], [1, 1]],
        MultiBinary([2, 1]),
        [[[1], [0]], [[0], [1]]],
    ),
    "matrix_asymmetric": (
        Box(0, 1, (2, 3), np.float64),
        [np.zeros((2, 3)), np.eye(2, 3)],
        Box(np.array([[0.1, -3]]), np.array([[0.7, -1]]), dtype=np.float64),
        [[[0.1, -1.5]], [[0.7, -2.5]]],
    ),
    "integer_scalar": (Box(0, 99, (), np.int32), [10, 20], Box(-1, 1, ()), [0.5, -0.5]),
    "tuple_open_bounds": (
        Tuple([Discrete(2), Box(0, 1, (1,))]),
        [(0, [0.0]), (0, [1.0])],
        Box(np.float32([5, -np.inf, -np.inf]), np.float32([np.inf, -5, np.inf])),
        [[5.5, -5.5, 0.5], [6.5, -6.5, -0.5]],
    ),
    "image_beside_vector": (
        Dict(camera=IMAGE_SPACE, joints=Box(0, 1, (2,))),
        [{"camera": image, "joints": [0.0, 1.0]} for image in IMAGES],
        Box(0, 4, (1,), np.int64),
        [[1], [3]],
    ),
    "grey": (*create_image_case(10, 14), *ARMS),
    "tiny": (*create_image_case(3, 3, 1), *ARMS),
    "float_channels_first": (*create_image_case(3, 9, 16, dtype=np.float32, high=1e7), *ARMS),
    "large": (*create_image_case(224, 240, 3), *ARMS),
    "huge_numbers": (*create_scaled_case(1e7), *ARMS, 1e7),
    "minute_numbers": (*create_scaled_case(1e-7), *ARMS, 1e-7),
    "custom_network": (MultiDiscrete([5, 5]), [[1, 2], [1, 4]], *ARMS),
}
SETTINGS = {
    "large": dict(steps=192, rollout_steps=16, minibatches=2, shared_trunk=True),
    "custom_network": dict(network=build_custom_network),
}


@pytest.fixture(scope="module")
def train_case(tmp_path_factory):
    @functools.cache
    def train_and_export(case):
        directory = tmp_path_factory.mktemp(case)
        create_env = functools.partial(sample_envs.Bandit, *CASES[case])
        acktr_tf.train(
            create_env, out=directory / "run", **SMALL | {"steps": 5000} | SETTINGS.get(case, {})
        )
        acktr_tf.export(directory / "run", directory / "export")
        return directory, create_env

    return train_and_export


@pytest.mark.parametrize("case", CASES)
def test_learns_the_optimum(train_case, case):
    directory, create_env = train_case(case)
    env, policy = create_env(), acktr_tf.load(directory / "run")
    for observation, best in zip(env.observations, env.actions, strict=True):
        action = policy.act(observation)
        assert env.action_space.contains(action)
        np.testing.assert_allclose(action, best, atol=0.2)


PLAIN_TENSORFLOW = """
    import pickle, sys
    sys.modules["acktr_tf"] = None
    import numpy as np, tensorflow as tf
    outputs = []
    for path, inputs in pickle.load(sys.stdin.buffer):
        signatures = tf.saved_model.load(path).signatures
        inputs = {name: tf.constant(x) for name, x in inputs.items()}
        names = "serving_default", "sample"
        outputs.append([signatures[name](**inputs)["action"].numpy() for name in names])
    pickle.dump(outputs, sys.stdout.buffer)
"""


def test_exports_give_the_agents_actions_in_plain_tensorflow(train_case):
    requests, expected = [], []
    for case, (space, known, *_) in CASES.items():
        directory, _ = train_case(case)
        space.seed(0)
        observations = [*known, *(space.sample() for _ in range(5))]
        policy = acktr_tf.load(directory / "run")
        arrays = policy.spaces.observations
        inputs = {
            a.name: np.array([a.extract_component(x) for x in observations], a.dtype)
            for a in arrays
        }
        names = {Dict: {"camera", "joints"}, Tuple: {"observation_0", "observation_1"}}
        assert set(inputs) == names.get(type(space), {"observation"})
        requests.append((str(directory / "export"), inputs))
        expected.append([policy.act(x) for x in observations])
    program = [sys.executable, "-c", textwrap.dedent(PLAIN_TENSORFLOW)]
    process = subprocess.run(
        program, input=pickle.dumps(requests), stdout=subprocess.PIPE, check=True
    )
    for case, actions, (modes, samples) in zip(
        CASES, expected, pickle.loads(process.stdout), strict=True
    ):
        np.testing.assert_allclose(modes, actions, atol=1e-5, err_msg=case)
        assert all(CASES[case][2].contains(np.asarray(a)) for a in [*modes, *samples]), case


def test_a_large_images_factors_stay_within_the_stated_limit(train_case):
    arrays = checkpoints.load_latest_checkpoint(train_case("large")[0] / "run").arrays
    assert max(array.size for array in arrays.values()) < 1.5 * 4096**2


def test_evaluate_takes_the_function_again_and_a_dict_run_resumes(train_case):
    directory, create_env = train_case("image_beside_vector")
    with pytest.raises(UsageError, match="Pass it again as env"):
        acktr_tf.evaluate(directory / "run")
    assert (
        acktr_tf.evaluate(directory / "export", env=create_env, greedy=True).returns == [1.0] * 10
    )
    assert acktr_tf.train(create_env, out=directory / "run", steps=5200, **SMALL).updates == 26
    acktr_tf.export(directory / "run", directory / "export")


def test_a_custom_network_trains_every_layer_and_cannot_be_swapped_on_resuming(train_case):
    directory, create_env = train_case("custom_network")
    first, last = (
        checkpoints._read_checkpoint(p).arrays
        for p in sorted(directory.glob("run/checkpoints/step*"))
    )
    trunk = [name for name in last if name.startswith("policy/trunk")]
    assert len(trunk) == 7
    assert not any(np.array_equal(first[name], last[name]) for name in trunk)

    @functools.wraps(build_custom_network)
    def build_edited_network(inputs):
        return keras.Model(inputs, -build_custom_network(inputs)(inputs))

    with pytest.raises(UsageError, match="computes something other"):
        acktr_tf.train(
            create_env, out=directory / "run", steps=9000, network=build_edited_network, **SMALL
        )


def test_batch_normalisation_is_rejected_by_name(tmp_path):
    def build_network(inputs):
        return keras.Sequential([layers.BatchNormalization(name="whiten"), layers.Dense(3)])

    with pytest.raises(UsageError, match="'whiten'"):
        acktr_tf.train("CartPole", steps=1, out=tmp_path, network=build_network, **SMALL)
