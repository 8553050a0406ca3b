"""Loads SavedModels, rejecting graphs that could run Python or access files or the network."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from acktr_tf import compat
from acktr_tf.errors import UsageError

_SAFE_STATEFUL_OPS = re.compile(
    r"(Read|Assign|AssignAdd|AssignSub)VariableOp|VarHandleOp|VariableShape|DisableCopyOnRead"
    r"|Resource(Gather|Scatter)\w*|StatefulPartitionedCall|If|Case|While|Assert|PrintV2"
    r"|CheckNumerics\w*|Random(Uniform|UniformInt|StandardNormal|Shuffle)|TruncatedNormal"
    r"|Multinomial|CudnnRNN\w*|(Mutable)?HashTableV2|LookupTable\w+"
)
_UNSAFE_STATELESS_OPS = re.compile(
    r"PyFunc|File|Dataset|Debug|Proto|Reader|Remapping|ImmutableConst|Abort|CallModule|^Copy|^_"
)
# TensorFlow adds these to every SavedModel, for TensorFlow 1 loaders.
_CHECKPOINT_OPS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints", "ShardedFilename"}


def load_saved_model(path: Path) -> Any:
    try:
        check_operations(path)
        return tf.saved_model.load(path)
    except UsageError:
        raise
    except (OSError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as e:
        raise UsageError(f"The SavedModel in {path} is missing or corrupt: {e}") from None


def check_operations(path: Path) -> None:
    """Raises UsageError if loading or calling the SavedModel could have external effects."""
    (meta_graph,) = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    # With an object graph, the loader runs only library functions, never the top-level graph.
    if not meta_graph.HasField("object_graph_def"):
        raise UsageError(f"{path} holds a TensorFlow 1 graph, which acktr_tf does not load.")
    functions = meta_graph.graph_def.library.function
    function_names = {function.signature.name for function in functions}
    nodes = [node for function in functions for node in function.node_def]
    references = b"".join(x.SerializeToString() for x in [meta_graph.object_graph_def, *nodes])
    for function in functions:
        unsafe = {node.op for node in function.node_def if not _is_safe(node, function_names)}
        if function.signature.name.encode() not in references:
            unsafe -= _CHECKPOINT_OPS
        if unsafe:
            raise UsageError(
                f"The graph in {path} has operations that can run Python or access files: "
                f"{', '.join(sorted(unsafe))}. A network may use only tensor computations."
            )


@contextlib.contextmanager
def convert_io_errors() -> Iterator[None]:
    """Raises TensorFlow's file errors, such as a full disk, as OSError."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def _is_safe(node: Any, function_names: set[str]) -> bool:
    definition = compat.get_op_definition(node.op)
    if definition is None:
        return node.op in function_names
    if "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:"):
        return False
    if definition.is_stateful:
        return bool(_SAFE_STATEFUL_OPS.fullmatch(node.op))
    return not _UNSAFE_STATELESS_OPS.search(node.op)
