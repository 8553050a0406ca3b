"""Copies Gymnasium's registry to a worker, which does not run the script that added to it."""

import contextlib
import pickle
import sys
import warnings
from typing import Any

import cloudpickle
import gymnasium as gym


def collect_main_objects(spec: Any) -> dict[str, Any]:
    """Returns, by name, what the entry points of `spec` and its wrappers name in `__main__`."""
    parts = [spec, *getattr(spec, "additional_wrappers", ())]
    entry_points = [str(getattr(part, "entry_point", "")).partition(":") for part in parts]
    names = [name for module, _, name in entry_points if module == "__main__"]
    return {name: getattr(sys.modules["__main__"], name) for name in names}


def serialize_registry() -> list[bytes]:
    """Pickles each entry separately, and skips those that cannot be pickled."""
    entries = []
    for spec in gym.registry.values():
        with contextlib.suppress(Exception):
            entries.append(cloudpickle.dumps((spec, collect_main_objects(spec))))
    return entries


def restore_registry(entries: list[bytes], main_objects: dict[str, Any]) -> None:
    # Importing an entry point's module registers its ids again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for entry in entries:
        with contextlib.suppress(Exception):
            spec, objects = pickle.loads(entry)
            gym.registry[spec.id] = spec
            vars(sys.modules["__main__"]).update(objects)
    vars(sys.modules["__main__"]).update(main_objects)
