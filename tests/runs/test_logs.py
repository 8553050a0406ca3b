"""What resuming does to the logs and to the user's files beside them."""

import pytest
from helpers import read_files

from acktr_tf.runs import checkpoints
from acktr_tf.runs.loggers import RunLogger


def resume_logs(run, state=None):
    logger = RunLogger(
        run, "CartPole-v1", 1.0, state or checkpoints.load_latest_checkpoint(run).state
    )
    sizes = logger.sync_files()
    logger.close()
    return sizes


@pytest.mark.parametrize("name", ["monitor.csv", "progress.csv"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: (text + "a note\n").encode(),
    ],
)
def test_a_log_that_was_saved_again_keeps_its_rows_and_is_backed_up(stored_run, name, encode):
    original = (stored_run / name).read_text()
    edited = encode(original + "600,1,2\n")
    (stored_run / name).write_bytes(edited)
    resume_logs(stored_run)
    assert (stored_run / name).read_text() == original
    assert (stored_run / f"{name}.1.bak").read_bytes() == edited


def test_decimal_commas_become_points(stored_run):
    path = stored_run / "progress.csv"
    original = path.read_text()
    path.write_text(original.replace(",", ";").replace(".", ","))
    resume_logs(stored_run)
    assert path.read_text() == original


def test_only_what_the_run_wrote_after_its_checkpoint_is_removed(stored_run):
    state = checkpoints.load_latest_checkpoint(stored_run).state
    for suffix in ("1700000000.host.1.0.v2", "1700000000.123456", "1700000001.host"):
        (stored_run / f"events.out.tfevents.{suffix}").write_text("the user's")
    # Format 1 listed every events file in the directory.
    state.log_sizes["events.out.tfevents.1700000001.host"] = 3
    before = read_files(stored_run)
    resume_logs(stored_run, state)
    with (stored_run / "monitor.csv").open("a") as file:
        file.write("9.0,9,1e-05\n9.")
    *_, new_events = resume_logs(stored_run, state)
    after = read_files(stored_run)
    del after[stored_run / new_events]
    assert after == before
