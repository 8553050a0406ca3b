"""Preconditions one gradient with the KfacOptimizer of baselines 0.1.5.

Reads the problem of `agreement_problem` from one .npz and writes the directions to another.
"""

import sys
from typing import Any, Dict, Tuple

import numpy as np
import tensorflow as tf
from baselines.acktr.kfac import KfacOptimizer

Arrays = Dict[str, np.ndarray]


def build_network(problem: Arrays, weights: Dict[str, tf.Variable]) -> Tuple[tf.Tensor, tf.Tensor]:
    # Only `bias_add` makes baselines fold a bias into its kernel's block, as acktr_tf always does.
    def apply_conv(x: tf.Tensor, name: str, stride: int, padding: str) -> tf.Tensor:
        x = tf.nn.conv2d(x, weights[name + "/kernel"], [1, stride, stride, 1], padding)
        return tf.nn.relu(tf.nn.bias_add(x, weights[name + "/bias"]))

    def apply_dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(x, weights[name + "/kernel"]), weights[name + "/bias"])

    x = apply_conv(tf.constant(problem["images"]), "conv_valid", 2, "VALID")
    x = apply_conv(x, "conv_same", 2, "SAME")
    x = tf.tanh(apply_dense(tf.reshape(x, [len(problem["images"]), -1]), "dense"))
    return apply_dense(x, "policy"), apply_dense(x, "value")[:, 0]


def compute_preconditioned_gradient(problem: Arrays) -> Dict[str, Any]:
    weights = {name: tf.Variable(array) for name, array in problem.items() if "/" in name}
    variables = list(weights.values())
    logits, values = build_network(problem, weights)

    def compute_negative_log_likelihood(
        actions: str, targets: str, weight: np.ndarray
    ) -> tf.Tensor:
        policy = tf.nn.sparse_softmax_cross_entropy_with_logits(
            labels=problem[actions], logits=logits
        )
        # baselines expects a mean over the batch, and multiplies the batch size back in.
        return tf.reduce_mean(weight * policy + 0.5 * tf.square(values - problem[targets]))

    loss = compute_negative_log_likelihood("actions", "returns", problem["advantages"])
    sampled = compute_negative_log_likelihood(
        "sampled_actions", "sampled_values", np.ones((), np.float32)
    )
    # With cold_iter=1 the first batch is the whole average; with no KL limit nothing is rescaled.
    optimizer = KfacOptimizer(cold_iter=1, clip_kl=np.inf, epsilon=float(problem["damping"]))
    statistics = optimizer.compute_and_apply_stats(sampled, var_list=variables)
    optimizer.getStatsEigen()
    decomposition = optimizer.applyStatsEigen(optimizer.computeStatsEigen())
    directions = optimizer.getKfacPrecondUpdates(tf.gradients(loss, variables), variables)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(statistics)
        session.run(decomposition)
        return dict(zip(weights, session.run(directions)))


if __name__ == "__main__":
    np.savez(sys.argv[2], **compute_preconditioned_gradient(dict(np.load(sys.argv[1]))))
