"""The memory that a parent shares with its workers. It has no name, so it cannot outlive them."""

import itertools
import math
import mmap
import os
import tempfile
from typing import IO, NamedTuple

import numpy as np

from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.base import EnvStep


class StepBuffers(NamedTuple):
    """Arrays with the instances on their first axis."""

    seeds: np.ndarray
    actions: np.ndarray
    step: EnvStep

    def select_rows(self, indices: slice) -> StepBuffers:
        observations = [values[indices] for values in self.step.observations]
        rewards, terminated, truncated = (values[indices] for values in self.step[1:4])
        step = EnvStep(observations, rewards, terminated, truncated, {}, [])
        return StepBuffers(self.seeds[indices], self.actions[indices], step)


def create_anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("acktr_tf"), "r+b")
    return tempfile.TemporaryFile()


def map_buffers(descriptor: int, spaces: Spaces, num_envs: int) -> StepBuffers:
    """Sizes the file `descriptor` and maps it. The mapping lasts as long as the arrays."""
    rows = [([], "int64"), (spaces.action.shape, spaces.action.dtype), ([], "float64")]
    rows += [([], "bool")] * 2 + [(spec.shape, spec.dtype) for spec in spaces.observations]
    sizes = [num_envs * math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in rows]
    *offsets, total = itertools.accumulate((-(-size // 64) * 64 for size in sizes), initial=0)
    os.ftruncate(descriptor, total)
    memory = mmap.mmap(descriptor, total)
    seeds, actions, rewards, terminated, truncated, *observations = (
        np.ndarray((num_envs, *shape), dtype, memory, offset)
        for (shape, dtype), offset in zip(rows, offsets, strict=True)
    )
    return StepBuffers(
        seeds, actions, EnvStep(observations, rewards, terminated, truncated, {}, [])
    )
