import json
import re
import subprocess
import sys

import pytest
from results.sample_logs import write_monitor, write_run

import acktr_tf
from acktr_tf.cli.main import main


def test_json_is_what_python_returns_and_notes_go_to_stderr(tmp_path, capsys):
    write_run(tmp_path / "native", range(150))
    write_monitor(tmp_path / "other/0.monitor.csv", [1], length=8, env="PongNoFrameskip-v4")
    main(["compare", str(tmp_path), "--json", "--frames", "--threshold=Hopper=60"])
    out, err = capsys.readouterr()
    native, external = json.loads(out)
    assert [native, external] == acktr_tf.compare(tmp_path, frames=True, threshold={"Hopper": 60})
    assert (native["episodes_to_threshold"], external["steps"]) == (111, 2)
    assert "divided by 4" in err


def test_tables_keep_comparable_scores_apart_from_the_others(tmp_path, capsys):
    write_run(tmp_path, [1234.5] * 100, length=10_000)
    main(["compare", str(tmp_path)])
    comparable, context = capsys.readouterr().out.split("published, for context only")
    assert re.search(r"Hopper-v5 +acktr +100 +1,000,000 +1,234.5", comparable)
    assert re.search(r"CleanRL .* 2,382.9 +1,234.5", comparable)
    assert re.search(r"Tianshou .* a test score", context)
    assert "Tianshou" not in comparable
    assert "1,234.5" not in context


def test_plot_and_report_keep_a_logs_text_as_text(tmp_path, capsys):
    write_monitor(tmp_path / "logs/$x^$/monitor.csv", range(20), env="<script>alert(1)</script>")
    plot, report = tmp_path / "new/curves.png", tmp_path / "report.html"
    main(["compare", str(tmp_path / "logs"), f"--plot={plot}", f"--report={report}"])
    assert plot.read_bytes().startswith(b"\x89PNG")
    page = report.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', page)) == {"data:", "#"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "at least one run"),
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "empty contains no run"),
        (["run", "--threshold=high"], "neither a number"),
        (["run", "--threshold=nan"], "neither a number"),
        (["run", "--threshold=Hoper=1"], "the runs are of: Hopper"),
        (["run", "--frames_in=empty"], "contains none of the runs"),
        (["run", "--plot=curves"], "must end in .png"),
        (["run", "--report=run/monitor.csv"], "must end in .html"),
    ],
)
def test_an_invalid_argument_gets_a_one_line_error(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", [1])
    (tmp_path / "empty").mkdir()
    with pytest.raises(SystemExit, match="2"):
        main(["compare", *arguments])
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_tables_need_neither_tensorflow_nor_matplotlib(tmp_path):
    code = (
        "import sys; from acktr_tf.cli.main import main; main(['compare', sys.argv[1]]); "
        "assert not {'tensorflow', 'keras', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, write_run(tmp_path, [1])]
    assert b"Hopper-v5" in subprocess.run(command, check=True, capture_output=True).stdout
