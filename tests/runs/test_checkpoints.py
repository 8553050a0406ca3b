"""Which checkpoint is read, which policy is best, and which files are pruned."""

import shutil
from pathlib import Path

import keras
import pytest

import acktr_tf
from acktr_tf.errors import UsageError
from acktr_tf.runs import checkpoints
from acktr_tf.training.builtin_callbacks import BestPolicyTracker

NEWEST = "checkpoints/step-000000000400.npz"


def simulate_training(run, returns, save_period=1, first_long_episode=0):
    """Runs updates of 50 episodes in 2 environments. The policy's weight counts the updates."""
    checkpoint = checkpoints.load_latest_checkpoint(run, skip_corrupt=True)
    if checkpoint:
        checkpoints.discard_after(run, checkpoint)
    state = checkpoint.state if checkpoint else checkpoints.TrainingState()
    variables = {"policy/0": keras.Variable(float(state.steps))}
    tracker = BestPolicyTracker(lambda: checkpoints.copy_arrays(variables), num_envs=2)
    for index, episode_return in enumerate(returns):
        state.episodes += 50
        state.recent_episodes = [(episode_return, 1)] * min(state.episodes, 100)
        tracker.record_episodes([0, 1] if index >= first_long_episode else [0], state)
        state.steps += 1
        variables["policy/0"].assign(state.steps)
        if state.steps % save_period == 0:
            checkpoints.save_checkpoint(run, variables, state, tracker.unsaved)
            tracker.unsaved = None


def read_best(run):
    best = checkpoints.load_best_checkpoint(run)
    assert best.arrays["policy/0"] == best.state.steps
    return best.state.steps, best.state.score


@pytest.mark.parametrize("save_period", [1, 6])
def test_best_is_the_policy_before_the_collapse_whenever_the_run_saves(tmp_path, save_period):
    simulate_training(tmp_path, [99, 1, 2, 5, 0, 1], save_period)
    assert read_best(tmp_path) == (3, 5)


def test_best_ignores_the_short_episodes_after_a_start_and_a_resume(tmp_path):
    simulate_training(tmp_path, [99, 99, 99, 2, 1], first_long_episode=3)
    simulate_training(tmp_path, [99, 1], first_long_episode=1)
    assert read_best(tmp_path) == (3, 2)


def test_best_is_latest_until_a_window_is_comparable(tmp_path, capsys):
    simulate_training(tmp_path, [99, 9, 1], first_long_episode=3)
    assert read_best(tmp_path) == (3, 1)
    assert "best is latest" in capsys.readouterr().err


@pytest.mark.parametrize("invalidate", [Path.unlink, lambda path: path.write_bytes(b"corrupt")])
def test_best_returns_to_that_of_the_resumed_checkpoint(tmp_path, invalidate):
    simulate_training(tmp_path, [0, 1, 2, 9])
    invalidate(checkpoints.load_latest_checkpoint(tmp_path).path)
    simulate_training(tmp_path, [1])
    assert read_best(tmp_path) == (2, 2)


def test_a_missing_best_is_not_replaced_by_latest(tmp_path):
    simulate_training(tmp_path, [0, 1, 0])
    (tmp_path / "checkpoints/best.npz").unlink()
    with pytest.raises(UsageError, match=r"best\.npz is missing"):
        checkpoints.load_best_checkpoint(tmp_path)


def test_resuming_drops_a_stored_best_of_too_few_episodes(stored_run):
    checkpoint = checkpoints.load_latest_checkpoint(stored_run)
    checkpoints.discard_after(stored_run, checkpoint)
    assert checkpoint.state.best_return is None
    assert not (stored_run / "checkpoints/best.npz").exists()


def test_pruning_keeps_copies_and_corrupt_files(tmp_path):
    simulate_training(tmp_path, [0])
    first = checkpoints.load_latest_checkpoint(tmp_path).path
    data = first.read_bytes()
    simulate_training(tmp_path, [0, 0, 0])
    first.write_bytes(data)
    checkpoints.load_latest_checkpoint(tmp_path).path.write_bytes(b"corrupt")
    first.with_name("download.partial").touch()
    first.with_name("best.npz.0.acktr.partial").touch()
    simulate_training(tmp_path, [0, 0, 0])
    assert sorted(path.name for path in first.parent.iterdir()) == [
        "best.npz",
        "download.partial",
        "step-000000000001.npz",
        "step-000000000004.npz.1.bak",
        "step-000000000005.npz",
        "step-000000000006.npz",
    ]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-99]),
        lambda path: shutil.copy(path.with_name("step-000000000000.npz"), path),
    ],
)
def test_a_corrupt_newest_checkpoint_is_not_exported(stored_run, tmp_path, corrupt):
    corrupt(stored_run / NEWEST)
    with pytest.raises(UsageError, match=r"400\.npz is corrupt"):
        acktr_tf.export(stored_run, tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_an_unreadable_checkpoint_is_not_skipped(stored_run, monkeypatch):
    def deny_read(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "read_bytes", deny_read)
    with pytest.raises(PermissionError, match=r"400\.npz"):
        checkpoints.load_latest_checkpoint(stored_run, skip_corrupt=True)


def test_a_checkpoint_pruned_after_the_listing_gives_the_newer_one(tmp_path, monkeypatch):
    def train_then_read(path):
        monkeypatch.undo()
        simulate_training(tmp_path, [0, 0])
        return path.read_bytes()

    simulate_training(tmp_path, [0, 0])
    monkeypatch.setattr(Path, "read_bytes", train_then_read)
    assert checkpoints.load_latest_checkpoint(tmp_path).state.steps == 4
