import pytest

from experiments.benchmarks.supervised import Measurement, compute_best_loss, format_cells
from experiments.benchmarks.supervised_tasks import TASKS


def test_a_seed_that_misses_the_target_counts_as_infinitely_slow():
    curves = [
        [Measurement(10 * i, 0.5 * i, loss) for i, loss in enumerate(losses, 1)]
        for losses in ([3, 1, 2], [3, 3, 2], [4, 3, 3])
    ]
    cells = format_cells("Adam", curves, compute_best_loss(curves), "cpu")
    assert list(cells.values()) == ["30", "20, 30, inf", "1.5"]


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_tasks_model_fits_its_data(task):
    (x, y), model = task.load_data(), task.build_model()
    assert (x.shape[1:], y.shape[1:]) == (model.input_shape[1:], model.output_shape[1:-1])
    assert y.max() < model.output_shape[-1]
