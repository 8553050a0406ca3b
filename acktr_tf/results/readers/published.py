"""The published scores and curves that ship in `data/`."""

import collections
import csv
import dataclasses
import functools
import tomllib
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

_DATA = resources.files("acktr_tf.results") / "data"

Q_LEARNING = ("dqn", "ddqn", "duel", "prior", "prior_duel")
HUMAN_SOURCE = "dqn_zoo"
METRICS = {
    "curve_point": "point of the smoothed training curve",
    "curve_end": "end of the smoothed training curve",
    "last100_mean": "last 100 training episodes",
    "final_mean": "last training episodes, count not given",
    "top10_mean": "best 10 training episodes",
    "whole_run_mean": "all training episodes, not a final score",
    "eval_noop_mean": "test episodes after no-op starts",
    "peak_eval_mean": "best test during training",
    "final_eval_mean": "test of the final policy",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublishedScore:
    """One published score. A field is None if the source does not state it."""

    source: str
    algo: str
    task_version: str | None
    steps: int | None
    metric: str
    score: float
    spread: float | None
    seeds: int | None
    how_obtained: str

    @property
    def source_name(self) -> str:
        return load_sources()[self.source]["name"]


@dataclasses.dataclass(frozen=True)
class Curve:
    """One published learning curve, and the score at its end."""

    end: PublishedScore
    steps: np.ndarray
    scores: np.ndarray

    def interpolate(self, steps: int) -> PublishedScore | None:
        """Returns the curve's score at `steps`, or None outside its range."""
        if not self.steps[0] <= steps <= self.steps[-1]:
            return None
        score = float(np.interp(steps, self.steps, self.scores))
        return dataclasses.replace(self.end, metric="curve_point", steps=steps, score=score)


def _read_rows(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader((_DATA / name).read_text(encoding="utf-8").splitlines())


@functools.cache
def load_suites() -> dict[str, str]:
    """Returns "atari" or "mujoco" for the name of each task that has published scores."""
    return {row["task"]: row["suite"] for row in _read_rows("scores.csv")}


@functools.cache
def load_sources() -> dict[str, dict[str, Any]]:
    """Returns each source's `name`, `citation`, `remarks` and, if known, `greedy` by suite."""
    return tomllib.loads((_DATA / "sources.toml").read_text(encoding="utf-8"))


@functools.cache
def load_scores(task_name: str) -> tuple[PublishedScore, ...]:
    """Returns the published scores for `task_name`."""
    return tuple(
        PublishedScore(
            source=row["source"],
            algo=row["algo"],
            task_version=row["task_version"] or None,
            steps=int(row["steps"]) if row["steps"] else None,
            metric=row["metric"],
            score=float(row["score"]),
            spread=float(row["spread"]) if row["spread"] else None,
            seeds=int(row["seeds"]) if row["seeds"] else None,
            how_obtained=row["how_obtained"],
        )
        for row in _read_rows("scores.csv")
        if row["task"] == task_name
    )


@functools.cache
def load_curves(task_name: str) -> tuple[Curve, ...]:
    """Returns the published learning curves for `task_name`."""
    points = collections.defaultdict(list)
    for row in _read_rows("curves.csv"):
        if row["task"] == task_name:
            points[row["source"], row["algo"]].append((float(row["steps"]), float(row["score"])))
    return tuple(
        Curve(entry, *np.array(points[entry.source, entry.algo]).T)
        for entry in load_scores(task_name)
        if entry.metric == "curve_end" and (entry.source, entry.algo) in points
    )


def get_random_and_human_scores(game: str) -> tuple[float, float]:
    """Returns the scores of a random policy and of a human on `game`."""
    scores = {
        entry.algo: entry.score for entry in load_scores(game) if entry.source == HUMAN_SOURCE
    }
    return scores["random"], scores["human"]


def get_table4_scores(game: str) -> dict[str, float]:
    """Returns the ACKTR and Q-learning scores by algorithm, if `game` is one of the paper's 44."""
    return {
        entry.algo: entry.score
        for entry in load_scores(game)
        if entry.source in ("acktr_table4", "dqn_family")
    }
