"""State with diagonal blocks, for layers that now have Kronecker blocks, opens and resumes."""

import shutil

import keras
import numpy as np
import pytest
from fixtures.diagonal_blocks import generate
from helpers import assert_continuous, read_progress_column

import acktr_tf
from acktr_tf.agents.learner import TrainingBatch
from acktr_tf.runs.checkpoints import Checkpoint

pytestmark = pytest.mark.parametrize("name", ["format1", "format2"])


def test_a_keras_file_keeps_its_blocks_and_takes_the_same_next_step(name):
    model = keras.models.load_model(generate.DIRECTORY / f"{name}.keras")
    assert not model.optimizer.curvature.kronecker_blocks
    config = model.optimizer.get_config()
    assert (config["block_version"], config["statistics_period"], config["momentum"]) == (1, 1, 0.5)
    model.train_on_batch(generate.TOKENS, generate.TARGETS)
    expected = np.load(generate.DIRECTORY / f"{name}_resumed.npy")
    np.testing.assert_allclose(model(generate.TOKENS), expected, atol=1e-5)


def test_a_run_keeps_its_weights_and_momentum_and_restarts_its_factors(name, tmp_path, monkeypatch):
    run, restore = shutil.copytree(generate.DIRECTORY / name, tmp_path / name), Checkpoint.restore
    restored = {}

    def restore_and_verify(checkpoint, variables):
        restore(checkpoint, variables)
        restored.update({key: variable.numpy() for key, variable in variables.items()})
        for key, value in restored.items():
            if key.endswith(("/kernel", "/momentum")):
                assert value.any()
                assert any(np.array_equal(value, x) for x in checkpoint.arrays.values()), key

    monkeypatch.setattr(Checkpoint, "restore", restore_and_verify)
    # The batches of a solved task do not update the factors, unless there are none.
    monkeypatch.setattr(TrainingBatch, "is_informative", name == "format1")
    assert acktr_tf.train(out=run, steps=800, **generate.SETTINGS).updates == 4
    assert not restored["actor_optimizer/policy/trunk/conv1d/kernel/factor_a"].any()
    assert restored["actor_optimizer/iteration"] > 0 == restored["actor_optimizer/batches"]
    assert_continuous(run, 200)
    assert read_progress_column(run, "skipped_steps")[-1] == 0
    assert 0 < max(read_progress_column(run, "kl")[2:]) < 0.1
