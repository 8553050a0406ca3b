"""From a suite's runs to the published tables."""

import json
import shutil

import pytest
from helpers import read_progress_rows

from acktr_tf.cli.command import run_command
from experiments import archive, collect, report


def run_script(script, *argv):
    run_command(script.__doc__, script.define_flags, script.run, list(map(str, argv)))


def test_finished_runs_are_archived_once_and_reported(small_run, tmp_path, monkeypatch):
    for seed, steps in enumerate([1600, 1600, 9000]):
        run = shutil.copytree(small_run, tmp_path / f"runs/Pendulum/acktr/seed{seed}")
        config = json.loads((run / "config.json").read_text()) | {"seed": seed, "steps": steps}
        (run / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(archive, "CURVE_POINTS", 3)
    results = f"--results={tmp_path}"
    for commit in ("--commit=old", "--commit=new"):
        run_script(collect, tmp_path / "runs", results, "--suite=sample", "--command=train", commit)
    entries = archive.read_entries(tmp_path / "sample.jsonl")
    assert [(e["config"]["seed"], e["commit"]) for e in entries] == [(0, "new"), (1, "new")]
    assert entries[0]["curve"]["steps"] == [200, 600, 1200, 1600]

    run_script(report, results)
    lines = (tmp_path / "README.md").read_text().splitlines()
    (cells,) = [
        [cell.strip() for cell in line.split(" | ")]
        for line in lines
        if line.startswith("| Pendulum")
    ]
    assert cells[1:5] == ["acktr", "tuned", "1,600", "2"]
    score = float(read_progress_rows(small_run)[-1]["eprewmean"])
    assert float(cells[5].replace(",", "")) == pytest.approx(score, abs=0.11)
    assert (tmp_path / "sample.png").read_bytes().startswith(b"\x89PNG")


def test_the_published_tables_follow_from_the_published_curves():
    assert (archive.DIRECTORY / "README.md").read_text() == report.render_page(archive.DIRECTORY)
    assert sum(path.stat().st_size for path in archive.DIRECTORY.iterdir()) < 5e6
