"""Traces and calls graphs with as little overhead as TensorFlow allows.

Tracing and compiling take seconds. Agents of the same structure therefore share their graphs: each
passes its own variables, among them its `Hyperparameter`s, to the graphs that the first one traced.
"""

import contextlib
import contextvars
import copy
import functools
import itertools
import threading
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from acktr_tf import compat
from acktr_tf.backend import tf

SEED_SPEC = tf.TensorSpec([2], tf.int32, "sample_seed")
_MAX_SHARED_STRUCTURES = 4
# Recording a layer patches it, which another thread's trace must not see.
_TRACE_LOCK = threading.RLock()


class _Trace(NamedTuple):
    """`captures` has an index into the scope's resources, or else the captured tensor itself."""

    call: Callable[..., list[tf.Tensor]]
    captures: list[int | tf.Tensor]


class _Scope(NamedTuple):
    traces: dict[Hashable, _Trace]
    resources: list[tf.Tensor]
    function_indices: Iterator[int]


_SCOPE = contextvars.ContextVar[_Scope | None]("scope", default=None)


@functools.lru_cache(_MAX_SHARED_STRUCTURES)
def _get_shared_traces(structure: Hashable) -> dict[Hashable, _Trace]:
    return {}


@contextlib.contextmanager
def share_graphs(structure: Hashable) -> Iterator[None]:
    """Shares the traces of each `GraphFunction` that is created here with earlier contexts.

    Contexts with equal `structure` must create the same resources and functions in the same order,
    and their functions must differ only in the values of those variables.
    """
    scope = _Scope(_get_shared_traces(structure), [], itertools.count())

    def record_variable(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        variable = next_creator(**kwargs)
        scope.resources.append(variable.handle)
        return variable

    with _SCOPE.set(scope), tf.variable_creator_scope(record_variable):
        yield


def register_resource(handle: tf.Tensor) -> None:
    """Lets graphs that use a resource other than a variable, such as a queue, be shared."""
    if scope := _SCOPE.get():
        scope.resources.append(handle)


class GraphFunction:
    """A function from nested tensors to a list of tensors, traced once for each set of shapes."""

    def __init__(self, function: Callable[..., Any], use_xla: bool = False) -> None:
        self._function, self._use_xla = function, use_xla
        self._scope = _SCOPE.get() or _Scope({}, [], itertools.count())
        self._index = next(self._scope.function_indices)
        self._calls: dict[Hashable, Callable[..., list[tf.Tensor]]] = {}

    def __call__(self, *arguments: Any) -> list[tf.Tensor]:
        tensors = tf.nest.flatten(arguments)
        shapes = tuple(tuple(x.shape) for x in tensors)
        if shapes not in self._calls:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)
            self._calls[shapes] = self.trace(specs)
        return self._calls[shapes](*tensors)

    def trace(self, specs: Sequence[Any]) -> Callable[..., list[tf.Tensor]]:
        """Returns the graph for the nested `specs`, as a function of the flattened tensors."""
        (traces, resources, _), flat_specs = self._scope, tf.nest.flatten(specs)
        key = self._index, *((tuple(spec.shape), spec.dtype) for spec in flat_specs)
        # Equal names would make them the same argument.
        flat_specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in flat_specs]

        def call_nested(*tensors: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(specs, tensors))

        with _TRACE_LOCK:
            if not (trace := traces.get(key)):
                function = tf.function(call_nested, autograph=False, jit_compile=self._use_xla)
                concrete = function.get_concrete_function(*flat_specs)
                indices = {id(handle): i for i, handle in enumerate(resources)}
                captures = [indices.get(id(x), x) for x in concrete.captured_inputs]
                trace = _Trace(compat.get_flat_call(concrete), captures)
                # Any other resource has no counterpart in a later scope.
                if all(isinstance(x, int) or x.dtype != tf.resource for x in captures):
                    traces[key] = trace
        state = [resources[x] if isinstance(x, int) else x for x in trace.captures]
        return lambda *tensors: trace.call([*tensors, *state])


class NumpyFunction:
    """A function from tensors to a list of tensors, traced at its first call for `signature`."""

    def __init__(
        self,
        function: Callable[..., list[tf.Tensor]],
        signature: Sequence[tf.TensorSpec],
        use_xla: bool = False,
    ) -> None:
        self._function, self._signature = GraphFunction(function, use_xla), list(signature)
        self._convert = compat.get_tensor_converter()

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return [x.numpy() for x in self.compute_tensors(*arrays)]

    def compute_tensors(self, *arrays: np.ndarray) -> list[tf.Tensor]:
        return self._call(*map(self._convert, arrays))

    @functools.cached_property
    def _call(self) -> Callable[..., list[tf.Tensor]]:
        return self._function.trace(self._signature)


class Hyperparameter:
    """A number that a graph reads from a variable, and of which only its truth is traced."""

    def __init__(self, value: float, read: Callable[[], tf.Tensor] | None = None) -> None:
        self._value = value
        dtype = tf.int64 if isinstance(value, int) else tf.float64
        self._read = read or tf.Variable(value, dtype=dtype, trainable=False).read_value

    def __bool__(self) -> bool:
        return bool(self._value)

    def __radd__(self, number: float) -> Hyperparameter:
        return Hyperparameter(number + self._value, lambda: number + self._read())

    def __rsub__(self, number: float) -> Hyperparameter:
        return Hyperparameter(number - self._value, lambda: number - self._read())

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.cast(self._read(), dtype or tf.constant(self._value).dtype)


def convert_to_hyperparameters[T](config: T, names: Container[str]) -> T:
    """Returns a copy of the frozen `config`, with a `Hyperparameter` for each of `names` in it."""
    config = copy.copy(config)
    vars(config).update({k: Hyperparameter(x) for k, x in vars(config).items() if k in names})
    return config


class VariableGroup:
    """Reads or assigns Keras `variables` in one graph call, where eager mode needs one for each."""

    def __init__(self, variables: Sequence[Any]) -> None:
        def assign_values(*values: tf.Tensor) -> list[tf.Tensor]:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
            return []

        self._dtypes = [variable.dtype for variable in variables]
        self.read = NumpyFunction(lambda: [tf.identity(x.value) for x in variables], [])
        self._assign = NumpyFunction(
            assign_values, [tf.TensorSpec(x.shape, x.dtype) for x in variables]
        )

    def assign(self, values: Sequence[np.ndarray]) -> None:
        self._assign.compute_tensors(*map(np.asarray, values, self._dtypes, strict=True))


class HostVariable:
    """A float64 array with the methods that a checkpoint needs. No graph reads it."""

    def __init__(self, value: object) -> None:
        self.assign(value)

    def assign(self, value: object) -> None:
        self._value = np.array(value, float)
        self.shape = self._value.shape

    def numpy(self) -> np.ndarray:
        return self._value.copy()
