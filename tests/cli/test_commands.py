import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import fastlm
from fastlm.cli import main
from fastlm.learning.run import Run

BOX = [178, 82, 270, 176]
TRAIN = "train", "labels.csv", "-o", "m.flm", "--no-faces", "--set", "epochs=2"


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def labels(astronaut):
    """Four copies of a face, whose labels are further and further off."""
    names = [f"{number}.bmp" for number in range(4)]
    for name in names:
        Image.fromarray(astronaut[:256, :384]).save(name)
    points = fastlm.load().align(astronaut, BOX).points + np.arange(4)[:, None, None]
    fastlm.write_dataset(fastlm.Dataset(names, points, np.tile(BOX, (4, 1))), "labels.csv")


def test_help_does_not_import_numba():
    command = [sys.executable, "-X", "importtime", "-m", "fastlm", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "click" in process.stderr and "numba" not in process.stderr
    assert all(name in process.stdout for name in ("demo", "align", "track", "train", "search"))


def test_every_option_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    for name in main.list_commands(None):
        section = manual.split(f"\n## {name}\n")[1].split("\n## ")[0] + manual.split("\n## ")[0]
        for parameter in main.get_command(None, name).params:
            assert parameter.param_type_name == "argument" or parameter.opts[0] in section


def test_version_and_info():
    assert fastlm.__version__ in run("--version").stdout
    assert "68 landmarks" in run("info").stdout


def test_demo_keeps_earlier_pictures():
    Path("fastlm-demo.jpg").write_text("mine")
    assert "Found 1 face with 68" in run("demo").stdout
    assert Image.open("fastlm-demo-2.jpg").size == (512, 512)
    assert run("demo", "-o", "fastlm-demo.jpg").exit_code == 1
    assert Path("fastlm-demo.jpg").read_text() == "mine"


def test_evaluate(labels):
    result = run("evaluate", "labels.csv", "-o", "ced.png", "--overlays", "bad", "--worst", "2")
    assert result.stdout == f"{fastlm.evaluate(fastlm.load(), fastlm.read_dataset('labels.csv'))}\n"
    assert [line[-12:] for line in result.stderr.splitlines()] == ["labels.csv:5", "labels.csv:4"]
    assert Image.open("ced.png").format == "PNG" and len(os.listdir("bad")) == 2
    trimmed = run("evaluate", "labels.csv", "--normaliser", "pupils", "--trim", "0.25").stdout
    assert "pupil distance; 3 faces" in trimmed


def test_training_resumes_and_saves_before_it_evaluates(labels, monkeypatch):
    finish_step = Run.finish_step

    def interrupted(*arguments, **options):
        finish_step(*arguments, **options)
        raise KeyboardInterrupt

    options = *TRAIN, "--validation", "0.25", "--mirror", "none", "--terms", "mine"
    with monkeypatch.context() as patch:
        patch.setattr(Run, "finish_step", interrupted)
        assert run(*options).exit_code == 1
    assert not os.path.exists("m.flm")
    saved, evaluate = [], fastlm.evaluate
    monkeypatch.setattr(
        fastlm, "evaluate", lambda *pair: saved.append(os.path.exists("m.flm")) or evaluate(*pair)
    )
    result = run(*options)
    assert "Resuming" in result.stderr and "1 faces" in result.stdout and saved == [True]
    assert not os.path.exists("m.flm.checkpoint")
    model = fastlm.load("m.flm")
    assert (model.info["terms"], model.markup.mirror, model.finds_faces) == ("mine", None, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "gone.csv", "-o", "labels.csv"], "already exists"),
        (["train", "gone.csv", "-o", "gone/m.flm"], "cannot be written"),
        ([*TRAIN, "--test", "gone.csv"], "gone.csv does not exist"),
        ([*TRAIN, "--set", "speed=1"], "no setting 'speed'"),
        ([*TRAIN, "--mirror", "0:99"], "from 0 to 67"),
        (["evaluate", "labels.csv", "-o", "ced.pdf"], ".png or .jpg"),
        (["info", "labels.csv"], "not a fastlm model"),
    ],
)
def test_errors_are_one_line(labels, arguments, cause):
    result = run(*arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1) and cause in result.stderr


@pytest.mark.parametrize("victim", ["labels.csv", "2.bmp"])
def test_training_does_not_replace_its_inputs(labels, victim):
    before = Path(victim).read_bytes()
    result = run("train", "labels.csv", "-o", victim, "--overwrite")
    assert result.exit_code == 1 and "would replace the input" in result.stderr
    assert Path(victim).read_bytes() == before


def test_a_curve_does_not_replace_a_labelled_photo(astronaut):
    Image.fromarray(astronaut).save("a.png")
    points = fastlm.load().align(astronaut, BOX).points
    fastlm.write_dataset(fastlm.Dataset(["a.png"], points), "labels.csv")
    result = run("evaluate", "labels.csv", "-o", "a.png", "--overwrite")
    assert result.exit_code == 1 and "would replace the input" in result.stderr
