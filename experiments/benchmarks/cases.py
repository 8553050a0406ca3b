"""The cases of the speed benchmark: an implementation, a task and settings."""

import dataclasses
from typing import Any

from acktr_tf import presets
from acktr_tf.envs.vector.sharding import count_available_cores
from experiments.benchmarks.installs import (
    BASELINES,
    STABLE_BASELINES,
    STABLE_BASELINES3,
    PeerEnvironment,
)

Options = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class BenchmarkCase:
    """A worker module and its options. Without `peer_environment` it runs in this interpreter."""

    task: str
    name: str
    worker: str
    options: Options
    peer_environment: PeerEnvironment | None = None
    alternatives: tuple[Options, ...] = ()
    """Changes to `options` that may be faster on another machine."""

    def list_variants(self) -> list[BenchmarkCase]:
        return [
            dataclasses.replace(
                self,
                name=" ".join([self.name, *(f"{key}={value}" for key, value in change.items())]),
                options=self.options | change,
            )
            for change in self.alternatives
        ]


REFERENCE = "acktr_tf"
"""The case that the others are compared with: ACKTR with the `paper` preset."""


def list_cases() -> list[BenchmarkCase]:
    pixels = {"env": "HalfCheetah", "pixels": True}
    return [
        *_list_breakout_cases(),
        *_list_hopper_cases(),
        *_list_common_cases("Ant", {"env": "Ant"}),
        *_list_common_cases("Humanoid", {"env": "Humanoid"}),
        *_list_common_cases("CartPole", {"env": "CartPole"}),
        *_list_common_cases("Pixels", pixels),
    ]


def _list_common_cases(task: str, options: Options) -> list[BenchmarkCase]:
    return [
        BenchmarkCase(task, REFERENCE, "acktr_tf_speed", options | {"preset": "paper"}),
        BenchmarkCase(task, "acktr_tf-tuned", "acktr_tf_speed", options),
        BenchmarkCase(task, "bare", "env_only", options),
    ]


def _list_breakout_cases() -> list[BenchmarkCase]:
    cores, batch = count_available_cores(), _get_paper_batch("atari")
    paper_options = {"env": "Breakout", "preset": "paper"}
    a2c = {"env": "Breakout", "algorithm": "stable_baselines3.A2C", "processes": True}
    return [
        BenchmarkCase("Breakout", REFERENCE, "acktr_tf_speed", paper_options),
        BenchmarkCase("Breakout", "acktr_tf-tuned", "acktr_tf_speed", {"env": "Breakout"}),
        BenchmarkCase(
            "Breakout", "acktr_tf-160", "acktr_tf_speed", paper_options | {"num_envs": 8}
        ),
        BenchmarkCase(
            "Breakout", "acktr_tf-2560", "acktr_tf_speed", paper_options | {"num_envs": 128}
        ),
        BenchmarkCase(
            "Breakout",
            "acktr_tf-a2c",
            "acktr_tf_speed",
            paper_options | batch | {"algo": "a2c", "network": "nature32"},
        ),
        BenchmarkCase(
            "Breakout",
            "baselines-acktr",
            "baselines_acktr",
            batch | {"threads": cores},
            BASELINES,
            ({"threads": 2 * cores}, {"threads": 32}),
        ),
        BenchmarkCase(
            "Breakout",
            "sb3-a2c",
            "stable_baselines3_family",
            batch | a2c | {"threads": cores},
            STABLE_BASELINES3,
            ({"threads": 1}, {"processes": False}),
        ),
        BenchmarkCase(
            "Breakout",
            "sb3-a2c-trimmed",
            "stable_baselines3_family",
            batch | a2c | {"threads": cores, "trimmed": True},
            STABLE_BASELINES3,
        ),
    ]


def _list_hopper_cases() -> list[BenchmarkCase]:
    # A Hopper step is faster than pipe latency, and 64 units are too few for multithreading.
    options = _get_paper_batch("state") | {"processes": False, "threads": 1}
    changes: tuple[Options, ...] = ({"threads": count_available_cores()}, {"processes": True})
    shapes: dict[str, Options] = {
        "sb2-acktr": {"num_envs": 10, "rollout_steps": 250},
        "sb2-acktr-wide": {},
    }
    algorithms = {
        "sb3-ppo": "stable_baselines3.PPO",
        "sb3-trpo": "sb3_contrib.TRPO",
        "sbx-ppo": "sbx.PPO",
    }
    return [
        *_list_common_cases("Hopper", {"env": "Hopper"}),
        BenchmarkCase(
            "Hopper", "acktr_tf-trpo", "acktr_tf_speed", {"env": "Hopper", "algo": "trpo"}
        ),
        *(
            BenchmarkCase(
                "Hopper", name, "stable_baselines_acktr", options | shape, STABLE_BASELINES, changes
            )
            for name, shape in shapes.items()
        ),
        *(
            BenchmarkCase(
                "Hopper",
                name,
                "stable_baselines3_family",
                options | {"env": "Hopper", "algorithm": algorithm},
                STABLE_BASELINES3,
                changes,
            )
            for name, algorithm in algorithms.items()
        ),
    ]


def _get_paper_batch(env_type: str) -> Options:
    """Returns the `paper` batch shape, so that peers make as many policy calls per step."""
    config = presets.resolve_config(
        env_type, dict(algo="acktr", preset="paper", seed=0, steps=1)
    ).batch
    return {"num_envs": config.num_envs, "rollout_steps": config.rollout_steps}
