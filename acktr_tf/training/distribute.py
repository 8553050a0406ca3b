"""One run on several learners: what they agree on at its start, and after each rollout.

`agents.reducer` has the reductions within an update.
"""

import contextlib
import dataclasses
import hashlib
import json
import signal
import time
from collections.abc import Sequence
from typing import Any

from acktr_tf.config import build_config
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.envs.vector.base import EpisodeStatistics
from acktr_tf.errors import UsageError
from acktr_tf.interrupts import TerminationRequest
from acktr_tf.runs.checkpoints import TrainingState, Variables
from acktr_tf.training.communicator import Communicator, PeerError, describe_error
from acktr_tf.training.local_learners import start_local_learners
from acktr_tf.training.request import RUN_DEFAULTS, TrainingRequest


def connect_learners(
    request: TrainingRequest,
) -> contextlib.AbstractContextManager[Communicator | None]:
    """Joins the cluster, or starts the local learners. A single learner has no communicator."""
    if request.is_in_cluster:
        from acktr_tf.training.cluster import join_cluster

        return join_cluster(request)
    return start_local_learners(request) if request.num_learners > 1 else contextlib.nullcontext()


def agree_on_run(
    communicator: Communicator, request: TrainingRequest, state: TrainingState
) -> tuple[TrainingRequest, TrainingState]:
    """Rejects differing arguments, and returns the chief's settings and `state`.

    The settings that no learner chose can depend on the chief's run directory and `init_from`.
    """
    metadata = request.metadata
    # Hashed, since env_kwargs may be secret.
    arguments = request.env_config.to_metadata() | {"spaces": metadata["spaces"]}
    values = request.config.settings | {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
        for name, value in arguments.items()
    }
    values["acktr_tf version"] = metadata["versions"].get("acktr_tf")
    names = [*arguments, *RUN_DEFAULTS, "steps", *metadata["chosen"], "acktr_tf version"]
    messages = communicator.all_gather_json([names, values, dataclasses.asdict(state)])
    _, chief_values, chief_state = messages[0]
    for name in (name for names, _, _ in messages for name in names):
        for index, (_, values, _) in enumerate(messages):
            if (value := values.get(name)) != (expected := chief_values.get(name)):
                communicator.is_stop_agreed = True
                detail = "" if name in arguments else f" ({expected!r} and {value!r})"
                raise UsageError(
                    f"Learners 0 and {index} differ in {name}{detail}. Give all learners the same "
                    "arguments."
                )
    if not communicator.index:
        return request, state
    config = build_config(chief_values)
    request = dataclasses.replace(
        request,
        config=config,
        metadata=metadata | config.settings,
        network=request.network if callable(request.network) else config.network.network,
    )
    return request, TrainingState(**chief_state)


def broadcast_variables(communicator: Communicator, variables: Variables) -> None:
    """Gives every learner the chief's values, so that no other needs the run directory."""
    for variable in variables.values():
        variable.assign(communicator.broadcast_array(variable.numpy()))


def exchange_status(
    communicator: Communicator, error: BaseException | None, trajectory: Trajectory | None
) -> tuple[BaseException | None, Trajectory | None]:
    """Tells the other learners how a rollout ended.

    Args:
        error: this learner's, if any.
        trajectory: None if this learner stops.

    Returns:
        `error` or else another learner's, and `trajectory` with all learners' episodes, or None
        if any learner stops.
    """
    episodes, now = None, time.monotonic()
    if trajectory:
        # The hosts' clocks differ, so an episode is sent with its age.
        pairs = zip(trajectory.episode_timestamps, trajectory.episode_statistics, strict=True)
        episodes = [(now - timestamp, *episode) for timestamp, episode in pairs]
    messages = communicator.all_gather_json([error and _encode_error(error), episodes])
    errors = [_decode_error(index, *x) for index, (x, _) in enumerate(messages) if x]
    if not trajectory or any(episodes is None for _, episodes in messages):
        return error or next(iter(errors), None), None
    return None, _merge_episodes(trajectory, [episodes for _, episodes in messages])


def _merge_episodes(trajectory: Trajectory, by_learner: Sequence[list[list[Any]]]) -> Trajectory:
    now, timestamps, statistics = time.monotonic(), [], []
    for index, episodes in enumerate(by_learner):
        for age, env_index, *fields in episodes:
            timestamps.append(now - age)
            statistics.append(EpisodeStatistics(env_index * len(by_learner) + index, *fields))
    # The episodes stay in the learners' order, so that no score depends on timing.
    return trajectory._replace(episode_statistics=statistics, episode_timestamps=sorted(timestamps))


def _encode_error(error: BaseException) -> tuple[int | None, str]:
    signals = {KeyboardInterrupt: signal.SIGINT, TerminationRequest: signal.SIGTERM}
    return signals.get(type(error)), describe_error(error)


def _decode_error(index: int, signal_number: int | None, description: str) -> BaseException:
    if signal_number == signal.SIGINT:
        return KeyboardInterrupt()
    if signal_number:
        return TerminationRequest(128 + signal_number)
    return PeerError(f"Learner {index} failed with {description}")
