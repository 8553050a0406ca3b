import contextlib
import threading

import keras
import numpy as np
import pytest

from acktr_tf import kfac
from acktr_tf.kfac.lapack import invert_damped_matrix


@pytest.fixture
def curvature():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="only")])
    optimizer = kfac.KFAC()
    optimizer.observe(model, np.random.default_rng(0).normal(size=(8, 3)), "mse")
    return optimizer.curvature


def get_values(variables):
    return [variable.numpy() for variable in variables]


@pytest.mark.parametrize("background", [True, False])
def test_inverses_come_from_the_snapshot_and_only_at_collect(curvature, background):
    a = curvature.blocks[0].factors[0]
    a.assign(3 * a.numpy())
    stale = get_values(curvature.inverses)
    expected = curvature.invert_snapshot(*map(np.array, curvature.take_snapshot()))[2:]
    with contextlib.closing(kfac.Inverter(curvature, background)) as inverter:
        inverter.submit_snapshot()
        a.assign(100 * a.numpy())
        np.testing.assert_equal(get_values(curvature.inverses), stale)
        inverter.collect_inverses()
    np.testing.assert_equal(get_values(curvature.inverses), expected)
    assert not np.allclose(expected[0], stale[0])


def test_inversion_runs_on_a_thread_that_close_joins(curvature, monkeypatch):
    threads, invert = [], curvature.invert_snapshot
    monkeypatch.setattr(
        curvature,
        "invert_snapshot",
        lambda *s, **k: threads.append(threading.current_thread()) or invert(*s, **k),
    )
    with contextlib.closing(kfac.Inverter(curvature)) as inverter:
        inverter.submit_snapshot()
        inverter.submit_snapshot()
    assert threads[0] is not threading.current_thread()
    assert not threads[0].is_alive()


@pytest.mark.parametrize("background", [True, False])
def test_a_nan_factor_raises_in_the_caller_and_names_its_layer(curvature, background):
    curvature.blocks[0].factors[0].assign(np.full((1, 4, 4), np.nan))
    inverter = kfac.Inverter(curvature, background)
    with contextlib.closing(inverter), pytest.raises(kfac.InversionError, match="'only'"):
        inverter.submit_snapshot()
        inverter.collect_inverses()


def test_an_indefinite_factor_increases_the_damping_and_is_counted(curvature):
    curvature.blocks[0].factors[0].assign(np.diag([1, 1, 1, -0.2])[None])
    curvature.install_inverses(curvature.invert_snapshot(*map(np.array, curvature.take_snapshot())))
    assert curvature.damping_increase_count.numpy() >= 1
    assert np.linalg.eigvalsh(curvature.inverses[0].numpy()).min() > 0


def test_zero_factors_give_plain_damped_descent(curvature):
    a, g = np.zeros((1, 4, 4)), np.zeros((1, 2, 2))
    (a_inverse, g_inverse), _ = curvature.blocks[0].invert(a, g, float(curvature.compute_damping()))
    np.testing.assert_allclose(
        np.kron(a_inverse[0], g_inverse[0]), np.eye(8) / kfac.KfacConfig.damping
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lapack_inverse_equals_numpys(dtype):
    x = np.random.default_rng(0).normal(size=(20, 70)).astype(dtype)
    expected = np.linalg.inv(x.T @ x + 2 * np.eye(70))
    np.testing.assert_allclose(invert_damped_matrix(x.T @ x, 2), expected, atol=1e-4)
