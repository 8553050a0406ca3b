"""Every use of a library's private API, with the version that it is known to work with.

requirements.txt and setup.py pin those versions: check this module before raising a pin. Libraries
are imported inside the functions, since environment workers import this module without TensorFlow.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import gymnasium as gym
    import keras
    import tensorflow as tf


def get_compiled_state(model: keras.Model) -> dict[str, Any]:
    """Returns the attributes that `compile` has set and that a model's steps read. Keras 3.16."""
    names = ("compiled", "optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker")
    return {name: value for name in names if (value := vars(model).get(name)) is not None}


def override_update_step[T](optimizer_class: type[T]) -> type[T]:
    """Makes Keras call the class's `update_variables(gradients, variables, learning_rate)`.

    The public `update_step` sees one variable at a time. This hook sees all of them, after Keras
    has unscaled, accumulated and clipped the gradients. Keras 3.16.

    It also restores the backend-independent weight decay and accumulation. TensorFlow's versions
    call `merge_call`, and so cannot run in cross-replica context.
    """
    from keras.src.optimizers.base_optimizer import BaseOptimizer

    for name in ("_apply_weight_decay", "_backend_increment_gradient_accumulators"):
        setattr(optimizer_class, name, getattr(BaseOptimizer, name))
    optimizer_class._backend_update_step = optimizer_class.update_variables  # type: ignore[attr-defined]
    return optimizer_class


def get_function_graph() -> tf.Graph:
    """Returns the current graph, outside any `tf.cond` or `tf.while_loop`. TensorFlow 2.22."""
    import tensorflow as tf

    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph


def is_tracing_for_xla() -> bool:
    """Returns whether the current graph is inside a `jit_compile` function. TensorFlow 2.22."""
    import tensorflow as tf

    return tf.inside_function() and tf.__internal__.get_enclosing_xla_context() is not None


def abort_cluster(cause: str) -> None:
    """Makes the collectives of every task in the cluster fail with `cause`. TensorFlow 2.22."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    context.context().report_error_to_cluster(tf.errors.ABORTED, cause)


def flatten_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns `layer` and all layers nested in it. Keras 3.16.

    Stored optimizers list their variables in this order.
    """
    return layer._flatten_layers()


def get_lapack_address(name: str) -> int:
    """Returns the address of a LAPACK routine that takes 32-bit integers. SciPy 1.18."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


def get_flat_call(concrete_function: Any) -> Callable[[list[Any]], list[tf.Tensor]]:
    """Returns an eager call of `concrete_function` on a list of tensors. TensorFlow 2.22.

    A normal call binds and checks its arguments, which takes longer than a small policy.
    """
    from tensorflow.python.eager import context, execute

    function, eager_context = concrete_function.inference_fn, context.context()
    output_count = len(function.function_type.flat_outputs)
    attributes = sum(eager_context.function_call_options.as_attrs().items(), ())
    # The closure keeps `function`, and so its definition, alive.
    return lambda inputs: (
        execute.quick_execute(function.name, output_count, inputs, attributes, eager_context) or []
    )


def get_tensor_converter() -> Callable[[Any], tf.Tensor]:
    """Returns `tf.constant` for eager mode, without its dispatch. TensorFlow 2.22."""
    from tensorflow.python.eager import context
    from tensorflow.python.framework.constant_op import convert_to_eager_tensor

    return functools.partial(convert_to_eager_tensor, ctx=context.context())


def get_op_definition(name: str) -> Any:
    """Returns the `OpDef` of a registered operation, or None. TensorFlow 2.22."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name)


def get_tflite_internals() -> tuple[Any, Any, type[Exception]]:
    """Returns TFLite's schema, its serialiser and its converter's error class. TensorFlow 2.22."""
    from tensorflow.lite.python import convert_phase, schema_py_generated
    from tensorflow.lite.tools.flatbuffer_utils import convert_object_to_bytearray

    return schema_py_generated, convert_object_to_bytearray, convert_phase.ConverterError


def get_time_limit(wrapper: gym.wrappers.TimeLimit) -> int:
    """Returns the wrapper's limit, which `spec` lacks for an unregistered env. Gymnasium 1.4."""
    return wrapper._max_episode_steps


def disable_time_limit(wrapper: gym.wrappers.TimeLimit) -> None:
    """Stops the wrapper from truncating episodes. Gymnasium 1.4."""
    wrapper._max_episode_steps = sys.maxsize


def clear_mujoco_timer() -> None:
    """Sets the C library's `mjcb_time` to null, which the bindings cannot. MuJoCo 4.2."""
    import mujoco

    ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjcb_time").value = None


def disable_ray_dashboard() -> None:
    """Keeps a Ray node in this process from starting the dashboard's process. Ray 2.61."""
    from ray._private.node import Node

    # If a release renames the method, this raises AttributeError and no node starts.
    del Node.start_api_server
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]
