"""What an export holds, and what writing one leaves unchanged."""

import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from fixtures.format1 import generate
from helpers import TESTS, read_files

import acktr_tf
from acktr_tf.cli.main import main
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.errors import UsageError
from acktr_tf.inference.export_metadata import build_export_metadata
from acktr_tf.inference.stored_env import resolve_stored_env


@pytest.fixture
def stored_export(tmp_path):
    return shutil.copytree(generate.DIRECTORY / "export", tmp_path / "export")


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_env_kwargs(export):
    metadata = json.loads((export / "assets/acktr.json").read_text())
    return metadata["env_kwargs"], metadata["withheld_env_kwargs"]


def test_an_export_has_no_secret_or_local_path_unless_asked(stored_run, tmp_path):
    update_json(stored_run / "config.json", env_kwargs={"key": "hunter2"}, note="hunter2")
    export = acktr_tf.export(stored_run, tmp_path / "export")
    data = b"".join(read_files(export).values())
    for private in ("hunter2", tmp_path, TESTS.parent / "acktr_tf", Path(tf.__file__).parent):
        assert str(private).encode() not in data
    assert read_env_kwargs(export) == ({}, ["key"])
    main(["export", str(stored_run), f"--out={export}", "--include_env_kwargs"])
    assert read_env_kwargs(export) == ({"key": "hunter2"}, [])


def test_wrappers_arguments_are_withheld_and_must_be_given_to_evaluate():
    wrappers = ["FlattenObservation", {"TimeLimit": {"max_episode_steps": 9}}]
    stored = resolve_env("CartPole", wrappers=wrappers, frame_stack=2, info_keys="a").to_metadata()
    stored["family"] = "state"
    assert build_export_metadata(stored, True).items() >= stored.items()
    exported = build_export_metadata(stored, False)
    assert "9" not in json.dumps(exported)
    assert build_export_metadata(exported, False) == exported
    with pytest.raises(UsageError, match=r"needs the run.*TimeLimit"):
        build_export_metadata(exported, True)
    with pytest.raises(UsageError, match=r"max_episode_steps.*--wrappers"):
        resolve_stored_env(exported, None, {})
    assert resolve_stored_env(exported, None, {}, wrappers).to_metadata().items() < stored.items()


def test_exporting_an_export_withholds_its_values_and_keeps_the_users_files(stored_export):
    update_json(stored_export / "assets/acktr.json", env_kwargs={"a": 1}, withheld_env_kwargs=["b"])
    notes = [stored_export / name / "notes.txt" for name in ("assets", "variables")]
    for path in notes:
        path.write_text("the user's")
    acktr_tf.export(stored_export, stored_export)
    assert read_env_kwargs(stored_export) == ({}, ["b", "a"])
    assert [path.read_text() for path in notes] == ["the user's"] * 2


def test_an_export_has_no_best_checkpoint(stored_export):
    with pytest.raises(UsageError, match="Leave out checkpoint=best"):
        acktr_tf.load(stored_export, "best")


def test_sample_differs_between_loads_despite_a_global_seed(stored_run, tmp_path):
    tf.random.set_seed(0)
    export = acktr_tf.export(stored_run, tmp_path / "export")
    samples = []
    for _ in range(2):
        tf.random.set_seed(0)  # Clears the kernel cache, as a new process would.
        model = tf.saved_model.load(export)
        samples.append(model.sample(tf.zeros((64, 4)))["action"])
    assert not np.array_equal(*samples)


def test_an_empty_mount_point_is_filled_in_place(stored_run, tmp_path):
    mount_point = tmp_path / "mount"
    (mount_point / "lost+found").mkdir(parents=True)
    inode = mount_point.stat().st_ino
    acktr_tf.export(stored_run, mount_point)
    assert mount_point.stat().st_ino == inode
    assert acktr_tf.load(mount_point).metadata["trained_steps"] == 400


@pytest.mark.parametrize("size_limit", [100, 20_000])
def test_a_full_disk_leaves_the_earlier_export(stored_run, stored_export, size_limit):
    before = read_files(stored_export)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            acktr_tf.export(stored_run, stored_export)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files(stored_export) == before
