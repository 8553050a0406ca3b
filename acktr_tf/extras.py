"""Imports the optional dependencies, which setup.py groups as extras."""

import importlib
from types import ModuleType

from acktr_tf.errors import UsageError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"{error}. Install the extra {extra}: pip install '.[{extra}]'") from None
