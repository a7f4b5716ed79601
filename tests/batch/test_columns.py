"""What outputs hold besides the points, for both markups."""

import csv
import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from footage import encode
from PIL import Image

import fastlm
from fastlm.cli import main

EVERYTHING = "depth", "Pose, measures", "expressions,pose,detection_score"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, astronaut):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 64)).save("a.png")
    Image.fromarray(astronaut[:256, 100:356]).save("b.png")


def collection(name="face478", **options):
    return fastlm.align_files(["a.png", "b.png"], fastlm.load(name), **options)


def run(*arguments):
    return CliRunner().invoke(main, arguments)


def rows_of(text):
    rows = list(csv.DictReader(text.splitlines()))
    assert not any(None in (*row, *row.values()) for row in rows)  # all are of one length
    return rows


@pytest.fixture
def faces(photos):
    return fastlm.Faces.concatenate([result.faces for result in collection()])


def named(faces):
    pose = dict(zip(("yaw", "pitch", "roll"), faces.pose().T, strict=True))
    groups = {"pose": pose, "measures": faces.measures(), "expressions": faces.expressions()}
    return {group: {k: v.item() for k, v in each.items()} for group, each in groups.items()}


def test_a_table_holds_what_is_asked_and_reads_back(tmp_path, faces):
    collection().save("out.csv", columns=EVERYTHING)
    empty, row = rows_of((tmp_path / "out.csv").read_text())
    assert set(list(empty.values())[2:]) == {""}
    assert list(row)[3:9] == [
        "score",
        "detection_score",
        "yaw",
        "pitch",
        "roll",
        "left_eye_opening",
    ]
    for group in named(faces).values():
        assert {name: float(row[name]) for name in group} == pytest.approx(group, abs=0.006)
    assert float(row["z477"]) == pytest.approx(faces.depth[0, 477], abs=0.006)
    assert float(row["detection_score"]) == pytest.approx(faces.detection_scores[0], abs=1e-4)
    np.testing.assert_allclose(fastlm.read_dataset("out.csv").points, faces.points, atol=0.006)


@pytest.mark.parametrize("columns", [(), EVERYTHING])
def test_json_and_npz_hold_depth_unasked(tmp_path, faces, columns):
    for suffix in "json", "jsonl", "npz":
        collection().save(f"out.{suffix}", columns=columns)
    photos = json.loads((tmp_path / "out.json").read_text())
    assert photos == [*map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())]
    (face,), arrays = photos[1]["faces"], dict(np.load("out.npz"))
    for name in "points", "confidence", "depth":
        np.testing.assert_allclose([face[name]], getattr(faces, name), atol=0.006)
        np.testing.assert_array_equal(arrays[name], getattr(faces, name))
    assert arrays["detection_scores"] == faces.detection_scores
    assert face["detection_score"] == pytest.approx(faces.detection_scores[0], abs=1e-4)
    assert ("pose" in face) == ("pose" in arrays) == bool(columns)
    for name, group in named(faces).items() if columns else ():
        assert face[name] == pytest.approx(group, abs=0.006)
        assert dict(zip(arrays[f"{name}_names"], arrays[name][0], strict=True)) == group


def test_given_boxes_have_no_detection_score(tmp_path):
    (tmp_path / "boxes.csv").write_text("image,x0,y0,x1,y1\nb.png,78,85,172,178\n")
    boxed = collection("face68", boxes="boxes.csv")
    assert fastlm.Faces.concatenate([result.faces for result in boxed]).detection_scores is None
    for suffix in "csv", "json", "npz":
        boxed.save(f"out.{suffix}", columns="detection_score")
    assert rows_of((tmp_path / "out.csv").read_text())[1]["detection_score"] == ""
    (face,) = json.loads((tmp_path / "out.json").read_text())[1]["faces"]
    assert face["detection_score"] is None and "depth" not in face
    assert np.isnan(dict(np.load("out.npz"))["detection_scores"]).tolist() == [True]


def test_the_mesh_in_pts_files_pictures_and_evaluation(tmp_path, faces):
    pictures = "--crops", "crops", "--overlays", "drawn"
    assert run("align", "b.png", "--model", "face478", "-o", "pts", *pictures).exit_code == 0
    assert (tmp_path / "crops/b.png.face0.png").exists()
    shutil.copy("b.png", "pts")
    np.testing.assert_allclose(fastlm.read_dataset("pts").points, faces.points, atol=0.01)
    fastlm.write_dataset(fastlm.Dataset(["b.png"], faces.to_markup("ibug68").points), "68.csv")
    for labels in "pts", "68.csv":
        result = run("evaluate", labels, "--model", "face478", "--overlays", "worst", "--overwrite")
        assert result.exit_code == 0 and "Failures above 10%: 0.00%" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--columns gaze -o out.csv", "each of the columns"),
        ("--columns depth -o out.csv", "use face478"),
        ("--columns expressions -o out.npz", "use face478"),
        ("--columns pose -o out", ".pts files hold only points"),
    ],
)
def test_impossible_columns_are_refused_before_the_work(tmp_path, options, message):
    result = run("align", "b.png", *options.split())
    assert result.exit_code == 1 and message in result.stderr
    assert not list(tmp_path.glob("out*"))


def test_track_writes_the_same_columns(tmp_path, astronaut):
    pytest.importorskip("av")
    encode(tmp_path / "clip.mp4", [astronaut[:256, 100:356], np.zeros((256, 256, 3), np.uint8)])
    track = "track", "clip.mp4", "--model", "face478", "-o"
    plain = rows_of(run(*track, "-").stdout)[0]
    assert list(plain)[:8] == ["frame", "time", "id", "score", "yaw", "pitch", "roll", "box_x0"]
    row, empty = rows_of(run(*track, "-", "--columns", "pose,measures,expressions,depth").stdout)
    assert plain.items() < row.items() and len(row) == len(plain) + 5 + 52 + 478
    assert float(row["mouthSmileLeft"]) > 0.5 and empty["mouthSmileLeft"] == ""
    assert "needs a table" in run(*track, "out.mp4", "--columns", "pose").stderr
    row = rows_of(run(*track, "-", "--columns", "detection_score").stdout)[0]
    assert float(row["detection_score"]) > 0.5
