"""Times Stable-Baselines3, sb3-contrib and SBX, which share one interface."""

import importlib
from typing import Any, Dict

import ale_py
import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from torch import nn

from experiments.benchmarks.workers.timer import UNREACHABLE_STEPS, UpdateTimer, run_worker


class PaperTrunk(BaseFeaturesExtractor):
    """The network of the other Atari cases. Stable-Baselines3's own is larger."""

    def __init__(self, frames: gymnasium.Space) -> None:
        super().__init__(frames, features_dim=512)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU()),
            *(nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 32, 3, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(7 * 7 * 32, 512), nn.ReLU()),
        )

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        # oneDNN's convolutions are faster in this layout.
        return self.layers(frames.contiguous(memory_format=torch.channels_last))


class TimerCallback(BaseCallback):
    def __init__(self, timer: UpdateTimer) -> None:
        super().__init__()
        self._timer = timer

    def _on_rollout_start(self) -> None:
        self._timer.record_update(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def build_task_arguments(env: str, num_envs: int, processes: bool, trimmed: bool) -> Dict[str, Any]:
    vector: Dict[str, Any] = {"n_envs": num_envs, "seed": 0}
    if processes:
        # Forked workers share the parent's memory; the default imports PyTorch in each of them.
        vector.update(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    if env == "Hopper":
        return {"policy": "MlpPolicy", "env": VecNormalize(make_vec_env("Hopper-v5", **vector))}
    gymnasium.register_envs(ale_py)
    return {
        "policy": "CnnPolicy",
        "env": VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", **vector), 4),
        "policy_kwargs": {"features_extractor_class": PaperTrunk} if trimmed else {},
    }


def train(
    timer: UpdateTimer,
    algorithm: str,
    env: str,
    num_envs: int,
    rollout_steps: int,
    processes: bool,
    threads: int,
    trimmed: bool = False,
) -> None:
    torch.set_num_threads(threads)
    package, name = algorithm.split(".")
    arguments = build_task_arguments(env, num_envs, processes, trimmed)
    model = getattr(importlib.import_module(package), name)(n_steps=rollout_steps, **arguments)
    model.learn(UNREACHABLE_STEPS, TimerCallback(timer))


if __name__ == "__main__":
    run_worker(train)
