"""ACKTR: actor-critic with K-FAC natural gradients and a trust region (Wu et al. 2017)."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acktr_tf.training.callbacks import Callback as Callback
    from acktr_tf.training.trainer import Trainer as Trainer

__version__ = "0.2.0"

# Imported on first use, so that `--help`, `compare` and environment workers skip TensorFlow.
_HOMES = {
    "train": "acktr_tf.training.api",
    "Trainer": "acktr_tf.training.trainer",
    "Callback": "acktr_tf.training.callbacks",
    "evaluate": "acktr_tf.inference.evaluation",
    "export": "acktr_tf.inference.export",
    "load": "acktr_tf.inference.loading",
    "compare": "acktr_tf.results.comparison",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
