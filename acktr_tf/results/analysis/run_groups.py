"""Groups the runs of a task that differ only in their seed, and labels the groups."""

import collections
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

from acktr_tf.config import EVALUATION_SETTINGS, format_algo
from acktr_tf.results.analysis import metrics
from acktr_tf.results.readers.evaluations import Evaluations
from acktr_tf.results.readers.history import History
from acktr_tf.results.readers.run import ENV_MODIFIERS, Run

_SEED = re.compile(r"[-_ ]?seed[-_= ]?\d+", re.IGNORECASE)
# Runs that differ only in these train in the same way.
_METADATA_KEYS = (
    *("seed", "chosen", "versions", "format_version", "sticky_actions", "info_keys"),
    *("eval_env", *EVALUATION_SETTINGS),
)
_ENV_SETTINGS = ("env_fingerprint", *ENV_MODIFIERS, "path")
# These settings determine others, so a label prefers them.
_LEADING_SETTINGS = ("env", "env_fingerprint", "path", "preset", *ENV_MODIFIERS, "steps")
# A seed is pooled only if it has this fraction of the longest seed's steps.
_MIN_STEP_FRACTION = 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs with the same settings.

    Attributes:
        seeds: the runs that count in the statistics of training scores.
        evaluated_seeds: those that count in the statistics of test scores.
    """

    label: str
    runs: list[Run]
    seeds: list[Run]
    evaluated_seeds: list[Run]
    exclusion_reasons: dict[Run, str]

    @property
    def algo(self) -> str | None:
        return self.runs[0].config.get("algo")

    @functools.cached_property
    def steps(self) -> float | None:
        return metrics.aggregate_seeds([run.steps for run in self.seeds])

    @property
    def scores(self) -> list[float]:
        """Each seed's last-100 mean."""
        return [float(run.history.scores[-1]) for run in self.seeds]

    @property
    def evaluations(self) -> list[Evaluations]:
        return [run.evaluations for run in self.evaluated_seeds if run.evaluations]

    @property
    def final_test_return(self) -> float | None:
        return metrics.aggregate_seeds([seed.returns[-1] for seed in self.evaluations])

    @property
    def steps_per_second(self) -> float | None:
        return metrics.aggregate_seeds(
            [speed for run in self.runs if (speed := run.steps_per_second)]
        )

    def aggregate_metric(self, compute_metric: Callable[[History], float | None]) -> float | None:
        """Returns the interquartile mean of `compute_metric` over the seeds."""
        return metrics.aggregate_seeds([compute_metric(run.history) for run in self.seeds])


def group_by[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Returns `items` by their `key`, in order of first occurrence."""
    pools = collections.defaultdict(list)
    for item in items:
        pools[key(item)].append(item)
    return dict(pools)


def find_common_label_keys(by_task: list[list[Run]]) -> dict[str, list[str]]:
    """Returns, for each base name in `by_task`, the settings that its labels show on every task.

    Colours and totals over tasks are keyed by label, so a label must be consistent across tasks.
    """
    native_runs = [[run for run in runs if run.config] for runs in by_task]
    presets = {run.config.get("preset") for runs in native_runs for run in runs}
    label_details: dict[str, list[str]] = {}
    for runs in native_runs:
        for name, same_name_runs in group_by(runs, _get_base_name).items():
            label_keys = label_details.setdefault(name, ["preset"] if len(presets) > 1 else [])
            keys = _find_distinguishing_keys([pool[0] for pool in _pool_seeds(same_name_runs)])
            label_keys += [key for key in keys if key not in (*label_keys, "env", "path")]
    return label_details


def group_runs(runs: list[Run], common: dict[str, list[str]]) -> list[RunGroup]:
    """Groups one task's `runs`. Labels are unique and show at least the settings in `common`."""
    groups = []
    # Environments of one task share a plot and a table, so labels must distinguish them.
    env_keys = _find_distinguishing_keys(
        [
            run.env_modifiers
            | {"env": run.env, "env_fingerprint": run.config.get("env_fingerprint")}
            for run in runs
        ]
    )
    for name, same_name_runs in group_by(runs, _get_base_name).items():
        pools = _pool_seeds(same_name_runs)
        own_keys = _find_distinguishing_keys([settings for settings, _ in pools])
        label_keys = list(dict.fromkeys([*env_keys, *common.get(name, ()), *own_keys, "init_from"]))
        for settings, seed_runs in pools:
            text = ", ".join(_format_setting(k, settings[k]) for k in label_keys if k in settings)
            groups.append(_build_group(f"{name} ({text})" if text else name, seed_runs))
    return sorted(groups, key=lambda group: group.algo != "acktr")


def _pool_seeds(runs: list[Run]) -> list[tuple[dict[str, Any], list[Run]]]:
    """Returns the distinct settings among `runs`, each with the runs that have them.

    An older format also stores settings that the algorithm ignores. Such a run therefore joins
    the runs of a newer format if it agrees with them on every setting that they store.
    """
    versions = {run: run.config.get("format_version", 0) for run in runs}
    newest_version = max(versions.values())
    newest = {get_group_key(r): _get_settings(r) for r in runs if versions[r] == newest_version}
    key_sets = sorted({tuple(sorted(keys)) for keys in newest.values()}, key=len, reverse=True)

    def find_group_key(run: Run) -> str:
        settings = _get_settings(run)
        for keys in key_sets if versions[run] < newest_version else ():
            subset = {key: settings.get(key) for key in (*keys, *_ENV_SETTINGS, "init_from")}
            if (group_key := _serialize_settings(subset)) in newest:
                return group_key
        return _serialize_settings(settings)

    pools = group_by(runs, find_group_key)
    return [(newest.get(key) or _get_settings(pool[0]), pool) for key, pool in pools.items()]


def _get_base_name(run: Run) -> str:
    """Returns the method's directory in a suite, else the algorithm, else the log's name."""
    path = run.path.absolute()
    if algo := run.config.get("algo"):
        directory = path.parent.name
        is_below_task = (run.task.name or "").lower() in path.parent.parent.name.lower()
        is_in_suite = _SEED.fullmatch(path.name) and (is_below_task or algo in directory)
        return directory if is_in_suite else format_algo(run.config)
    if path.is_file() and path.name.lower().startswith(("monitor.", "progress.", "evaluations.")):
        path = path.parent
    return remove_seed(path.resolve().name).strip("-_ ") or path.parent.name


def _get_settings(run: Run) -> dict[str, Any]:
    if run.config:
        path = str(run.path) if run.is_env_unidentified else None
        # Defaults are omitted, since an older run lacks these keys.
        settings = run.config | dict.fromkeys(ENV_MODIFIERS) | run.env_modifiers | {"path": path}
        if settings.get("recurrent") == "none":
            del settings["recurrent"]
        return {k: v for k, v in settings.items() if k not in _METADATA_KEYS and v is not None}
    # Other programs log no settings. Their seeds are paths that differ only in "seed<N>".
    directory = Path(*map(remove_seed, run.path.parts))
    seed_suffix = "/seed*" if directory != run.path else ""
    return {"env": run.env, "path": f"{directory}{seed_suffix}"}


def remove_seed(path: str) -> str:
    """Returns `path` without its "seed<N>"."""
    return _SEED.sub("", path)


def get_group_key(run: Run) -> str:
    """Returns a key that is equal for `run` and other runs that differ only in their seed."""
    return _serialize_settings(_get_settings(run))


def _serialize_settings(settings: dict[str, Any]) -> str:
    return json.dumps({k: v for k, v in settings.items() if v is not None}, sort_keys=True)


def _find_distinguishing_keys(variants: list[dict[str, Any]]) -> list[str]:
    """Returns a short list of the settings that distinguish all `variants`."""

    # A setting that some variants lack makes a poor label, so such settings come last.
    counts = collections.Counter(key for variant in variants for key in variant)
    keys, partition = [], [0] * len(variants)
    for key in [*_LEADING_SETTINGS, *(key for key, _ in counts.most_common())]:
        if len(set(partition)) == len(variants):
            break
        pairs = [(part, repr(v.get(key))) for part, v in zip(partition, variants, strict=True)]
        indices = {pair: index for index, pair in enumerate(set(pairs))}
        if len(indices) > len(set(partition)):
            keys.append(key)
            partition = [indices[pair] for pair in pairs]
    return keys


def _format_setting(key: str, value: Any) -> str:
    return str(value) if key in ("env", "preset", "path") else f"{key}={value}"


def _build_group(label: str, runs: list[Run]) -> RunGroup:
    scored_runs = [run for run in runs if metrics.compute_last100_mean(run.history) is not None]
    evaluated_runs = [run for run in runs if run.evaluations]
    exclusion_reasons: dict[Run, str] = {}
    evaluated_seeds = _select_seeds(evaluated_runs, exclusion_reasons)
    seeds = _select_seeds(scored_runs, exclusion_reasons)
    return RunGroup(label, runs, seeds, evaluated_seeds, exclusion_reasons)


def _select_seeds(runs: list[Run], exclusion_reasons: dict[Run, str]) -> list[Run]:
    """Returns the `runs` that may be pooled, and adds the others to `exclusion_reasons`."""
    runs = sorted(runs, key=lambda run: -(run.trained_steps or 0))
    seeds: dict[Hashable, Run] = {}
    for run in runs:
        is_short = (run.trained_steps or 0) < _MIN_STEP_FRACTION * (runs[0].trained_steps or 0)
        # Excluding the runs that stopped at their target would leave only the worst seeds.
        if is_short and not run.has_reached_target:
            exclusion_reasons[run] = "it is over 10% shorter than the longest seed"
        elif (first := seeds.setdefault(run.config.get("seed", run.path), run)) is not run:
            exclusion_reasons[run] = f"it repeats the seed of {first.path}"
    return list(seeds.values())
