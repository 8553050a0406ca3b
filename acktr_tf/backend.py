"""Imports TensorFlow quietly and with its fast CPU kernels. Import this before TensorFlow."""

import contextlib
import os
import sys
from collections.abc import Iterator

# These count only before the first import. oneDNN, which some processors leave off by default,
# halves the time of a convolution's gradient.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")


@contextlib.contextmanager
def discard_native_stderr() -> Iterator[None]:
    """TensorFlow's C++ libraries write to standard error, whatever the log level."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:  # noqa: PTH123
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


with discard_native_stderr():
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd

__all__ = ["discard_native_stderr", "limit_threads", "tf", "tfd"]


def limit_threads(cores: int, shards: int = 1) -> None:
    """Shares `cores` among `shards` operations at a time, unless TensorFlow has run already."""
    with contextlib.suppress(RuntimeError):
        # All operations share this one pool. With a size of 1, each runs on its own thread instead.
        tf.config.threading.set_intra_op_parallelism_threads(cores if shards < cores else 1)
        tf.config.threading.set_inter_op_parallelism_threads(cores)
