import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import TESTS
from results.sample_logs import write_monitor, write_run

from acktr_tf.cli.main import main
from acktr_tf.runs.metrics import COLUMNS

ROOT = TESTS.parent
DOCS = ROOT / "docs"
TINY = ["--steps=16", "--num_envs=2", "--rollout_steps=8", "--cores=1"]
MY_ENVS = """
import gymnasium
gymnasium.register("Maze-v0", lambda size: gymnasium.make("FrozenLake-v1", desc=["S" + "F" * size]))
"""


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def extract_commands(page, program):
    """Returns the arguments of each call of `program` in the page's shell examples."""
    lines = (
        "".join(extract_code_blocks(page, "sh"))
        .replace("\\\n", "")
        .replace("&&", "\n")
        .splitlines()
    )
    calls = [line.strip() for line in lines if line.strip().startswith(program)]
    return [shlex.split(call.removeprefix(program), comments=True) for call in calls]


def run_doc_examples(page):
    for block in extract_code_blocks(page, "yaml"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    for arguments in extract_commands(page, "acktr "):
        main(arguments + TINY if arguments[0] == "train" else arguments)
    exec("\n".join(extract_code_blocks(page, "python")), {"__name__": "example"})


@pytest.fixture(scope="module")
def readme_directory(tmp_path_factory, needs_gl):
    directory = tmp_path_factory.mktemp("readme")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_doc_examples(ROOT / "README.md")
    return directory


def test_the_readmes_examples_run(readme_directory):
    for output_path in ("hopper.mp4", "hopper_policy/saved_model.pb", "report.html"):
        assert (readme_directory / output_path).exists()


@pytest.mark.parametrize(
    ("page", "output_paths"),
    [
        ("training", ["runs/breakout/progress.csv", "runs/cartpole/progress.csv"]),
        ("exporting", ["hopper.mp4", "hopper_policy", "pendulum_policy"]),
        ("custom", ["runs/maze/progress.csv", "wide_policy"]),
        ("pixels", ["runs/reacher/progress.csv"]),
        ("comparing", ["atari.html", "pong.png", "curves.png"]),
        ("settings", ["runs/a2c/config.json"]),
        ("trainer", ["runs/trainer/progress.csv"]),
        ("from-stable-baselines3", ["runs/tuned/progress.csv", "cartpole.tflite"]),
        ("kfac", ["digits.keras"]),
    ],
)
def test_a_pages_examples_run(page, output_paths, readme_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(readme_directory / "runs/hopper", "runs/hopper")
    (tmp_path / "my_envs.py").write_text(MY_ENVS)
    for run in ("runs/atari/pong", "runs/pong"):
        write_run(tmp_path / run, [-21, -20], env="PongNoFrameskip-v4")
    write_run(tmp_path / "runs/walker", [5, 9], env="Walker2d-v5")
    for log, game in (("baselines_logs/pong", "Pong"), ("sb3_logs/breakout", "Breakout")):
        write_monitor(tmp_path / log / "0.monitor.csv", [1, 2], env=f"{game}NoFrameskip-v4")
    run_doc_examples(DOCS / f"{page}.md")
    assert [
        output_path for output_path in output_paths if not (tmp_path / output_path).exists()
    ] == []


@pytest.mark.parametrize(
    "command", extract_commands(DOCS / "suites.md", "acktr suite "), ids=" ".join
)
def test_a_suites_example_plans_jobs(command, tmp_path, capsys):
    main(["suite", *command, f"--out={tmp_path}", "--dry_run"])
    assert "seed0" in capsys.readouterr().out


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda p: p.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r'(?<!")]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_metric_is_explained():
    table = (DOCS / "training.md").read_text().split("## Metrics")[1]
    assert [name for name in COLUMNS if f"`{name}`" not in table] == []
