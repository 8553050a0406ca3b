"""The fixture of every test that renders."""

import os

import pytest

from acktr_tf.envs import gl
from acktr_tf.errors import UsageError


@pytest.fixture(scope="session")
def needs_gl():
    """Skips where OpenGL does not start, except in CI, where that is a failure."""
    try:
        gl.create_context().free()
    except UsageError as error:
        if "CI" in os.environ:
            raise
        pytest.skip(str(error))
