"""Runs whose data and Fisher samples depend on the environments' seeds alone.

Any number of learners must then take the same steps. Each learner process imports this module
for the network.
"""

import os
import sys
from pathlib import Path

import numpy as np

from acktr_tf.agents.action_sampler import ActionSampler
from acktr_tf.agents.losses import Objective
from acktr_tf.backend import tf
from acktr_tf.training.trainer import Trainer

# Two learners get 2 and 1 of the environments. The KL limit halves updates.
SETTINGS = dict(
    env="CartPole",
    network="training.same_data:build_network",
    num_envs=3,
    rollout_steps=20,
    minibatches=1,
    epochs=2,
    critic_minibatches=1,
    critic_epochs=1,
    statistics_fraction=1,
    kl_limit=0.002,
    cores=1,
    progress=False,
)
BATCH_SIZE = 60
_sample_actions, _close = ActionSampler.__call__, Trainer.close


def sample_actions(self, index, observations):
    actions = (np.abs(observations[0][:, 0]) * 1e6).astype(np.int64) % 2
    step = _sample_actions(self, index, observations)
    return step._replace(actions=actions, raw_actions=actions[:, None].astype(np.int32))


def sample_log_likelihood(self, batch, seed):
    distribution, values = self._compute_outputs(batch)
    if self.trains_actor:
        return distribution.log_prob(batch.raw_actions)
    return values * tf.cast(2 * tf.reshape(batch.raw_actions, [-1]) - 1, tf.float32)


def save_and_close(self):
    arrays = {name: x.numpy() for name, x in self.agent.get_named_variables().items()}
    np.savez(Path(os.environ["VARIABLES_DIRECTORY"], f"{self.request.learner_index}.npz"), **arrays)
    _close(self)


PATCHES = [
    (ActionSampler, "__call__", sample_actions),
    (Objective, "sample_log_likelihood", sample_log_likelihood),
    (Trainer, "close", save_and_close),
]
# pytest's own process applies and removes them through monkeypatch.
if "pytest" not in sys.modules:
    for patch in PATCHES:
        setattr(*patch)


def build_network(inputs):
    import keras

    return keras.Sequential([keras.layers.Dense(5, "tanh")])
