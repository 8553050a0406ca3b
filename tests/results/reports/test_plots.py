import numpy as np
import pytest
from results.sample_logs import write_run

from acktr_tf.results.comparison import read_comparison
from acktr_tf.results.reports import plots


@pytest.mark.parametrize(("kind", "end"), [("steps", 1e6), ("time", 1030 / 60), ("updates", 10)])
def test_the_bold_line_is_the_mean_over_seeds_on_each_axis(tmp_path, kind, end):
    for seed in range(3):
        write_run(tmp_path / str(seed), [seed**2] * 100, length=10_000, seed=seed)
    comparisons = read_comparison([tmp_path]).task_comparisons
    [axes] = plots.draw_panels([(comparisons[0], kind)], 1, plots.assign_colours(comparisons)).axes
    lines = {line.get_label(): line for line in axes.lines}
    run_line = lines["acktr, 3 seeds"]
    assert run_line.get_xdata()[-1] == pytest.approx(end)
    np.testing.assert_allclose(run_line.get_ydata(), 5 / 3)
    published_line = lines.get("baselines trpo (v2, smoothed)")
    assert (published_line is not None) == (kind == "steps")
    if published_line:
        assert published_line.get_ydata()[-1] == pytest.approx(1927.4, rel=1e-3)
        assert published_line.get_zorder() < run_line.get_zorder()
