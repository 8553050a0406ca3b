"""Derives a task's name, version and return threshold from its environment id."""

import dataclasses
import functools
import re
from collections.abc import Mapping

from acktr_tf.results.readers import published

_ID = re.compile(
    r"(?:ALE/)?(?P<name>.*?)(?P<version>(?:NoFrameskip|Deterministic)?-v\d+)?", re.DOTALL
)
ATARI_PROTOCOL = "NoFrameskip-v4"

# One score for all tasks, or a score for each task's name or id.
Thresholds = float | Mapping[str, float] | None


@dataclasses.dataclass(frozen=True)
class Task:
    """A task in any version. Learning from pixels and from state are different tasks."""

    name: str | None
    pixels: bool = False

    @property
    def title(self) -> str:
        return (self.name or "Task not logged") + (" from pixels" if self.pixels else "")

    @property
    def suite(self) -> str | None:
        """The suite whose published scores apply: "atari", "mujoco" or None."""
        suite = published.load_suites().get(self.name or "")
        # Every published MuJoCo score is from state.
        return None if self.pixels and suite == "mujoco" else suite

    @property
    def published_name(self) -> str:
        """The key of the task's published scores, or "" if none apply."""
        return self.name if self.name and self.suite else ""


@functools.cache
def split_id(env: str) -> tuple[str, str | None]:
    """Returns the name and version in the id `env`, such as ("Pong", "NoFrameskip-v4")."""
    parts = _ID.fullmatch(env)
    assert parts, "Every part of the pattern is optional."
    name, version = parts["name"], parts["version"]
    known = {known.lower(): known for known in published.load_suites()}
    return known.get(name.lower(), name), version and version.removeprefix("-")


def resolve_threshold(
    task: Task, env: str | None, requested: Thresholds
) -> tuple[float, str] | None:
    """Returns the threshold of `task` and its source: `requested`, human level or `env`'s spec."""
    if isinstance(requested, Mapping):
        requested = next((requested[key] for key in requested if matches_task(key, task)), None)
    if requested is not None:
        return float(requested), "given"
    if task.suite == "atari":
        return published.get_random_and_human_scores(task.published_name)[1], "human level"
    if env is None or task.pixels:
        return None
    score = _get_gymnasium_threshold(env)
    return None if score is None else (score, "Gymnasium")


def matches_task(text: str, task: Task) -> bool:
    """Whether `text`, a name or an environment id, denotes `task`."""
    return split_id(text)[0].lower() == (task.name or "").lower()


@functools.cache
def _get_gymnasium_threshold(env: str) -> float | None:
    import gymnasium

    name = split_id(env)[0]
    versions = [spec for spec in gymnasium.registry.values() if split_id(spec.id)[0] == name]
    # Gymnasium no longer has the MuJoCo tasks before v4, so the newest version is used.
    exact = [spec for spec in versions if spec.id == env]
    scores = [spec.reward_threshold for spec in exact + versions[-1:]]
    return next((float(score) for score in scores if score is not None), None)
