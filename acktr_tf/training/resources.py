"""Rejects a run that cannot fit in memory, before it allocates."""

import math

import numpy as np
import proclimits
import psutil

from acktr_tf.config import Config
from acktr_tf.envs.spaces import Spaces
from acktr_tf.errors import UsageError


def get_available_bytes() -> int:
    """Returns the least memory that is left on the machine and in each enclosing cgroup."""
    available, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return min(available, budget.available) if budget else available


def require_memory(size: float, available: int, subject: str, remedy: str) -> None:
    if size > available:
        raise UsageError(
            f"{subject} would need {size / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} GB is "
            f"free. {remedy}"
        )


def estimate_rollout_bytes(config: Config, spaces: Spaces) -> int:
    """The buffers, TensorFlow's copy of them, and one more for the critic or the normalisers."""
    observation = sum(math.prod(a.shape) * np.dtype(a.dtype).itemsize for a in spaces.observations)
    other = 100 + 8 * config.settings.get("epochs", 1) + 24 * len(spaces.action.low)
    return (config.batch.size + config.batch.num_envs) * (4 * observation + other)


def check_rollout_memory(config: Config, spaces: Spaces) -> None:
    require_memory(
        estimate_rollout_bytes(config, spaces),
        get_available_bytes(),
        f"A batch of {config.batch.size:,} steps",
        "Lower num_envs or rollout_steps.",
    )
