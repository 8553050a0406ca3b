"""Hashes a function that creates an environment: its code and the values that it reads.

Classes and library functions count by name, so fixing a method or upgrading a library changes
nothing. A value that changes while environments are open is state, and keeps its earlier value.
"""

import argparse
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import operator
import os
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_SCALARS = (str, bytes, int, float, complex, types.NoneType)
_LAYOUT_OPCODES = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN")
_LIBRARY_PATH = re.compile(rf"<frozen |.*(site|dist)-packages|{re.escape(os.__file__[:-5])}")
_MAX_DEPTH = 20
# By (id(owner), key): the owner, which keeps that id in use, and the value before it changed.
_initial_state: dict[tuple[int, Any], tuple[Any, Any]] = {}


def compute_fingerprint(*functions: Callable[..., Any]) -> str:
    description = "".join(_Traversal().describe_value(function) for function in functions)
    return hashlib.sha256(description.encode()).hexdigest()[:12]


def is_user_function(function: Any) -> bool:
    """Returns whether `function` is Python code from outside the installed libraries."""
    return (
        inspect.isfunction(function)
        and not _LIBRARY_PATH.match(function.__code__.co_filename)
        and function.__module__.partition(".")[0] != "acktr_tf"
    )


@contextlib.contextmanager
def ignore_mutations(*functions: Any) -> Iterator[None]:
    """Keeps what changes in this context from changing a later fingerprint."""
    traversal = _Traversal()
    for function in filter(callable, functions):
        traversal.describe_value(function)
    try:
        yield
    finally:
        for slot, (owner, getter, value) in traversal.slots.items():
            if not _is_unchanged(value, _call_getter(getter, owner)):
                _initial_state.setdefault(slot, (owner, value))


class _Traversal:
    """Describes values as text that has no address, line number or script directory."""

    def __init__(self) -> None:
        self.slots: dict[tuple[int, Any], tuple[Any, Callable[[Any], Any], Any]] = {}
        self._descriptions: dict[int, tuple[Any, str]] = {}
        self._directory = ""
        self._depth = 0

    def describe_value(self, value: Any) -> str:
        if isinstance(value, np.generic | os.PathLike):
            value = value.item() if isinstance(value, np.generic) else os.fspath(value)
        if isinstance(value, (*_SCALARS, enum.Enum)):
            return repr(value).replace(self._directory, "")
        if id(value) not in self._descriptions and self._depth < _MAX_DEPTH:
            self._descriptions[id(value)] = (value, "cycle")
            self._depth += 1
            parts = repr(self._describe_parts(value))
            self._depth -= 1
            self._descriptions[id(value)] = (value, hashlib.sha256(parts.encode()).hexdigest())
        return self._descriptions.get(id(value), (value, ""))[1]

    def _describe_parts(self, value: Any) -> Any:
        describe = self.describe_value
        match value:
            case types.FunctionType():
                return self._describe_function(value)
            case functools.partial():
                return [describe(part) for part in (value.func, value.args, value.keywords)]
            case types.MethodType() | types.BuiltinMethodType():
                function = getattr(value, "__func__", value.__name__)
                return describe(function), describe(value.__self__)
            case type():
                methods = filter(inspect.isfunction, vars(value).values())
                cells = {describe(x) for f in methods for x in self._read_closure(f).values()}
                is_local = "<locals>" in value.__qualname__
                return value.__module__, value.__qualname__, is_local and sorted(cells)
            case types.ModuleType():
                return value.__name__
            case Mapping():
                keys = self._read_slot(value, ..., tuple)
                return sorted((describe(k), describe(self._read_item(value, k))) for k in keys)
            case list() | tuple() | collections.deque():
                return list(map(describe, self._read_slot(value, ..., tuple)))
            case set() | frozenset():
                return sorted(map(describe, self._read_slot(value, ..., tuple)))
        cls = type(value)
        if hasattr(cls, "__array__"):
            return describe(self._read_slot(value, ..., _summarize_array))
        if hasattr(cls, "cache_info"):
            return describe(value.__wrapped__)
        is_namespace = isinstance(value, argparse.Namespace | types.SimpleNamespace)
        path = getattr(sys.modules.get(cls.__module__), "__file__", "")
        is_library = cls.__module__ in sys.builtin_module_names or _LIBRARY_PATH.match(path or "")
        if is_namespace or dataclasses.is_dataclass(cls) or not is_library:
            names = self._read_slot(value, ..., _list_attributes)
            return describe(cls), [(n, describe(self._read_attribute(value, n))) for n in names]
        # By convention, a repr in angle brackets identifies a resource and not a value.
        text = str(self._read_slot(value, ..., repr))
        return describe(cls), "" if "<" in text or " at 0x" in text else text

    def _describe_function(self, function: types.FunctionType) -> Any:
        closure = self._read_closure(function)
        if _LIBRARY_PATH.match(function.__code__.co_filename):
            return function.__module__, function.__qualname__, self.describe_value(closure)
        directory = os.path.dirname(function.__globals__.get("__file__") or "")  # noqa: PTH120
        self._directory = self._directory or directory.rstrip(os.sep)
        defaults = self.describe_value((function.__defaults__, function.__kwdefaults__))
        return defaults, self._describe_code(function.__code__, function.__globals__, closure)

    def _describe_code(self, code: types.CodeType, namespace: dict, closure: dict) -> list[Any]:
        closure = {name: closure[name] for name in code.co_freevars if name in closure}
        if not code.co_flags & inspect.CO_OPTIMIZED:  # The body of a class.
            return [code.co_name, self.describe_value(closure)]
        instructions = [x for x in dis.get_instructions(code) if x.opname not in _LAYOUT_OPCODES]
        parts: list[Any] = []
        for index, instruction in enumerate(instructions):
            argument = None if instruction.opcode in dis.hasjump else instruction.argval
            if isinstance(argument, types.CodeType):
                parts.append(self._describe_code(argument, namespace, closure))
                continue
            if instruction.opname == "LOAD_GLOBAL" and argument != "__file__":
                value = self._read_item(namespace, argument)
                argument = argument, self._follow_lookups(value, instructions[index + 1 :])
            elif instruction.opname == "LOAD_DEREF" and argument in closure:
                argument = (
                    argument,
                    self._follow_lookups(closure[argument], instructions[index + 1 :]),
                )
            parts.append((instruction.opname, self.describe_value(argument)))
        return parts

    def _follow_lookups(self, value: Any, instructions: list[dis.Instruction]) -> Any:
        """Narrows `args.size` and `config["size"]` to that entry: others, such as steps, vary."""
        while len(instructions) > 1:
            is_constant = instructions[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            if instructions[0].opname == "LOAD_ATTR":
                value, instructions = (
                    self._read_attribute(value, instructions[0].argval),
                    instructions[1:],
                )
            elif is_constant and instructions[1].argrepr == "[]" and isinstance(value, Mapping):
                value, instructions = (
                    self._read_item(value, instructions[0].argval),
                    instructions[2:],
                )
            else:
                break
        return value

    def _read_closure(self, function: types.FunctionType) -> dict[str, Any]:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        return {n: self._read_attribute(c, "cell_contents") for n, c in cells if n != "__class__"}

    def _read_item(self, owner: Mapping, key: Any) -> Any:
        return self._read_slot(owner, (key,), operator.methodcaller("get", key))

    def _read_attribute(self, owner: Any, name: str) -> Any:
        return self._read_slot(owner, name, operator.attrgetter(name))

    def _read_slot(self, owner: Any, key: Any, getter: Callable[[Any], Any]) -> Any:
        if (id(owner), key) in _initial_state:
            return _initial_state[id(owner), key][1]
        self.slots[id(owner), key] = (owner, getter, value := _call_getter(getter, owner))
        return value


def _call_getter(getter: Callable[[Any], Any], owner: Any) -> Any:
    try:
        return getter(owner)
    except Exception:  # An empty cell, a missing attribute, or a user's property that raises.
        return ()


def _is_unchanged(before: Any, after: Any) -> bool:
    if type(before) is type(after) is tuple:
        return len(before) == len(after) and all(map(_is_unchanged, before, after, strict=True))
    is_scalar = type(before) is type(after) and isinstance(before, _SCALARS)
    return before is after or (is_scalar and before == after)


def _list_attributes(value: Any) -> tuple[str, ...]:
    return tuple(sorted({*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())}))


def _summarize_array(value: Any) -> tuple[Any, ...]:
    array = np.asarray(value)
    if array.dtype.hasobject:
        return array.shape, *array.flat
    return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()
