"""Rebuilds a stored policy's environment. Imports no module that only its metadata names."""

import dataclasses
import functools
import importlib.util
import json
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from acktr_tf.config import FUNCTION_PREFIX
from acktr_tf.envs.env_config import (
    INSTANCE_PREFIX,
    EnvArgument,
    EnvConfig,
    register_atari_ids,
    resolve_env,
)
from acktr_tf.envs.fingerprint import is_user_function
from acktr_tf.envs.wrappers import parse_wrappers
from acktr_tf.errors import UsageError
from acktr_tf.user_modules import import_user_function


def resolve_stored_env(
    metadata: dict[str, Any],
    env: EnvArgument | None,
    env_kwargs: dict[str, Any],
    wrappers: Any = None,
    info_keys: str | Sequence[str] | None = None,
) -> EnvConfig:
    """Returns the stored environment, with each argument that is not None in its value's stead.

    The stored `env_kwargs` apply, under the given ones, unless `env` is another id or an instance.
    """
    register_atari_ids()
    stored_name = metadata["env"]
    stored_id = stored_name.rpartition(":")[2]
    if env is None and stored_name.startswith((FUNCTION_PREFIX, INSTANCE_PREFIX)):
        raise UsageError(
            f"This run was trained on the Python {stored_name}. Pass it again as env, or name "
            "an environment with the same spaces."
        )
    if wrappers is None and (withheld := metadata.get("withheld_wrapper_kwargs")):
        raise UsageError(
            f"This export does not store the values of the wrappers' arguments {withheld}. Pass "
            f"{metadata.get('wrappers')} with them in --wrappers (wrappers= in Python)."
        )
    stored_wrappers = metadata.get("wrappers", []) if wrappers is None else []
    _check_stored_code(None if env is not None else stored_name, stored_wrappers)
    components = metadata.get("spaces", {}).get("observations", ())
    # An older run stores no `frame_stack`, and None selects the value that it had.
    resolve = functools.partial(
        resolve_env,
        env if env is not None else stored_id if stored_id in gym.registry else stored_name,
        pixels=metadata["pixels"],
        wrappers=stored_wrappers or wrappers,
        frame_stack=metadata.get("frame_stack"),
        info_keys=metadata.get("info_keys") if info_keys is None else info_keys,
        action_masks=any(component["kind"] == "mask" for component in components),
    )
    env_config = resolve(env_kwargs)
    if env_config.is_instance or (
        not callable(env_config.source) and env_config.source.id != stored_id
    ):
        return env_config
    stored = {
        name: value for name, value in metadata["env_kwargs"].items() if name not in env_kwargs
    }
    if missing := [x for x in metadata.get("withheld_env_kwargs", ()) if x not in env_kwargs]:
        raise UsageError(
            f"This export does not store the values of the env_kwargs {missing}. Pass them in "
            "--env_kwargs (env_kwargs= in Python)."
        )
    if untrusted := {name: value for name, value in stored.items() if _contains_module_name(value)}:
        raise UsageError(
            f"The stored env_kwargs {json.dumps(untrusted)} name a module that the environment "
            "may import. If you trust them, pass them in --env_kwargs (env_kwargs= in Python)."
        )
    env_config = resolve(stored | env_kwargs)
    return env_config if env is not None else dataclasses.replace(env_config, name=stored_name)


def _check_stored_code(env: str | None, wrappers: list[Any]) -> None:
    """Raises UsageError if the stored `env` or `wrappers` name code that is not trusted."""
    entries: list[Any] = list(parse_wrappers(wrappers))
    untrusted = [
        name
        for name, kwargs in entries
        if not _is_trusted(name, (gym.Wrapper, gym.vector.VectorWrapper))
        or _contains_module_name(kwargs)
    ]
    flags = {}
    if env and ":" in env:
        # Also where it is trusted: the command line, unlike this process, has imported nothing.
        flags["env"] = env
        is_registered = env.rpartition(":")[2] in gym.registry
        if not is_registered and not _is_trusted(env, (gym.Env, gym.vector.VectorEnv)):
            untrusted.insert(0, env)
    if any(name != env for name in untrusted):
        are_names = all(isinstance(wrapper, str) for wrapper in wrappers)
        flags["wrappers"] = ",".join(wrappers) if are_names else json.dumps(wrappers)
    if untrusted:
        command = " ".join(f"--{name}={shlex.quote(value)}" for name, value in flags.items())
        raise UsageError(
            f"This run's environment needs {', '.join(untrusted)}, and importing a module runs its "
            f"code. If you trust it, pass {command} ({'= and '.join(flags)}= in Python)."
        )


def _is_trusted(reference: str, base_classes: tuple[type, ...]) -> bool:
    """Returns whether `module:name` is already loaded, and of a kind that builds environments.

    A library's function is not: metadata could name `os:system`, and give it arguments.
    """
    module, _, name = reference.rpartition(":")
    if module.partition(".")[0] == "gymnasium":
        value: Any = import_user_function(reference)
    else:
        value = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return issubclass(value, base_classes) if isinstance(value, type) else is_user_function(value)


def _contains_module_name(value: Any) -> bool:
    """Returns whether `value` has a `module:name`, such as the `env_id` of GymV26Environment-v0."""
    modules = set(re.findall(r'"([^":]+):', json.dumps(value, ensure_ascii=False)))
    packages = {name.partition(".")[0] for name in modules - set(sys.modules)} - {""}
    # For a top-level name, `find_spec` imports nothing.
    return any(name in sys.modules or importlib.util.find_spec(name) for name in packages)
