"""Imports a module that the user names in `env`, `wrappers` or `network`."""

import difflib
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from acktr_tf.envs.vector.base import attribute_errors
from acktr_tf.errors import UsageError


def import_user_function(reference: str) -> Callable[..., Any]:
    """Returns the class or function that `module:name` names."""
    module_name, _, name = reference.rpartition(":")
    module = import_user_module(module_name)
    if not callable(function := getattr(module, name, None)):
        close_matches = difflib.get_close_matches(name, dir(module), n=1)
        hint = f" Did you mean {close_matches[0]}?" if close_matches and function is None else ""
        raise UsageError(f"The module {module_name} has no class or function {name!r}.{hint}")
    return function


def import_user_module(name: str) -> ModuleType:
    """Imports a module from `sys.path` or the working directory, which `acktr`'s path lacks."""
    if (
        name.startswith(".")
        or (name.endswith(".py") and Path(name).is_file())
        or Path(name).name != name
    ):
        raise UsageError(
            f"Expected a module name before the colon, got the path {name!r}. Write "
            f"{Path(name).stem.lstrip('.')!r}, and run from its directory or set PYTHONPATH."
        )
    # Stored metadata may name a loaded package, which must not expose the working directory.
    if name.partition(".")[0] not in sys.modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        with attribute_errors(name):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {name!r}: {error}. Install it, or run from its directory."
        ) from None
