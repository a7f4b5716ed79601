"""What only Windows has: drives, paths in any letter case, files held open, and its own shells."""

import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fastlm
from fastlm.cli import main
from fastlm.io.atomic import atomic_write
from fastlm.io.video import write_video

pytestmark = pytest.mark.skipif(os.name != "nt", reason="needs Windows' drives and file locks")

PHOTO = Path(str(files("fastlm") / "cli" / "demo.jpg"))


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "photos/a", "photos/b":
        os.makedirs(folder)
        shutil.copyfile(PHOTO, f"{folder}/face.jpg")


@pytest.fixture
def apart(tmp_path):
    """Two photos, on two drives."""
    if PHOTO.drive == tmp_path.drive:
        pytest.skip("fastlm and the temporary folder are on the same drive")
    return [PHOTO, tmp_path / "photos/a/face.jpg"]


def under(folder, photo):
    return Path(folder, photo.drive[0], *photo.parts[1:])


def listed(folder):
    return sorted(path.as_posix() for path in Path(folder).rglob("*") if path.is_file())


def command(*arguments, **environment):
    arguments = [sys.executable, "-m", "fastlm", *arguments]
    run = subprocess.run(arguments, capture_output=True, env={**os.environ, **environment})
    assert run.returncode == 0, run.stderr
    return run.stdout.decode()


def test_photos_on_two_drives(apart):
    collection = fastlm.align_files(apart)
    assert collection.save("r.csv") == collection.save("out", crops="out") == (2, 2, 0, 0)
    rows = Path("r.csv").read_text("utf-8").splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == [PHOTO.as_posix(), "photos/a/face.jpg"]
    assert listed("out") == sorted(
        under("out", photo).with_suffix(ending).as_posix()
        for photo in apart
        for ending in (".pts", ".jpg.face0.png")
    )
    assert fastlm.read_dataset("r.csv").images[0].samefile(PHOTO)
    assert [len(each.faces) for each in fastlm.align_files(apart, boxes="r.csv")] == [1, 1]


@pytest.mark.parametrize("name", ["a.csv", "a.xml", "a.json", "a.tps", "out"])
def test_labels_of_photos_on_two_drives(apart, name):
    points = np.arange(10, 18).reshape(2, 2, 2)
    fastlm.write_dataset(fastlm.Dataset(apart, points), name)
    data = fastlm.read_dataset(name)
    found = {image.resolve(): row for image, row in zip(data.images, data.points, strict=True)}
    for photo, expected in zip(apart, points, strict=True):
        image = under("out", photo) if name == "out" else photo
        np.testing.assert_allclose(found[image.resolve()], expected)


def test_a_folder_in_two_letter_cases_is_one_folder():
    collection = fastlm.align_files(["photos/a", "PHOTOS/b", "Photos/a/face.jpg"])
    assert collection.save("out", crops="out") == (2, 2, 0, 0)
    assert listed("photos") == ["photos/a/face.jpg", "photos/b/face.jpg"]
    assert listed("out") == [
        f"out/{n}/face.{end}" for n in "ab" for end in ("jpg.face0.png", "pts")
    ]
    again = fastlm.align_files(["photos/a/face.jpg", "OUT/a/face.jpg.face0.png"])
    assert again.save("r.csv", crops="out").photos == 1


def test_an_open_output_is_refused_before_the_work():
    Path("r.csv").write_text("mine")
    with open("r.csv"), pytest.raises(OSError, match=r"r\.csv cannot be written"):
        fastlm.align_files("photos").save("r.csv", overwrite=True)
    assert sorted(os.listdir()) == ["photos", "r.csv"] and Path("r.csv").read_text() == "mine"


def write_table(path):
    with atomic_write(path) as file:
        file.write(b"x" * 100)


def write_clip(path):
    pytest.importorskip("av")
    with write_video(path, 25) as write:
        write(np.zeros((48, 64, 3), np.uint8))


@pytest.mark.parametrize(("name", "write"), [("r.csv", write_table), ("r.mp4", write_clip)])
def test_work_is_kept_beside_a_file_that_is_open(name, write):
    Path(name).write_text("mine")
    with open(name), pytest.raises(OSError, match="in use") as error:
        write(name)
    kept = str(error.value).split()[-1]
    assert set(os.listdir()) == {"photos", name, kept} and Path(name).read_text() == "mine"
    write(name)
    assert Path(name).read_bytes() == Path(kept).read_bytes()


def test_a_forbidden_folder_is_refused_at_once(monkeypatch):
    tries = []

    def forbidden(path, *args, **options):
        tries.append(path)
        assert len(tries) < 10
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "open", forbidden)
    run = CliRunner().invoke(main, ["demo", "-o", "r.jpg"], catch_exceptions=False)
    assert "r.jpg cannot be written: Permission denied" in run.stderr


def test_results_may_go_to_nul():
    assert fastlm.align_files("photos").save("NUL", crops="crops") == (2, 2, 0, 0)
    assert sorted(os.listdir()) == ["crops", "photos"]


def test_arguments_arrive_as_typed_but_for_the_home_folder(tmp_path):
    for name in "b[1].jpg", "b1.jpg", "$OS.jpg":
        shutil.copyfile(PHOTO, name)
    Path("photos/a/Thumbs.db").touch()
    inputs = "b[1].jpg", "$OS.jpg", "photos/a/*", "~/photos/b"
    rows = command("align", *inputs, USERPROFILE=str(tmp_path)).splitlines()[1:]
    names = [row.split(",")[0] for row in rows]
    assert names == ["b[1].jpg", "$OS.jpg", "photos/a/face.jpg", "photos/b/face.jpg"]


def test_redirected_text_is_utf8_with_plain_newlines():
    assert command("demo", "-o", "日本.jpg").endswith(" 日本.jpg\n")
