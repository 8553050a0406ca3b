import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from results.sample_logs import write_file

import acktr_tf
from acktr_tf.errors import UsageError
from acktr_tf.results.readers import log_file
from acktr_tf.results.readers.monitor import read_monitors

METADATA = '#{"t_start": 1700000000.25, "env_id": "Hopper-v5"}\n'
ROWS = "12.5,20,0.5\n-3.25,1000,1.75\n2200.0,640,1300.5\n"
CLEAN = METADATA + "r,l,t\n" + ROWS
QUOTED_METADATA = '"#{""t_start"": 1700000000.25"," ""env_id"": ""Hopper-v5""}",\n'
JSON_LINES = (
    '{"t_start": 1700000000.25, "gym_version": "0.9.2", "env_id": "Hopper-v5"}\n'
    '{"r": 12.5, "l": 20, "t": 0.5}\n\n{"t": 1.75, "r": -3.25, "l": 1000, "lives": 3}\n'
    '{"r": 2200.0, "l": 640, "t": 1300.5}\n'
)
SAME_AS_CLEAN = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank_lines": CLEAN.replace("\n", "\r\r\n"),
    "byte_order_mark": "\ufeff" + CLEAN,
    "no_last_line_end": CLEAN.rstrip(),
    "spaced_first_line": CLEAN.replace("#", "# ").replace("}", "} "),
    "quoted_first_line": QUOTED_METADATA + "r,l,t\n" + ROWS + ",,\n,,",
    "title_and_capitals": METADATA + "My run,,\n,,\nR, L, T \n" + ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal_commas": METADATA + "r;l;t\n" + ROWS.replace(",", ";").replace(".", ","),
    "extra_columns": METADATA
    + 'x,t,l,r\n"a,b",0.5,20,12.5\n,1.75,1000,-3.25\nTrue,1300.5,640.0,2.2E+03\n',
}


def read_monitor_text(directory, text, name="monitor.csv"):
    return read_monitors([write_file(directory / name, text)])


def assert_is_clean(monitor):
    assert monitor.env == "Hopper-v5"
    assert monitor.history.returns.tolist() == [12.5, -3.25, 2200]
    assert monitor.history.steps.tolist() == [20, 1020, 1660]
    assert monitor.history.seconds.tolist() == [0.5, 1.75, 1300.5]


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_saved_another_way_reads_as_the_clean_one(tmp_path, form):
    monitor = read_monitor_text(tmp_path, SAME_AS_CLEAN[form])
    assert_is_clean(monitor)
    assert not monitor.notes


def test_reads_the_json_monitor_of_2017(tmp_path):
    assert_is_clean(read_monitor_text(tmp_path, JSON_LINES, "0.monitor.json"))


@pytest.mark.parametrize("tail", ["7", "7.5,3", "7.5,30,", "7.5,30,14", '7.5,30,"14', "\0\0"])
def test_a_truncated_last_line_is_skipped_with_a_note(tmp_path, tail):
    monitor = read_monitor_text(tmp_path, CLEAN + tail)
    assert_is_clean(monitor)
    assert "truncated" in monitor.notes[0]


@settings(derandomize=True, deadline=None)
@given(form=st.sampled_from([(CLEAN, "monitor.csv"), (JSON_LINES, "monitor.json")]), data=st.data())
def test_a_live_log_truncated_anywhere_gives_only_true_episodes(tmp_path_factory, form, data):
    text, name = form
    length = data.draw(st.integers(0, len(text)))
    history = read_monitor_text(tmp_path_factory.getbasetemp(), text[:length], name).history
    count = len(history.returns)
    assert history.returns.tolist() == [12.5, -3.25, 2200][:count]
    assert history.steps.tolist() == [20, 1020, 1660][:count]
    assert count >= text[:length].count("\n") - 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("oops,1,2", "return is 'oops'"),
        ("nan,1,2", "return is 'nan'"),
        (",1,2", "return is ''"),
        ("1,2", "2 cells"),
        ("1,5,20,3,5", "5 cells"),
        ('1,"1,000",2', "length is '1,000'"),
        ("1,2.5,2", "length is 2.5"),
        ("1,-2,2", "length is -2"),
        ('"1,2,3', "not CSV"),
    ],
)
def test_a_corrupt_line_is_reported_by_file_and_line(tmp_path, row, message):
    with pytest.raises(UsageError, match=rf"monitor.csv, line 5: .*{message}"):
        read_monitor_text(tmp_path, f"{METADATA}r,l,t\n\n1,1,1\n{row}\n{ROWS}")


def test_a_corrupt_json_line_is_reported_by_line(tmp_path):
    with pytest.raises(UsageError, match=r"monitor.json, line 4: it is not one JSON object"):
        read_monitor_text(tmp_path, JSON_LINES.replace('"lives": 3}', ""), "monitor.json")


def test_a_thousands_point_beside_decimal_commas_is_not_misread(tmp_path):
    with pytest.raises(UsageError, match=r"line 3: length is '1.000'"):
        read_monitor_text(tmp_path, METADATA + "r;l;t\n12,5;1.000;0,5\n")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("monitor.csv", METADATA + ROWS, "no header that names the columns r, l and t"),
        ("monitor.csv", "hello", "no header"),
        ("monitor.json", '{\n  "r": 1\n}\n', "one JSON document"),
    ],
)
def test_a_file_that_is_no_log_is_rejected(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=message):
        read_monitor_text(tmp_path, text, name)


def test_a_file_past_the_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "MAX_BYTES", 20)
    with pytest.raises(UsageError, match="limit for one log file"):
        read_monitor_text(tmp_path, CLEAN)


def test_a_binary_format_is_reported_as_unsupported(tmp_path):
    np.savez(tmp_path / "evaluations.npz", results=[[1.0]])
    (tmp_path / "monitor.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "events.out.tfevents.1").write_bytes(b"\x18\0\0\0\0\0\0\0\xa3\x7fK\rbrain.Event:2")
    for name in ("logs.zip", "monitor.xlsx", "zipped.json"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:  # Uncompressed, so the header shows.
            archive.writestr("monitor.csv", CLEAN)
    for path in [tmp_path, *tmp_path.iterdir()]:
        with pytest.raises(UsageError, match="not supported") as error:
            acktr_tf.compare(path)
        assert "UTF-8" not in str(error.value)


def test_a_utf16_file_is_rejected_with_its_encoding(tmp_path):
    (tmp_path / "monitor.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(UsageError, match="Save it in UTF-8"):
        acktr_tf.compare(tmp_path)
