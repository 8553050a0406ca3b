"""Stacks the last observations of each instance of a vector environment."""

import numpy as np

from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.base import EnvStep, Observations, VectorEnv


def stack_frames(vector_env: VectorEnv, frame_stack: int) -> VectorEnv:
    return vector_env if frame_stack == 1 else FrameStackVectorEnv(vector_env, frame_stack)


class FrameStackVectorEnv:
    """As Gymnasium's FrameStackObservation: oldest first, padded with an episode's first frame.

    An action mask is not stacked.
    """

    def __init__(self, vector_env: VectorEnv, frame_stack: int) -> None:
        self.num_envs = vector_env.num_envs
        self._vector_env, self._frame_stack = vector_env, frame_stack
        self._stacks: dict[int, np.ndarray] = {}

    @property
    def spaces(self) -> Spaces:
        return self._vector_env.spaces.stack_frames(self._frame_stack)

    def reset(self, seeds: np.ndarray) -> Observations:
        frames = self._vector_env.reset(seeds)
        self._stacks = {
            index: np.repeat(values[:, None], self._frame_stack, axis=1)
            for index, values in enumerate(frames)
            if index != self._vector_env.spaces.mask_index
        }
        return [self._stacks.get(index, values) for index, values in enumerate(frames)]

    def step_async(self, actions: np.ndarray) -> None:
        self._vector_env.step_async(actions)

    def step_wait(self) -> EnvStep:
        step = self._vector_env.step_wait()
        is_done = step.terminated | step.truncated
        for index, stack in self._stacks.items():
            for env_index, final in step.final_observations.items():
                final[index] = np.concatenate([stack[None, env_index, 1:], final[index][None]], 1)
            frames = step.observations[index][:, None]
            self._stacks[index] = step.observations[index] = np.concatenate(
                [stack[:, 1:], frames], axis=1
            )
            self._stacks[index][is_done] = frames[is_done]
        return step

    def close(self) -> None:
        self._vector_env.close()
