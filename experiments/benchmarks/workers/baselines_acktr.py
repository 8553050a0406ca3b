"""Times the ACKTR of OpenAI baselines 0.1.5 on Breakout, with the paper's network."""

import itertools
from typing import Any, Tuple

import gym
import tensorflow as tf
from baselines.a2c.a2c import Runner
from baselines.a2c.utils import conv_to_fc, fc, ortho_init, sample
from baselines.acktr.acktr_disc import Model
from baselines.common.atari_wrappers import make_atari, wrap_deepmind
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_frame_stack import VecFrameStack

from experiments.benchmarks.workers.timer import UNREACHABLE_STEPS, UpdateTimer, run_worker


def apply_conv(x: tf.Tensor, name: str, filters: int, size: int, stride: int) -> tf.Tensor:
    """Unlike baselines' `conv`, keeps the bias 1-D, since its K-FAC does not support a reshape."""
    shape = (size, size, x.shape[-1].value, filters)
    kernel = tf.get_variable(name + "/w", shape, initializer=ortho_init(2**0.5))
    bias = tf.get_variable(name + "/b", [filters], initializer=tf.zeros_initializer())
    return tf.nn.relu(tf.nn.conv2d(x, kernel, [1, stride, stride, 1], "VALID") + bias)


class PaperPolicy:
    """The paper's network, under the attribute names that `Model` and `Runner` read."""

    initial_state = None

    def __init__(
        self, session: Any, frames: Any, actions: Any, batch: int, _steps: int, reuse: bool
    ) -> None:
        self.X = tf.placeholder(tf.uint8, (batch, *frames.shape))
        with tf.variable_scope("model", reuse=reuse):
            x = tf.cast(self.X, tf.float32) / 255.0
            x = apply_conv(x, "c1", filters=32, size=8, stride=4)
            x = apply_conv(x, "c2", filters=64, size=4, stride=2)
            x = apply_conv(x, "c3", filters=32, size=3, stride=1)
            x = tf.nn.relu(fc(conv_to_fc(x), "fc", 512, init_scale=2**0.5))
            self.pi = fc(x, "pi", actions.n, init_scale=0.01)
            self.vf = fc(x, "v", 1)[:, 0]
        self._session = session
        self._action = sample(self.pi)

    def step(self, frames: Any, *_: Any) -> Tuple[Any, Any, None, None]:
        actions, values = self._session.run([self._action, self.vf], {self.X: frames})
        return actions, values, None, None

    def value(self, frames: Any, *_: Any) -> Any:
        return self._session.run(self.vf, {self.X: frames})


def make_breakout(seed: int) -> gym.Env:
    env = make_atari("BreakoutNoFrameskip-v4")
    env.seed(seed)
    return wrap_deepmind(env)


def train(timer: UpdateTimer, num_envs: int, rollout_steps: int, threads: int) -> None:
    """The loop of `acktr_disc.learn`, which takes no callback."""
    env_factories = [lambda seed=seed: make_breakout(seed) for seed in range(num_envs)]
    envs = VecFrameStack(SubprocVecEnv(env_factories), 4)
    spaces = (envs.observation_space, envs.action_space)
    model = Model(PaperPolicy, *spaces, num_envs, UNREACHABLE_STEPS, threads, rollout_steps)
    runner = Runner(envs, model, nsteps=rollout_steps)
    coordinator = tf.train.Coordinator()
    model.q_runner.create_threads(model.sess, coordinator, daemon=True, start=True)
    for update in itertools.count(1):
        model.train(*runner.run())
        coordinator.raise_requested_exception()
        # vFv stays 0 until the cold SGD steps are over and a gradient has been preconditioned.
        if model.sess.run(model.optim.vFv) > 0:
            timer.record_update(update * num_envs * rollout_steps)
        elif update > 100:
            raise RuntimeError("K-FAC is not running after 100 updates.")


if __name__ == "__main__":
    run_worker(train)
