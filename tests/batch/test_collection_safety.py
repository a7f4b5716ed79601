"""A run loses no file, and a resumed run gives what an uninterrupted one would."""

import functools
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import fastlm
from fastlm.batch import destinations
from fastlm.batch.job import Job
from fastlm.cli import main

BOX = [178.0, 82.0, 270.0, 176.0]
PICTURES = {"crops": "crops", "overlays": "drawn"}
SHIFT = 0


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, astronaut):
    monkeypatch.chdir(tmp_path)
    os.mkdir("p")
    for name in "p/a.jpg", "p/b.bmp", "p/c.jpg":
        Image.fromarray(astronaut[:256, :384]).save(name)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def save(*arguments, inputs="p", detector=None, **options):
    return fastlm.align_files(inputs, detector=detector).save(*arguments, **options)


def snapshot(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@contextmanager
def refused(cause):
    before = snapshot()
    with pytest.raises((OSError, ValueError), match=cause):
        yield
    assert snapshot() == before


def interrupt(*arguments, after=0, **options):
    """Stop a run that has aligned every photo, once it has written `after` of them."""

    def cut_short(results):
        yield from list(results)[:after]
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for kind in destinations.OneFile, destinations.PtsFolder:
            patch.setattr(kind, "write", lambda self, rs, w=kind.write: w(self, cut_short(rs)))
        save(*arguments, **options)


@pytest.fixture
def decoded(monkeypatch):
    names, decode = [], Job._decode
    monkeypatch.setattr(
        Job, "_decode", lambda job, *task: names.append(Path(task[0]).name) or decode(job, *task)
    )
    return names


def test_resuming_redoes_a_replaced_photo(decoded):
    Image.new("RGB", (384, 256)).save("blank.bmp")
    shutil.copystat("p/b.bmp", "blank.bmp")  # the same size and time
    interrupt("r.csv", **PICTURES)
    os.replace("blank.bmp", "p/b.bmp")
    decoded.clear()
    assert save("r.csv", resume=True, **PICTURES) == (3, 2, 1, 0)
    assert decoded == ["b.bmp"] and not list(Path().rglob("b.bmp.*"))


def test_resuming_makes_missing_pictures_again(decoded):
    interrupt("r.csv", **PICTURES)
    before = snapshot("crops"), snapshot("drawn")
    os.remove("crops/a.jpg.face0.png")
    os.remove("drawn/c.jpg.landmarks.jpg")
    decoded.clear()
    save("r.csv", resume=True, **PICTURES)
    assert (snapshot("crops"), snapshot("drawn")) == before
    assert sorted(decoded) == ["a.jpg", "c.jpg"]


def test_resuming_keeps_the_older_pictures_of_an_added_photo():
    interrupt("r.csv", **PICTURES)
    shutil.copy("p/a.jpg", "p/d.jpg")
    Path("crops/d.jpg.face0.png").write_text("mine")
    with refused("already exists"):
        save("r.csv", resume=True, **PICTURES)


def shifted(pixels, by=0):
    return [np.add(BOX, by + SHIFT)]


class Shifter:
    def __init__(self, by, held=None):
        self.by, self.held = by, held

    def __call__(self, pixels):
        return shifted(pixels, self.by)


MAKERS = {
    "lambda": lambda by: eval(f"lambda pixels: shifted(pixels, {by})"),
    "closure": lambda by: lambda pixels: shifted(pixels, by),
    "default": lambda by: lambda pixels, by=by: shifted(pixels, by),
    "partial": lambda by: functools.partial(shifted, by=by),
    "global": lambda by: globals().update(SHIFT=by) or shifted,
    "object": lambda by: Shifter(by, threading.Lock()),
    "method": lambda by: Shifter(by).__call__,
    "unpicklable": lambda by: Shifter(by, (each for each in ())),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_resuming_needs_the_same_detector(kind, decoded):
    for number in range(21):
        shutil.copy("p/a.jpg", f"p/{number}.jpg")
    interrupt("r.csv", detector=MAKERS[kind](0))
    with refused("another detector"):
        save("r.csv", detector=MAKERS[kind](5), resume=True)
    decoded.clear()
    assert save("r.csv", detector=MAKERS[kind](0), resume=True) == (24, 24, 0, 0)
    assert len(decoded) == (24 if kind == "unpicklable" else 8)


def test_a_detector_that_differs_on_one_photo_is_refused():
    for number in range(21):
        shutil.copy("p/a.jpg", f"p/{number}.jpg")
    Image.new("RGB", (300, 300)).save("p/z.jpg")

    def above(height):
        return lambda pixels: [BOX] * (len(pixels) < height)

    interrupt("r.csv", detector=above(999))
    with refused("another detector"):
        save("r.csv", detector=above(299), resume=True)


def test_a_detector_that_counts_its_calls_is_still_the_same():
    calls = []

    def detector(pixels):
        calls.append(1)
        return [BOX]

    interrupt("r.csv", detector=detector)
    assert save("r.csv", detector=detector, resume=True) == (3, 3, 0, 0)


def test_yunet_is_its_file_and_threshold(data_dir):
    from fastlm.detection.yunet import YuNet

    pytest.importorskip("cv2")
    original = data_dir / "yunet" / "yunet_n_dynamic.onnx"
    shutil.copyfile(original, "y.onnx")
    with refused("replace the input"):
        save("y.onnx", "csv", detector=YuNet("y.onnx"), overwrite=True)
    interrupt("r.csv", detector=YuNet("y.onnx"))
    Path("y.onnx").write_bytes(original.read_bytes() + b"\x32\x01x")  # an ONNX doc_string
    for other in YuNet("y.onnx"), YuNet(original, 0.5):
        with refused("another detector"):
            save("r.csv", detector=other, resume=True)
    assert save("r.csv", detector=YuNet(original), resume=True) == (3, 3, 0, 0)


def test_box_rows_match_a_photo_or_stop_the_run():
    os.rename("p/c.jpg", "p/D.JPG")
    rows = "image,x0,y0,x1,y1\na.jpg,178,82,270,176\n{},178,82,270,176\n"
    Path("boxes.csv").write_text(rows.format("D.jpg"))
    assert "p/D.JPG,ok" in run("align", "p", "--boxes", "boxes.csv").stdout
    Path("boxes.csv").write_text(rows.format("D.png"))
    result = run("align", "p", "--boxes", "boxes.csv")
    assert result.exit_code == 1 and "boxes.csv:3" in result.stderr and "D.png" in result.stderr


@pytest.mark.parametrize("name", ["a.pts", "a.jpg.pts", "a.face2.pts", "a.jpg.face2.pts", "a.PTS"])
def test_labels_saved_during_a_run_are_kept(name):
    def detector(pixels):
        Path("p", name).write_text("mine")
        return [BOX]

    with pytest.raises(FileExistsError, match=name):
        save("p", detector=detector)
    assert Path("p", name).read_text() == "mine"
    with refused("already exists"):
        save("p", detector=detector, resume=True)
    save("p", detector=detector, resume=True, overwrite=True)
    assert len(fastlm.read_dataset("p")) == 3


@pytest.mark.parametrize("name", ["a.pts", "c.pts"])
def test_resuming_tells_its_own_labels_from_edited_ones(name):
    save("whole")
    interrupt("out", after=2)
    Path("out", name).write_text("mine")
    with refused("already exists"):
        save("out", resume=True)
    Path("out", name).write_bytes(Path("whole", name).read_bytes()[:50])  # as on a full disk
    save("out", resume=True)
    assert sorted(snapshot("out").values()) == sorted(snapshot("whole").values())


@pytest.mark.parametrize("output", ["p", "out"])
def test_overwriting_keeps_the_labels_of_other_photos(output):
    save(output)
    Path(output, "a.face2.pts").write_text("mine")
    before = snapshot(output)
    Image.open("p/a.jpg").save("p/a.png")
    save(output, inputs="p/a.png", overwrite=True)
    assert before.items() <= snapshot(output).items() and Path(output, "a.png.pts").exists()
    save(output, overwrite=True)
    written = sorted(path.name for path in Path(output).glob("*.pts"))
    assert written == ["a.jpg.pts", "a.png.pts", "b.pts", "c.pts"]


def test_a_photo_named_like_a_further_face_keeps_its_labels():
    shutil.copy("p/a.jpg", "p/a.face2.jpg")
    Path("p/a.face2.pts").write_text("mine")
    save("p", inputs="p/a.jpg", overwrite=True)
    assert Path("p/a.face2.pts").read_text() == "mine"


def test_a_face_is_not_labelled_twice():
    save("p")
    os.rename("p/a.pts", "p/a.jpg.pts")
    with refused("a.jpg.pts already exists"):
        save("p", inputs="p/a.jpg")
    save("p", inputs="p/a.jpg", overwrite=True)
    assert len(fastlm.read_dataset("p")) == 3


@pytest.mark.parametrize(
    ("output", "journal"), [("r.csv", "r.csv.partial"), ("out", "out/fastlm.partial")]
)
def test_a_run_refused_for_the_lock_changes_nothing(output, journal):
    interrupt(output, **PICTURES)
    before = snapshot()
    with closing(sqlite3.connect(journal)) as database:
        database.execute("BEGIN EXCLUSIVE")
        with pytest.raises(OSError, match="in use by another run"):
            save(output, overwrite=True, **PICTURES)
    assert snapshot() == before


@pytest.mark.parametrize("output", [None, "r.csv", "out", "new/out"])
def test_a_run_refused_for_a_folder_changes_nothing(output):
    interrupt("r.csv", **PICTURES)
    with refused("a.jpg"):
        save(output, overlays="drawn", crops="p/a.jpg", overwrite=True)
    with refused("already exists|unfinished"):
        save(output, overlays="new", crops="crops")


@pytest.mark.parametrize("kind", [None, os.symlink, os.link])
@pytest.mark.parametrize("target", ["p/a.jpg", "boxes.csv", "list.txt", "m.flm"])
def test_no_input_is_replaced(target, kind, request):
    if kind is os.symlink:
        request.getfixturevalue("symlinks")
    Path("boxes.csv").write_text("image,x0,y0,x1,y1\np/a.jpg,178,82,270,176\n")
    Path("list.txt").write_text("p/a.jpg")
    shutil.copyfile(Path(fastlm.__file__).with_name("models") / "face68.flm", "m.flm")
    if kind:
        kind(os.path.abspath(target), "link.csv")
    before = snapshot()
    inputs = "list.txt", "--boxes", "boxes.csv", "--model", "m.flm"
    output = "link.csv" if kind else target
    result = run("align", *inputs, "-o", output, "--format", "csv", "--overwrite")
    assert result.exit_code == 1 and "replace the input" in result.stderr and snapshot() == before


@pytest.mark.parametrize("name", ["crops/a.jpg.face0.png", "out/a.pts"])
def test_a_linked_input_is_not_deleted_as_old_output(name, symlinks):
    os.renames("p/c.jpg", name)
    os.symlink(os.path.abspath(name), "p/c.jpg")
    with refused("replace the input"):
        save("out", crops="crops", overwrite=True)


def test_the_demo_keeps_its_model():
    shutil.copyfile(Path(fastlm.__file__).with_name("models") / "face68.flm", "m.png")
    assert (
        "replace the input" in run("demo", "--model", "m.png", "-o", "m.png", "--overwrite").stderr
    )


def test_pictures_are_not_the_next_runs_photos():
    save("r.csv", crops="p/crops", overlays="p")
    assert save("next.csv").photos == 3
    assert save("again.csv", crops="p/others").photos == 3
    assert save("crops.csv", inputs="p/crops", crops="p/crops").photos == 3


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no FIFOs")
def test_a_pipe_named_like_a_photo_fails_alone():
    os.mkfifo("p/f.jpg")
    # Should the run wait for a writer, this ends the wait, with another error.
    timer = threading.Timer(20, lambda: os.close(os.open("p/f.jpg", os.O_RDWR)))
    timer.start()
    errors = [result.error for result in fastlm.align_files("p")]
    timer.cancel()
    assert errors == ["", "", "", "a pipe or a device, not a file"]


class Unloadable(Shifter):
    def __reduce__(self):
        return __import__, ("a_module_that_workers_lack",)


def test_a_job_that_workers_cannot_load_leaves_the_cluster_whole(distributed, monkeypatch):
    save("r.csv", **PICTURES)
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        plugins = set(cluster.scheduler.worker_plugins)
        collection = fastlm.align_files("p", detector=Unloadable(0), client=client)
        with refused("a_module_that_workers_lack"):
            collection.save("r.csv", overwrite=True, **PICTURES)
        assert set(cluster.scheduler.worker_plugins) == plugins
        # A killed run can't tidy up, and a later worker may lack even fastlm.
        monkeypatch.setattr(client, "unregister_worker_plugin", lambda name: None)
        with pytest.raises(OSError):
            list(collection)
        with monkeypatch.context() as patch:
            for name in [name for name in sys.modules if name.startswith("fastlm")]:
                patch.setitem(sys.modules, name, None)
            cluster.scale(2)
            client.wait_for_workers(2, timeout=60)
