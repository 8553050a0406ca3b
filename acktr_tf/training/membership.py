"""Reads and validates the number of a run's learners. Imports no TensorFlow."""

import json
import os
from typing import NamedTuple

from acktr_tf.config import Config, TrpoConfig, between, validate_value
from acktr_tf.errors import UsageError

_TF_CONFIG_EXAMPLE = (
    '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
)


class Membership(NamedTuple):
    """This process is learner `learner_index` of `num_learners`, in TF_CONFIG's cluster or not."""

    learner_index: int
    num_learners: int
    is_in_cluster: bool


def resolve_membership(num_learners: int | None) -> Membership:
    if num_learners is not None:
        num_learners = validate_value("num_learners", num_learners, int, between(1, 256))
    if not (membership := _read_tf_config()):
        return Membership(0, num_learners or 1, False)
    if num_learners not in (None, membership.num_learners):
        raise UsageError(
            f"num_learners is {num_learners}, but the cluster in TF_CONFIG has "
            f"{membership.num_learners} tasks. Omit num_learners, or unset TF_CONFIG."
        )
    return membership


def _read_tf_config() -> Membership | None:
    """Returns None without a cluster of several tasks."""
    try:
        values = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = values.get("cluster", {})
        if not all(isinstance(addresses, list) for addresses in jobs.values()):
            raise ValueError("each job must be a list of addresses")
        if sum(map(len, jobs.values())) < 2:
            return None
        if jobs.keys() - {"chief", "worker"} or len(jobs.get("chief", ())) > 1:
            raise ValueError("its jobs must be worker and, with one task, chief")
        tasks = [(job, index) for job in sorted(jobs) for index in range(len(jobs[job]))]
        task = values.get("task", {})
        if (own := (task.get("type"), int(task.get("index", -1)))) not in tasks:
            raise ValueError(f"its task {task} is not in its cluster")
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"TF_CONFIG is invalid: {error}. Example: {_TF_CONFIG_EXAMPLE}") from None
    return Membership(tasks.index(own), len(tasks), True)


def check_divisible(config: Config, num_learners: int, has_fixed_num_envs: bool) -> None:
    """Raises UsageError unless `num_learners` learners, more than one, can share the run."""
    subject, batch = f"num_learners is {num_learners}", config.batch
    if isinstance(config.actor, TrpoConfig):
        raise UsageError(f"{subject}, but algo {config.run.algo} needs 1. Use acktr or a2c.")
    if has_fixed_num_envs:
        raise UsageError(
            f"{subject}, but env has a fixed number of instances. Pass a function with a "
            "parameter num_envs."
        )
    if batch.num_envs < num_learners:
        raise UsageError(f"{subject}, but num_envs, their total, is only {batch.num_envs}.")
    count = batch.num_envs // num_learners * batch.rollout_steps // config.sequence_length
    for name in ("minibatches", "critic_minibatches"):
        if config.settings.get(name, 1) > count:
            raise UsageError(
                f"{subject}, so a learner has data for {count} minibatches, but {name} is "
                f"{config.settings[name]}. Lower one of them."
            )
