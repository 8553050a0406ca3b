"""K-FAC for Keras 3 (Martens and Grosse 2015). Independent of reinforcement learning."""

from acktr_tf import backend  # noqa: F401
from acktr_tf.kfac.adapters import LayerAdapter, LayerCall
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.damping import InversionError
from acktr_tf.kfac.distribute import Reducer
from acktr_tf.kfac.inverter import Inverter
from acktr_tf.kfac.layers import Bias
from acktr_tf.kfac.model import TrackedModel, track
from acktr_tf.kfac.optimizer import KFAC
from acktr_tf.kfac.registry import register_adapter

__all__ = [
    "KFAC",
    "Bias",
    "InversionError",
    "Inverter",
    "KfacConfig",
    "LayerAdapter",
    "LayerCall",
    "Reducer",
    "TrackedModel",
    "register_adapter",
    "track",
]
