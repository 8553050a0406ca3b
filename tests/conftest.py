import gc
import os
import shutil
from pathlib import Path

import pytest
from gl_fixture import needs_gl  # noqa: F401
from hypothesis import settings

# The tests compile many small graphs and run each briefly, so optimising them does not pay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each `train` ends with a garbage collection, which need not scan the imported libraries.
    gc.freeze()


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A finished Pendulum run. Copy it before changing it."""
    from helpers import SMALL

    import acktr_tf

    out = tmp_path_factory.mktemp("small") / "run"
    acktr_tf.train("Pendulum", steps=1600, out=out, checkpoint_seconds=0, **SMALL)
    return out


@pytest.fixture
def stored_run(tmp_path):
    """A copy of a CartPole run of 400 steps, 2 updates and 19 episodes, with a custom network."""
    return shutil.copytree(Path(__file__).parent / "fixtures/format1/a2c", tmp_path / "run")
