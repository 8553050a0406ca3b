"""Trains PPO (Stable-Baselines3 or SBX, with RL Baselines3 Zoo 2.9.2) until a return threshold."""

import importlib
import statistics
from typing import Any, Dict

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from experiments.benchmarks.workers.stop_condition import (
    TOTAL_STEPS,
    StopCondition,
    run_threshold_worker,
)

_NAMES = "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm"
_VALUES = {
    "HalfCheetah-v4": (64, 0.98, 2.0633e-5, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "Hopper-v4": (32, 0.999, 9.80828e-5, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d-v4": (32, 0.99, 5.05041e-5, 0.000585045, 0.1, 20, 0.95, 1.0, 0.871923),
}


class StopConditionCallback(BaseCallback):
    def __init__(self, condition: StopCondition) -> None:
        super().__init__()
        self._condition = condition

    def _on_rollout_end(self) -> None:
        returns = [float(episode["r"]) for episode in self.model.ep_info_buffer]
        score = statistics.fmean(returns) if returns else None
        self._condition.check_progress(self.model.num_timesteps, len(returns), score)

    def _on_step(self) -> bool:
        return True


def build_policy_kwargs(package: str, env: str) -> Dict[str, Any]:
    if env == "Walker2d-v4":
        return {}
    relu = importlib.import_module("flax.linen").relu if package == "sbx" else torch.nn.ReLU
    layers = {"pi": [256, 256], "vf": [256, 256]}
    return {"log_std_init": -2, "ortho_init": False, "activation_fn": relu, "net_arch": layers}


def train(condition: StopCondition, package: str, env: str, seed: int) -> None:
    torch.set_num_threads(1)
    settings = dict(zip([*_NAMES.split(), "vf_coef"], _VALUES[env]))
    envs = VecNormalize(make_vec_env(env, seed=seed), gamma=settings["gamma"])
    model = importlib.import_module(package).PPO(
        "MlpPolicy",
        envs,
        n_steps=512,
        seed=seed,
        policy_kwargs=build_policy_kwargs(package, env),
        **settings,
    )
    model.learn(TOTAL_STEPS, StopConditionCallback(condition))


if __name__ == "__main__":
    run_threshold_worker(train)
