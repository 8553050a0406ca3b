"""MuJoCo's process-wide settings. None of them changes a simulation."""

import warnings

import mujoco

from acktr_tf import compat


def redirect_warnings() -> None:
    """By default MuJoCo prints each warning and writes it to a file in the working directory."""

    def issue_warning(message: str) -> None:
        # Gymnasium's own models use attributes that MuJoCo has deprecated.
        if "deprecated" not in message:
            warnings.warn(f"MuJoCo: {message}", stacklevel=1)

    mujoco.set_mju_user_warning(issue_warning)


def stop_profiling() -> None:
    """Removes the timer callback of the Python bindings, which takes 14% of a Hopper step.

    `set_mjcb_time(None)` reinstalls it, and `mj_resetCallbacks` would drop the user's too.
    """
    if mujoco.get_mjcb_time() is None:
        compat.clear_mujoco_timer()
