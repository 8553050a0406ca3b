"""Resolves the `wrappers` argument, in the forms that the RL Zoo's settings files use."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from acktr_tf.config import FUNCTION_PREFIX
from acktr_tf.errors import UsageError
from acktr_tf.user_modules import import_user_function

_FORMS = 'module:Name, {"module:Name": {arguments}}, or a function of an environment'


@dataclasses.dataclass(frozen=True)
class WrapperConfig:
    """`is_named` is false if the user passed the Python object, which a fingerprint must cover."""

    name: str
    function: Callable[..., Any]
    kwargs: dict[str, Any]
    is_named: bool

    def to_json(self) -> str | dict[str, Any]:
        return {self.name: self.kwargs} if self.kwargs else self.name


def resolve_wrappers(wrappers: Any) -> tuple[WrapperConfig, ...]:
    configs = []
    for target, kwargs in parse_wrappers(wrappers):
        if isinstance(target, str):
            configs.append(WrapperConfig(target, import_user_function(target), kwargs, True))
        else:
            is_importable = isinstance(target, type) and "." not in target.__qualname__
            name = f"{target.__module__}:{target.__name__}" if is_importable else None
            configs.append(WrapperConfig(name or get_function_name(target), target, kwargs, False))
    return tuple(configs)


def parse_wrappers(wrappers: Any) -> Iterator[tuple[str | Callable[..., Any], dict[str, Any]]]:
    """Yields each wrapper, as `module:Name` or a callable, with its arguments. Imports nothing."""
    if isinstance(wrappers, str):
        try:
            is_json = wrappers.lstrip().startswith(("[", "{"))
            wrappers = json.loads(wrappers) if is_json else wrappers.replace(",", " ").split()
        except ValueError as error:
            raise UsageError(f"wrappers is not valid JSON: {error}.") from None
    if not isinstance(wrappers, list | tuple):
        wrappers = [] if wrappers is None else [wrappers]
    for entry in wrappers:
        has_arguments = isinstance(entry, Mapping) and len(entry) == 1
        target, kwargs = next(iter(entry.items())) if has_arguments else (entry, None)
        if not (isinstance(target, str) or callable(target)) or not isinstance(kwargs, dict | None):
            raise UsageError(f"Each of wrappers must be {_FORMS}, not {entry!r}.")
        try:
            json.dumps(kwargs)
        except TypeError as error:
            raise UsageError(
                f"The arguments of wrappers are stored as JSON, but: {error}. Pass a function "
                "that applies the wrapper instead."
            ) from None
        yield _normalize_name(target) if isinstance(target, str) else target, dict(kwargs or {})


def get_function_name(function: Callable[..., Any]) -> str:
    """Returns the name under which config.json stores `function`."""
    inner = getattr(function, "func", function)
    return FUNCTION_PREFIX + getattr(inner, "__name__", type(inner).__name__)


def _normalize_name(name: str) -> str:
    if name.startswith(FUNCTION_PREFIX):
        raise UsageError(f"wrappers has the Python {name}, which cannot be stored. Pass it again.")
    module, _, attribute = name.strip().rpartition(":" if ":" in name else ".")
    return f"{module or 'gymnasium.wrappers'}:{attribute}"
