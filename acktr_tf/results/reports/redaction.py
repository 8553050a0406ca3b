"""Removes possible credentials and private paths from the settings of runs."""

import collections
import dataclasses
import json
from typing import Any

from acktr_tf.results.analysis.run_groups import remove_seed
from acktr_tf.results.readers.run import Run


def redact_runs(runs: list[Run], include_env_kwargs: bool, prefix: str = "#") -> list[Run]:
    """Returns `runs` with `prefix` and an index in the place of each private value.

    Equal values of a key get equal indices. Unlike a hash, an index cannot confirm a guess.

    Args:
        include_env_kwargs: whether to keep `env_kwargs` and the arguments of `wrappers`. The path
            in `init_from` is always replaced.
    """
    indices: dict[tuple[str, str], dict[str, int]] = collections.defaultdict(dict)

    def redact_values(scope: str, values: dict[str, Any]) -> dict[str, str]:
        placeholders = {}
        for key, value in values.items():
            known = indices[scope, key]
            index = known.setdefault(json.dumps(value, sort_keys=True), len(known) + 1)
            placeholders[key] = f"{prefix}{index}"
        return placeholders

    def redact_wrapper(wrapper: str | dict[str, Any]) -> str | dict[str, Any]:
        if isinstance(wrapper, str):
            return wrapper
        return {name: redact_values(name, kwargs or {}) for name, kwargs in wrapper.items()}

    def redact_run(run: Run) -> Run:
        config = dict(run.config)
        if source := config.get("init_from"):
            # Runs that start from the seeds of one method are seeds of one method too.
            config |= redact_values("", {"init_from": remove_seed(source)})
        if config.get("env_kwargs") and not include_env_kwargs:
            config["env_kwargs"] = redact_values("env_kwargs", config["env_kwargs"])
        if config.get("wrappers") and not include_env_kwargs:
            config["wrappers"] = list(map(redact_wrapper, config["wrappers"]))
        return dataclasses.replace(run, config=config)

    return list(map(redact_run, runs))
