"""Trains sb3-contrib's MaskablePPO on Taxi, or its RecurrentPPO on CartPole without velocities."""

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from experiments.benchmarks.memory_tasks import make_cartpole
from experiments.benchmarks.workers.stop_condition import (
    TOTAL_STEPS,
    StopCondition,
    run_threshold_worker,
)
from experiments.benchmarks.workers.zoo_ppo_threshold import StopConditionCallback

_EVAL_INTERVAL = 5000


class EvaluationCallback(BaseCallback):
    def __init__(self, condition: StopCondition) -> None:
        super().__init__()
        self._condition = condition
        self._envs = VecNormalize(make_vec_env(make_cartpole, 10, seed=2**20), training=False)

    def _on_step(self) -> bool:
        if self.num_timesteps % _EVAL_INTERVAL == 0:
            self._envs.obs_rms = self.training_env.obs_rms
            mean, _ = evaluate_policy(self.model, self._envs, 10)
            self._condition.check_score(self.num_timesteps, float(mean))
        return True


def make_taxi() -> gym.Env:
    return ActionMasker(gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))


def train(condition: StopCondition, algorithm: str, seed: int) -> None:
    torch.set_num_threads(1)
    if algorithm == "MaskablePPO":
        # The Zoo has no setting for it, so these are the defaults.
        model = MaskablePPO("MlpPolicy", make_vec_env(make_taxi, seed=seed), seed=seed)
        model.learn(TOTAL_STEPS, StopConditionCallback(condition))
        return

    def decay(value: float) -> object:
        # Over the Zoo's 100,000 steps.
        return lambda remaining: value * remaining

    # RL Baselines3 Zoo's setting for CartPoleNoVel-v1.
    network = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_vec_env(make_cartpole, 8, seed=seed), gamma=0.98),
        **dict(n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20),
        learning_rate=decay(0.001),
        clip_range=decay(0.2),
        policy_kwargs={**network, "net_arch": {"pi": [64], "vf": [64]}},
        seed=seed,
    )
    model.learn(100_000, EvaluationCallback(condition))
    condition.record_failure()


if __name__ == "__main__":
    run_threshold_worker(train)
