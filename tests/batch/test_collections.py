import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import fastlm
from fastlm.batch.job import Job
from fastlm.cli import main

BOX = [178.0, 82.0, 270.0, 176.0]
STATUSES = {
    "a/face.jpg": "ok",
    "a/face.png": "ok",
    "b/face.jpg": "ok",
    "broken.jpg": "failed",
    "cut.jpg": "failed",
    "wall.jpg": "no_face",
}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, astronaut):
    """A folder in which b/face.jpg has two faces."""
    monkeypatch.chdir(tmp_path)
    for folder in "photos/a", "photos/b":
        os.makedirs(folder)
    top = astronaut[:256, :384]
    Image.fromarray(top).save("photos/a/face.jpg", quality=95)
    Image.fromarray(top).save("photos/a/face.png", compress_level=0)
    Image.fromarray(np.hstack([top, top])).save("photos/b/face.jpg", quality=95)
    Image.new("RGB", (90, 90), "grey").save("photos/wall.jpg")
    Path("photos/broken.jpg").write_text("not a photo")
    Path("photos/cut.jpg").write_bytes(Path("photos/a/face.jpg").read_bytes()[:3000])
    rows = [(name, BOX) for name in STATUSES if name != "wall.jpg"]
    write_boxes([*rows, ("b/face.jpg", np.add(BOX, [384, 0, 384, 0]))])


def write_boxes(rows):
    with open("boxes.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image", "x0", "y0", "x1", "y1"], *([n, *b] for n, b in rows)])


def align(*arguments):
    return CliRunner().invoke(main, ["align", *arguments], catch_exceptions=False)


def boxed(*arguments):
    return align("photos", "--boxes", "boxes.csv", *arguments)


def read(path):
    return Path(path).read_bytes()


def many(count):
    """Link to a photo many times, each with a box of its own."""
    os.mkdir("many")
    for number in range(count):
        os.link("photos/a/face.jpg", f"many/{number:05}.jpg")
    write_boxes((f"{number:05}.jpg", np.add(BOX, number % 97 / 10)) for number in range(count))
    return fastlm.align_files("many", boxes="boxes.csv")


@pytest.mark.parametrize("boxes", ["boxes.csv", None])
def test_results_match_the_model(boxes):
    results = list(fastlm.align_files("photos", boxes=boxes))
    assert [(Path(os.path.relpath(r.path, "photos")).as_posix(), r.status) for r in results] == [
        *STATUSES.items()
    ]
    assert [len(result.faces) for result in results] == [1, 1, 2, 0, 0, 0]
    expected = fastlm.load().align("photos/a/face.png", boxes and BOX)
    for column in "points", "boxes", "scores", "confidence":
        np.testing.assert_array_equal(getattr(results[1].faces, column), getattr(expected, column))
    assert abs(results[0].faces.points - expected.points).mean() < 0.5


@pytest.mark.parametrize("options", [{"boxes": "boxes.csv"}, {"min_size": 400}])
def test_a_large_turned_photo(astronaut, options):
    large = Image.fromarray(astronaut[:255, :383]).resize((383 * 5, 255 * 5), Image.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.ROTATE_90).save("large.jpg", quality=95, exif=exif)
    write_boxes([("large.jpg", np.multiply(BOX, 5))])
    (result,) = fastlm.align_files("large.jpg", **options)
    expected = fastlm.load().align(large, np.multiply(BOX, 5))
    assert abs((result.faces.points - expected.points).mean((0, 1))).max() < 1.5


@pytest.mark.parametrize("sizes", [None, (90, 90, 200, 90, 90, 90, 90, 400)])
def test_a_result_does_not_depend_on_its_chunk(sizes):
    Image.fromarray(np.full((200, 200), np.nan, np.float32)).save("nan.tif")
    paths = [*(f"photos/{name}" for name in STATUSES), "nan.tif", "large.jpg"]
    Image.open(paths[0]).resize((1001, 667)).save("large.jpg")
    boxes = [np.float32([[170, 80, 170 + size, 80 + size]]) for size in sizes or ()]
    job, tasks = Job(fastlm.load()), list(zip(paths, boxes or [None] * 8, strict=True))
    for task, together in zip(tasks, job(tasks), strict=True):
        (alone,) = job([task])
        assert (alone.path, alone.error) == (together.path, together.error)
        assert alone.table.tobytes() == together.table.tobytes()
    assert sizes is None or "NaN" in job(tasks)[6].error  # only a box has those pixels fitted


def test_a_detector_gets_colour():
    def detector(pixels):
        assert (pixels[..., 0] != pixels[..., 2]).any()
        return [BOX]

    (result,) = fastlm.align_files("photos/a/face.jpg", detector=detector)
    assert result.faces.boxes.tolist() == [BOX]


def test_bad_files_are_named_and_the_run_goes_on():
    run = boxed()
    assert run.exit_code == 1
    assert "broken.jpg: corrupt" in run.stderr and "cut.jpg: cannot be decoded" in run.stderr
    assert run.stderr.endswith("Photos: 6 (1 without a face, 2 failed). Faces: 4.\n")
    header, *rows = csv.reader(run.stdout.splitlines())
    assert ",".join(header[:10]) == "image,status,face,score,box_x0,box_y0,box_x1,box_y1,x0,y0"
    assert {len(row) for row in rows} == {len(header)} == {8 + 136}
    assert {row[0].removeprefix("photos/"): row[1] for row in rows} == STATUSES
    assert [row[2] for row in rows] == ["0", "0", "0", "1", "", "", ""]
    assert align("photos/a", "photos/wall.jpg", "--boxes", "boxes.csv").exit_code == 0


def test_every_format_holds_the_same_faces():
    collection = fastlm.align_files("photos", boxes="boxes.csv")
    expected = fastlm.Faces.concatenate([result.faces for result in collection])
    os.mkdir("out")
    for name in "out/r.CSV", "out/r.jsonl", "out/r.json", "out/r.npz", "photos":
        assert collection.save(name) == (6, 4, 1, 2)
    assert len(os.listdir("out")) == 4
    for name in "out/r.CSV", "photos":
        data = fastlm.read_dataset(name)
        np.testing.assert_allclose(data.points, expected.points, atol=0.006)
        assert data.images[-1].samefile("photos/b/face.jpg")
    assert Path("photos/b/face.face2.pts").exists() and Path("photos/a/face.png.pts").exists()
    listed = json.loads(read("out/r.json"))
    assert listed == [json.loads(line) for line in read("out/r.jsonl").splitlines()]
    assert [bool(photo["error"]) for photo in listed] == [0, 0, 0, 1, 1, 0]
    faces = [face for photo in listed for face in photo["faces"]]
    with np.load("out/r.npz") as arrays:
        assert arrays["images"].tolist() == [f"../photos/{name}" for name in STATUSES]
        assert arrays["status"].tolist() == [*STATUSES.values()]
        assert arrays["image_index"].tolist() == [0, 1, 2, 2]
        keys = {"points": "points", "box": "boxes", "score": "scores", "confidence": "confidence"}
        for key, column in keys.items():
            np.testing.assert_array_equal(arrays[column], getattr(expected, column))
            np.testing.assert_allclose([face[key] for face in faces], arrays[column], atol=0.006)


def test_odd_names_stay_text_and_read_back():
    not_on_windows = [] if os.name == "nt" else ['a,"b".jpg', "e\nf.jpg"]
    names = sorted(["=1+1.jpg", " @a.jpg", "c;=d.jpg", "日本%s.jpg", *not_on_windows])
    for name in names:
        os.link("photos/a/face.jpg", name)
    fastlm.align_files("*.jpg", detector=lambda pixels: [BOX]).save("r.csv")
    assert [image.name for image in fastlm.read_dataset("r.csv").images] == names
    assert b"\n./=1+1.jpg," in read("r.csv") and b'\n"c;=d.jpg",' in read("r.csv")


def test_pictures_mirror_the_folders_and_are_never_inputs():
    options = "--overlays", "photos/drawn", "--crops", "crops"
    first = boxed(*options)
    assert Image.open("photos/drawn/b/face.jpg.landmarks.jpg").size == (768, 256)
    assert len(list(Path("photos/drawn").rglob("*.jpg"))) == 3
    assert Image.open("crops/b/face.jpg.face1.png").size == (112, 112)
    assert "already exists" in boxed(*options).stderr
    Path("crops/a/face.jpg.face7.png").touch()
    assert boxed(*options, "--overwrite").stdout == first.stdout
    assert sorted(os.listdir("crops/a")) == ["face.jpg.face0.png", "face.png.face0.png"]


def test_a_name_too_long_for_its_picture_fails_alone():
    prefix = "\\\\?\\" if os.name == "nt" else ""  # lifts the limit on a whole path's length
    os.link("photos/a/face.jpg", prefix + os.path.abspath(f"photos/a/{'x' * 250}.jpg"))
    assert fastlm.align_files("photos/a").save("r.csv", crops="crops") == (3, 2, 0, 1)


@pytest.mark.parametrize(("output", "kept"), [("r.csv", "r.csv"), ("photos", "photos/wall.pts")])
def test_nothing_is_overwritten_unasked(output, kept):
    Path(kept).write_text("mine")
    for options in (), ("--resume",):
        run = boxed("-o", output, *options)
        assert run.exit_code == 1 and str(Path(kept)) in run.stderr and read(kept) == b"mine"
    boxed("-o", output, "--overwrite")
    assert len(fastlm.read_dataset(output)) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "r.xlsx"], "use one of .csv"),
        (["-o", "gone/r.csv"], "cannot be written"),
        (["--resume"], "give -o FILE"),
        (["--format", "pts"], "need a folder"),
        (["--min-size", "nan"], "min_size"),
        (["--min-size", "1"], "min_size"),
        (["--model", "gone.flm"], "neither a model file"),
        (["fotos"], "does not exist"),
    ],
)
def test_bad_options_give_one_line(options, cause):
    run = align("photos", *options)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (1, "", 1) and cause in run.stderr


@pytest.mark.parametrize("output", ["r.csv", "r.npz", "photos"])
def test_resuming_after_ctrl_c(output, monkeypatch):
    decode, seen = Job._decode, []

    def interrupted(job, path, boxes):
        seen.append(path)
        if path.endswith("cut.jpg") and seen.count(path) == 1:
            raise KeyboardInterrupt
        return decode(job, path, boxes)

    monkeypatch.setattr(Job, "_decode", interrupted)
    assert boxed("-o", output, "--crops", "crops").exit_code == 130
    assert "--resume" in boxed("-o", output, "--crops", "crops").stderr
    assert "other options" in align("photos", "-o", output, "--resume").stderr
    Path("photos/broken.jpg").write_bytes(read("photos/a/face.jpg"))
    run = boxed("-o", output, "--crops", "crops", "--resume")
    assert "1 failed). Faces: 5" in run.stderr
    assert sum("face." in os.path.basename(path) for path in seen) == 3
    assert not list(Path().rglob("*.partial*"))


def command(*options):
    return [sys.executable, "-m", "fastlm", "align", "many", "--boxes", "boxes.csv", *options]


def test_resuming_after_a_kill():
    collection = many(600)
    collection.save("whole.csv")
    script = """
import time, fastlm.batch.job as job, fastlm.cli as cli, fastlm.batch.journal as journal
journal._COMMIT_SECONDS, read = 0.02, job.read_reduced
job.read_reduced = lambda path, step: time.sleep(600) if "00599" in path else read(path, step)
cli.main()
"""
    with subprocess.Popen([sys.executable, "-c", script, *command("-o", "r.csv")[3:]]) as process:
        try:
            while not os.path.exists("r.csv.partial") or os.path.getsize("r.csv.partial") < 2e5:
                assert process.poll() is None
                time.sleep(0.01)
            with pytest.raises(OSError, match="in use by another run"):
                collection.save("r.csv", overwrite=True)
        finally:
            process.kill()
    assert not os.path.exists("r.csv")
    collection.save("r.csv", resume=True)
    assert read("r.csv") == read("whole.csv")


def test_resuming_after_a_full_disk():
    resource = pytest.importorskip("resource", reason="Windows has no limit on file size to set")
    collection = many(100)
    collection.save("whole.json")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # First the journal is cut short, then the output.
    for room in 50_000, os.path.getsize("whole.json") - 100:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError):
                collection.save("r.json", resume=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not os.path.exists("r.json")
    collection.save("r.json", resume=True)
    assert read("r.json") == read("whole.json")


def test_dask_gives_the_local_rows_even_if_a_worker_is_lost(distributed):
    boxed("-o", "local.json")
    align("photos", "-o", "found.csv")
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        boxed("-o", "dask.json", "--scheduler", cluster.scheduler_address, "--crops", "crops")
        assert read("dask.json") == read("local.json") and len(os.listdir("crops/b")) == 2
        fastlm.align_files("photos", client=client).save("dask.csv")
        assert read("dask.csv") == read("found.csv")

        expected = [result.table.tobytes() for result in many(500)]
        before = client.run(os.getpid)
        results = iter(fastlm.align_files("many", boxes="boxes.csv", client=client))
        tables = [next(results).table.tobytes()]
        while not (holders := [worker for worker, keys in client.has_what().items() if keys]):
            time.sleep(0.01)
        holder = holders[0]
        os.kill(before[holder], getattr(signal, "SIGKILL", signal.SIGTERM))
        assert tables + [result.table.tobytes() for result in results] == expected
        assert holder not in client.nthreads()
        assert not any(name.startswith("fastlm") for name in cluster.scheduler.worker_plugins)
