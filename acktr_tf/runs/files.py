"""File writes that are atomic under a crash or a full disk, and delete no file of the user's."""

import contextlib
import itertools
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from acktr_tf.errors import UsageError

PARTIAL_SUFFIX = ".acktr.partial"


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` only once it is complete and synced to disk."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def stage_saved_model(path: Path) -> Iterator[Path]:
    """Yields a staging directory whose files move to `path` on success. Other files there stay."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # An existing `path` may be a mount point, which a rename can neither replace nor cross.
    with tempfile.TemporaryDirectory(
        PARTIAL_SUFFIX, ".", path if path.exists() else path.parent
    ) as temporary_directory:
        staged = Path(temporary_directory, "model")
        staged.mkdir()
        yield staged
        if not path.exists():
            staged.rename(path)
            return
        for directory in (path / child.name for child in staged.iterdir() if child.is_dir()):
            if directory.is_symlink():
                raise UsageError(f"{directory} is a symbolic link. Choose another directory.")
            directory.mkdir(exist_ok=True)
        # The graph is absent during the moves, so a mixture of two models cannot load.
        graph = staged / "saved_model.pb"
        (path / graph.name).unlink(missing_ok=True)
        for file in [*sorted(set(staged.rglob("*")) - {graph}), graph]:
            if file.is_file():
                file.replace(path / file.relative_to(staged))


def list_entry_names(directory: Path) -> set[str]:
    """Returns the names in `directory`, except partial files and a file system's lost+found."""
    names = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
    return {name for name in names if not name.endswith(PARTIAL_SUFFIX)} - {"lost+found"}


def remove_partial_files(directory: Path) -> None:
    """Removes what a killed `atomic_write` or `stage_saved_model` left in `directory`."""
    for path in directory.glob(f"*{PARTIAL_SUFFIX}"):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()


def find_backup_path(path: Path) -> Path:
    """Returns the first unused one of `path`.1.bak, `path`.2.bak and so on."""
    candidates = (path.with_name(f"{path.name}.{index}.bak") for index in itertools.count(1))
    return next(backup for backup in candidates if not backup.exists(follow_symlinks=False))
