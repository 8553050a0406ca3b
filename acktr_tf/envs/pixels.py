"""MuJoCo from pixels: the paper's observation of two 42×42 RGB frames."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from acktr_tf.envs.camera import Camera

FRAME_SIZE = 42


class PixelObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Observes uint8 [42, 42, 6]: the previous frame's RGB, then the current frame's."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.observation_space = gym.spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE, 6), np.uint8)
        self._camera = Camera(env, FRAME_SIZE)
        self._frame = np.zeros((FRAME_SIZE, FRAME_SIZE, 3), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._frame = self._camera.frame()
        return np.concatenate([self._frame, self._frame], axis=-1), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = self.env.step(action)
        previous, self._frame = self._frame, self._camera.frame()
        return np.concatenate([previous, self._frame], axis=-1), reward, terminated, truncated, info

    def close(self) -> None:
        self._camera.close()
        super().close()
