"""Chooses the device on which a run acts and learns."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from acktr_tf.backend import tf
from acktr_tf.config import NETWORKS
from acktr_tf.errors import UsageError
from acktr_tf.training.request import TrainingRequest

_DRIVER_DIRECTORY = Path("/dev")
_INSTALL_HINT = "pip install '.[gpu]' adds the CUDA libraries"
_MAX_SMALL_INPUT_SIZE, _MAX_SMALL_RECURRENT_SIZE = 4096, 256


class Device(NamedTuple):
    """`name` is for `tf.device`, and `description` for the run's first line."""

    name: str
    description: str


def select_device(request: TrainingRequest) -> Device:
    """Returns the device that `request.device` selects. Learners take the GPUs in turn."""
    cpu = Device("/CPU:0", "CPU")
    if request.device == "cpu":
        return cpu
    if gpus := tf.config.get_visible_devices("GPU"):
        if request.device == "auto" and _is_small_mlp(request):
            return cpu._replace(description="CPU (a small MLP; device=gpu selects the GPU)")
        index = request.learner_index % len(gpus)
        return Device(f"/GPU:{index}", f"GPU {index}")
    has_card = any(_DRIVER_DIRECTORY.glob("nvidia[0-9]*"))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        has_card, cause = False, f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU"
    elif has_card:
        cause = f"TensorFlow cannot use this machine's GPU: {_INSTALL_HINT}"
    else:
        cause = f"there is no GPU with an NVIDIA driver. With one, {_INSTALL_HINT}"
    if request.device == "gpu":
        raise UsageError(f"device is 'gpu', but {cause}.")
    return cpu._replace(description=f"CPU ({cause})") if has_card else cpu


def _is_small_mlp(request: TrainingRequest) -> bool:
    """Each environment step would spend longer on transfers than such a network on the CPU."""
    config, spaces = request.config, request.spaces
    return (
        config.network.network in NETWORKS
        and not spaces.has_image
        and sum(math.prod(spec.shape) for spec in spaces.observations) <= _MAX_SMALL_INPUT_SIZE
        and config.settings.get("recurrent_size", 0) <= _MAX_SMALL_RECURRENT_SIZE
    )
