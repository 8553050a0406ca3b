"""Temporary replacement of an object's attributes and methods.

The replicas of a `tf.distribute` strategy run on threads that alternate at each all-reduce. So
contexts on the same attribute may overlap, and end in any order.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

_ABSENT = object()
# By the target's `id` and the attribute's name: the value of each open context, after the original.
_VALUES: dict[tuple[int, str], dict[object, Any]] = {}


@contextlib.contextmanager
def replace_attributes(target: object, **values: Any) -> Iterator[None]:
    """Sets instance attributes of `target` inside the context, bypassing Keras' tracking."""
    attributes, context = vars(target), object()
    for name, value in values.items():
        original: dict[object, Any] = {None: attributes.get(name, _ABSENT)}
        _VALUES.setdefault((id(target), name), original)[context] = attributes[name] = value
    try:
        yield
    finally:
        for name in values:
            remaining = _VALUES[id(target), name]
            del remaining[context]
            attributes[name] = next(reversed(remaining.values()))
            if attributes[name] is _ABSENT:
                del attributes[name]
            if len(remaining) == 1:
                del _VALUES[id(target), name]


@contextlib.contextmanager
def intercept_method(target: object, name: str, interceptor: Callable[..., Any]) -> Iterator[None]:
    """Redirects this thread's calls of a method to `interceptor(method, *args, **kwargs)`."""
    method, thread_ids = getattr(target, name), {threading.get_ident()}

    def dispatch_call(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() in thread_ids:
            return interceptor(method, *args, **kwargs)
        return method(*args, **kwargs)

    try:
        with replace_attributes(target, **{name: dispatch_call}):
            yield
    finally:
        # Another thread's `dispatch_call` may still delegate to this one.
        thread_ids.clear()
