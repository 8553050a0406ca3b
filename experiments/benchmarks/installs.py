"""Installs the peers, whose pins conflict with ours and each other's, in virtual environments."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

from absl import flags

from acktr_tf.errors import AcktrError, UsageError


@dataclasses.dataclass(frozen=True)
class PeerEnvironment:
    """A virtual environment: its Python version and the arguments of each `pip install`."""

    name: str
    python: str
    steps: tuple[str, ...]


_TENSORFLOW_1 = "tensorflow==1.15.5 protobuf<3.20 gym==0.15.7 opencv-python-headless==4.5.5.64"

# `--no-deps` leaves out what needs MPI, a MuJoCo licence or OpenGL and is never called.
BASELINES = PeerEnvironment(
    "baselines",
    "3.6",
    (
        "pip==21.3.1",
        f"{_TENSORFLOW_1} atari-py==0.2.6 joblib tqdm dill",
        "--no-deps baselines==0.1.5",
    ),
)
STABLE_BASELINES = PeerEnvironment(
    "stable-baselines",
    "3.7",
    (
        "pip==21.3.1",
        f"{_TENSORFLOW_1} joblib pandas matplotlib",
        # TensorFlow 1.15 declares numpy<1.19 and Gymnasium needs 1.21, so these skip dependencies.
        "--no-deps numpy==1.21.6 stable-baselines==2.10.2 gymnasium==0.28.1 mujoco==2.3.3",
        "--no-deps farama-notifications jax-jumpy glfw imageio",
    ),
)
STABLE_BASELINES3 = PeerEnvironment(
    "stable-baselines3",
    "3.14",
    (
        "torch==2.16.0 stable-baselines3==2.9.2 sb3-contrib==2.9.2 sbx-rl==0.28.0 jax==0.11.2"
        " gymnasium==1.4.0 mujoco==4.2.0 ale-py==0.12.1 opencv-python-headless imageio",
    ),
)


def define_cache_flag(values: flags.FlagValues) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "acktr_tf" / "peers"
    flags.DEFINE_string(
        "cache", str(cache), "Directory for the peers' virtual environments.", flag_values=values
    )


def ensure_installed(peer_environment: PeerEnvironment, cache: Path) -> Path:
    """Returns the interpreter of `peer_environment` under `cache`, installing it if necessary."""
    directory = cache.expanduser().absolute() / peer_environment.name
    python, marker_file = directory / "bin" / "python", directory / "installed.txt"
    specification = "\n".join([peer_environment.python, *peer_environment.steps])
    if python.exists() and marker_file.exists() and marker_file.read_text() == specification:
        return python
    # Reinstalling deletes the directory, so it must have this module's marker file.
    if directory.exists() and any(directory.iterdir()) and not marker_file.exists():
        raise UsageError(f"{directory} contains other files. Move it, or choose another --cache.")
    base = find_python(peer_environment.python)
    print(f"Installing {peer_environment.name} into {directory}", file=sys.stderr)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    marker_file.write_text("unfinished")
    _run_step(peer_environment, [base, "-m", "venv", directory])
    for step in peer_environment.steps:
        _run_step(peer_environment, [python, "-m", "pip", "install", *step.split()])
    marker_file.write_text(specification)
    return python


def find_python(version: str) -> Path:
    """Returns an interpreter of this major.minor version from PATH or pyenv."""
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
    for candidate in [shutil.which(name), *sorted(pyenv.glob(f"versions/*/bin/{name}"))]:
        # pyenv leaves a shim on PATH for every version, which fails unless that one is selected.
        if candidate and subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return Path(candidate)
    raise UsageError(
        f"A peer needs Python {version}, which is neither on PATH nor under {pyenv}. "
        f"Install it, for example with `pyenv install {version}`."
    )


def _run_step(peer_environment: PeerEnvironment, command: list[str | Path]) -> None:
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if process.returncode:
        tail = "\n".join(process.stdout.splitlines()[-10:])
        raise AcktrError(f"Installing {peer_environment.name} failed:\n{tail}")
