"""A2C: the same objective as ACKTR, with a first-order optimizer."""

import functools

import keras

from acktr_tf.agents.base import Agent
from acktr_tf.agents.learner import GradientLearner, Metrics, Schedule
from acktr_tf.agents.losses import Objective
from acktr_tf.backend import tf
from acktr_tf.config import AdamConfig, RmspropConfig
from acktr_tf.data.minibatches import Batch
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.kfac.guards import run_if_finite


class A2C(Agent):
    def update(self, trajectory: Trajectory, total_steps: int) -> Metrics:
        batch, metrics = self.compute_training_batch(trajectory, total_steps)
        self.actor_learner.apply_gradients(batch)
        metrics |= self.apply_kl_control(batch)
        self.defer(functools.partial(self.update_critic, batch))
        return metrics


class FirstOrderLearner(GradientLearner):
    """RMSprop or Adam, with the gradient's norm clipped."""

    config: AdamConfig

    def __init__(self, objective: Objective, config: AdamConfig) -> None:
        if isinstance(config, RmspropConfig):
            epsilon = config.rmsprop_epsilon
            optimizer = keras.optimizers.RMSprop(config.learning_rate, 0.99, epsilon=epsilon)
        else:
            optimizer = keras.optimizers.Adam(config.learning_rate)
        super().__init__(objective, config, optimizer)
        self.skipped_steps = keras.Variable(0, dtype="int64")
        # A2C was published with TensorFlow 1's RMSprop, whose accumulators start at 1. From Keras'
        # 0, the first step is about 300 times too large.
        for variable in optimizer.variables:
            if isinstance(config, RmspropConfig) and id(variable) in self._slots:
                variable.assign(tf.ones_like(variable))

    def apply_minibatch(self, minibatch: Batch, schedule: Schedule) -> None:
        gradients = self.objective.compute_gradients(minibatch, schedule.step_fraction)
        gradients = self.reducer.average_gradients(gradients)
        norm = tf.linalg.global_norm(gradients)
        if self.config.max_grad_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self.config.max_grad_norm, norm)
        is_finite = run_if_finite(norm, lambda: self.optimizer.apply(gradients))
        self.skipped_steps.assign_add(tf.cast(~is_finite, tf.int64))
