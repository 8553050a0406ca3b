"""OpenGL without a display: selects a backend and creates a context."""

import ctypes
import importlib
import os
import sys
from typing import Any

from acktr_tf.errors import UsageError

INSTALL_COMMAND = "sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri libgl1"
_EGL_EXTENSIONS = 0x3055


def choose_backend() -> None:
    """Sets `MUJOCO_GL` to a headless library that is installed, unless it is set already."""
    # Mesa's rasteriser threads cost more to wake than a small frame costs to draw.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL"):
        return
    # Naming a library that is missing would make `import mujoco` fail, for state tasks too.
    if _has_egl():
        os.environ["MUJOCO_GL"] = "egl"
    elif _load_library("libOSMesa.so.8"):
        os.environ["MUJOCO_GL"] = "osmesa"


def create_context() -> Any:
    """Returns one of MuJoCo's `GLContext`s, to be used through `as_current()` and then freed."""
    choose_backend()
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    if sys.platform == "linux" and not backend:
        raise UsageError(
            f"Rendering needs OpenGL, and neither EGL nor OSMesa is installed.\n"
            f"On Debian or Ubuntu: {INSTALL_COMMAND}"
        )
    # `mujoco.GLContext` is bound when mujoco is imported, which may precede `choose_backend`.
    module = f"mujoco.{backend}" if backend in ("egl", "osmesa") else "mujoco"
    try:
        return importlib.import_module(module).GLContext(1, 1)
    except Exception as error:  # Each backend fails in its own way, AttributeError included.
        raise UsageError(
            f"OpenGL did not start with MUJOCO_GL={backend}: {error}\n"
            f"Unset MUJOCO_GL if you set it. On Debian or Ubuntu: {INSTALL_COMMAND}"
        ) from error


def _has_egl() -> bool:
    """Returns whether an EGL driver is installed: libEGL alone only dispatches."""
    egl = _load_library("libEGL.so.1")
    if not egl or not (_load_library("libOpenGL.so.0") or _load_library("libGL.so.1")):
        return False
    egl.eglQueryString.restype = ctypes.c_char_p
    return b"EGL_EXT_platform_device" in (egl.eglQueryString(None, _EGL_EXTENSIONS) or b"")


def _load_library(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None
