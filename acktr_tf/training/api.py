"""`train`: one run, from its start or its last checkpoint to `steps`."""

import contextlib
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any

from acktr_tf.envs.env_config import EnvArgument
from acktr_tf.errors import UsageError
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.runs.checkpoints import TrainingState
from acktr_tf.runs.metrics import Row
from acktr_tf.training import distribute
from acktr_tf.training.callbacks import Callback, validate_callbacks
from acktr_tf.training.communicator import Communicator
from acktr_tf.training.request import TrainingRequest, resolve_request
from acktr_tf.training.trainer import Trainer


def train(
    env: EnvArgument | None = None,
    *,
    callback: Callback | Callable[[Row], object] | None = None,
    callbacks: Sequence[Callback | Callable[[Row], object]] = (),
    dry_run: bool = False,
    **arguments: Any,
) -> Any:
    """Trains an agent in the directory `out`, or resumes the run there, up to `steps`.

    Args:
        env: a Gymnasium id, a bare name, `module:Id`, `module:function`, a function that makes an
            environment or a `VectorEnv`, or a `VectorEnv`.
        callback: receives each update's row of progress.csv. If it raises, the run saves and stops.
        callbacks: instances of `Callback`, or more such functions.
        dry_run: only validate the arguments, and return the resolved settings as a dictionary.
        **arguments: `steps`, `out`, and any other flag of `acktr train --help`. `network` may be a
            function from a `keras.Input` to a Keras model, and `wrappers` may hold functions. With
            `num_learners`, this process is the chief, which runs the callbacks.

    Returns:
        The run's `TrainingState`.
    """
    request = resolve_request(env=env, **arguments)
    if dry_run:
        return request.get_settings()
    if not (request.has_steps and (request.directory or request.learner_index)):
        raise UsageError(f"train needs {'out' if request.has_steps else 'steps'}.")
    all_callbacks = validate_callbacks(callbacks) + validate_callbacks(callback or ())
    with distribute.connect_learners(request) as communicator:
        return run_learner(request, communicator, [] if request.learner_index else all_callbacks)


def run_learner(
    request: TrainingRequest, communicator: Communicator | None, callbacks: Sequence[Callback] = ()
) -> TrainingState:
    """Does this process's part of `train`."""
    with contextlib.ExitStack() as stack:
        checkpoint = None
        if directory := request.directory:
            stack.enter_context(run_directory.lock_run_directory(directory, request.metadata))
            checkpoint = checkpoints.load_latest_checkpoint(directory, skip_corrupt=True)
        state = checkpoint.state if checkpoint else TrainingState()
        if communicator:
            request, state = distribute.agree_on_run(communicator, request, state)
        if state.is_finished(request.metadata):
            if request.progress and directory:
                goal = f"{state.steps:,} steps"
                if state.has_reached_target(request.metadata):
                    goal = f"stop_at_return, after {goal}"
                print(f"{directory} has already reached {goal}.", file=sys.stderr)
            return state
        with Trainer.from_request(request, checkpoint, state, communicator) as trainer:
            trainer.learn(request.config.run.steps - state.steps, callbacks)
    # Graphs and variables refer to each other, so only the garbage collector frees them.
    del trainer
    gc.collect()
    return state
