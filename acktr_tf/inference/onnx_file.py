"""Writes, reads and runs ONNX files."""

import tempfile
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from acktr_tf.backend import discard_native_stderr, tf
from acktr_tf.errors import UsageError
from acktr_tf.extras import import_extra
from acktr_tf.inference.endpoints import Endpoint

METADATA_KEY = "acktr"
_OPSET = 18


def matches_header(header: bytes) -> bool:
    # ONNX has no magic number, but its first field is always `ir_version`.
    return header.startswith(b"\x08")


def convert_endpoint(endpoint: Endpoint, metadata: str) -> bytes:
    """Returns a model that ONNX Runtime can load."""
    input_names = [spec.name for spec in endpoint.signature]

    @tf.function(autograph=False)
    def compute_outputs(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = endpoint.function(*inputs)
        return {_rename_output(name, input_names): x for name, x in outputs.items()}

    converter = import_extra("tf2onnx.convert", "onnx")
    with discard_native_stderr():
        model, _ = converter.from_function(
            compute_outputs,
            endpoint.signature,
            _OPSET,
            custom_op_handlers={"Erfc": (_convert_erfc, [])},
        )
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.metadata_props.add(key=METADATA_KEY, value=metadata)
    content = model.SerializeToString()
    # tf2onnx only logs an operation that it cannot convert, and leaves it in the graph.
    _create_session(content)
    return content


def read_metadata(content: bytes) -> bytes:
    model = import_extra("onnx", "onnx").load_from_string(content)
    return {entry.key: entry.value for entry in model.metadata_props}[METADATA_KEY].encode()


def create_runner(content: bytes, output_names: list[str]) -> Callable[..., list[np.ndarray]]:
    """Returns a function from named inputs to the outputs, which runs in ONNX Runtime."""
    session = _create_session(content)
    return lambda **inputs: session.run([_rename_output(x, inputs) for x in output_names], inputs)


def _convert_erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """Writes erfc(x), which GELU uses and tf2onnx lacks, as 1 − erf(x)."""
    one = graph.make_const(f"{name}_one", np.array(1, np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _rename_output(name: str, input_names: Collection[str]) -> str:
    """In ONNX, an output cannot have the name of an input."""
    return _rename_output(f"next_{name}", input_names) if name in input_names else name


def _create_session(content: bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    with tempfile.TemporaryDirectory() as empty_directory:
        # Otherwise a tensor of the model could name a file in the working directory as its data.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", empty_directory
        )
        try:
            return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise UsageError(f"ONNX Runtime cannot run this policy: {error}") from None
