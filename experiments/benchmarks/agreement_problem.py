"""A small actor-critic problem as plain arrays, and our preconditioned gradient for it.

`workers/baselines_kfac.py` builds the same network and losses in TensorFlow 1.
"""

from acktr_tf.backend import tf  # isort: skip

import keras
import numpy as np

from acktr_tf import kfac

Arrays = dict[str, np.ndarray]

BATCH, ACTIONS = 48, 4
# Not square, and with an even side under "same" padding, which then pads unevenly.
IMAGE = (13, 11, 3)


def build_network() -> keras.Model:
    images = keras.Input(IMAGE)
    x = keras.layers.Conv2D(6, 3, 2, "valid", activation="relu", name="conv_valid")(images)
    x = keras.layers.Conv2D(5, 3, 2, "same", activation="relu", name="conv_same")(x)
    x = keras.layers.Dense(16, "tanh", name="dense")(keras.layers.Flatten()(x))
    logits = keras.layers.Dense(ACTIONS, name="policy")(x)
    return keras.Model(images, [logits, keras.layers.Dense(1, name="value")(x)[:, 0]])


def make_problem(seed: int, damping: float) -> Arrays:
    """Returns weights under `layer/variable`, a batch, and outputs sampled from the network."""
    rng, network = np.random.default_rng(seed), build_network()
    for variable in network.weights:
        variable.assign(rng.normal(0, 0.2, variable.shape))
    images = rng.random((BATCH, *IMAGE), np.float32)
    logits, values = (output.numpy() for output in network(images))
    return {
        **{variable.path: variable.numpy() for variable in network.weights},
        "damping": np.array(damping),
        "images": images,
        "actions": rng.integers(ACTIONS, size=BATCH),
        "advantages": rng.standard_normal(BATCH, np.float32),
        "returns": rng.standard_normal(BATCH, np.float32),
        "sampled_actions": np.argmax(logits + rng.gumbel(size=logits.shape), axis=1),
        "sampled_values": values + rng.standard_normal(BATCH, np.float32),
    }


def compute_preconditioned_gradient(problem: Arrays, damping_form: str) -> Arrays:
    """Returns each variable's preconditioned gradient for `problem`, with `damping_form`."""
    network = build_network()
    variables = network.trainable_variables
    for variable in variables:
        variable.assign(problem[variable.path])

    def compute_log_likelihood(
        actions: str, targets: str, weight: np.ndarray | float = 1.0
    ) -> tf.Tensor:
        logits, values = network(problem["images"])
        policy = tf.gather(tf.nn.log_softmax(logits), problem[actions], batch_dims=1)
        return weight * policy - 0.5 * tf.square(values - problem[targets])

    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(compute_log_likelihood("actions", "returns", problem["advantages"]))
    # baselines takes the patches of every example.
    optimizer = kfac.KFAC(
        damping=float(problem["damping"]), damping_form=damping_form, patch_examples=BATCH
    )
    optimizer.attach(network)
    optimizer.build(variables)
    curvature = optimizer.curvature
    curvature.update_factors(
        lambda _seed: compute_log_likelihood("sampled_actions", "sampled_values")
    )
    curvature.install_inverses(
        curvature.invert_snapshot(*(part.numpy() for part in curvature.take_snapshot()))
    )
    directions = curvature.precondition(tape.gradient(loss, variables), variables)
    return {v.path: direction.numpy() for v, direction in zip(variables, directions, strict=True)}
