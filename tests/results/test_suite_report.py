import json
import re

from results.sample_logs import write_file, write_run

from acktr_tf.results.suite_report import write_suite_report

TEXTS = ["report.html", "tables.md", "results.json"]
FIGURES = ["curves_by_steps", "curves_by_time", "curves_by_updates", "speed_by_batch"]


def test_a_suite_with_failed_runs_gets_all_its_tables_and_figures(tmp_path):
    game = {"env": "PongNoFrameskip-v4", "steps": 4000}
    for seed in range(2):
        write_run(tmp_path / f"Pong/acktr/seed{seed}", [0] * 100 + [20] * 300, seed=seed, **game)
    write_run(tmp_path / "Pong/a2c/seed0", [0] * 300 + [20] * 100, algo="a2c", speed=1250, **game)
    write_run(tmp_path / "Pong/a2c/seed1", [], algo="a2c", seed=1, **game)
    corrupt_run = write_run(tmp_path / "Pong/trpo/seed0", [1], algo="trpo", **game)
    write_file(corrupt_run / "monitor.csv", "r,l,t\nx,1,1\n")
    for log in write_run(tmp_path / "Pong/trpo/seed1", [], algo="trpo", **game).glob("*.csv"):
        log.unlink()

    written = write_suite_report(tmp_path)

    assert [path.name for path in written] == TEXTS + [f"{name}.png" for name in FIGURES]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in written[3:])
    assert len(json.loads(written[2].read_text())) == 5
    tables = re.sub(" +", " ", written[1].read_text(encoding="utf-8"))
    for expected in [
        "Pong/trpo/seed0 is excluded",
        "Pong/a2c/seed1, Pong/trpo/seed1: Unfinished: 0 of 4,000 steps",
        "| Pong | a2c | 1 of 2 | 4,000 | 20.00 |",
        "| Pong | acktr | 14.60 | human level | 2 of 2 | 173 | 1,730 |",
        "| Pong | a2c | acktr | 14.60 | 3,730 | 2.16x | 2.16x |",
        "| Pong | acktr | 100 | 1,000 | 1.25x |",
        "| Pong | acktr | 4,000 | 20.00 | 20.90 | 19.50 | 20.90 | 21.00 | 20.60 | 20.90 | yes |",
    ]:
        assert expected in tables


def test_each_study_gets_its_own_report(tmp_path):
    for study in ("batch", "rate"):
        write_run(tmp_path / study / "Hopper/acktr/seed0", [], steps=100)
    expected = [tmp_path / study / name for study in ("batch", "rate") for name in TEXTS]
    assert write_suite_report(tmp_path) == expected
    assert write_suite_report(tmp_path / "rate") == expected[3:]


def test_a_suite_in_which_nothing_started_says_so(tmp_path):
    assert "No run has started" in write_suite_report(tmp_path)[0].read_text(encoding="utf-8")


def test_the_methods_of_a_grid_come_in_the_order_of_their_numbers(tmp_path):
    rates = [0.0003, 0.001, 0.07, 0.2, 2, 10]
    for rate in rates:
        write_run(tmp_path / f"Hopper/acktr_eta{rate}/seed0", [], steps=100, learning_rate=rate)
    results = json.loads(write_suite_report(tmp_path)[2].read_text())
    assert [run["method"]["label"] for run in results] == [f"acktr_eta{rate}" for rate in rates]
