"""Video files, cameras and windows, `fastlm track`, and the examples that use them."""

import csv
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from footage import encode
from PIL import Image
from scenes import MIDDLE, scene

import fastlm
from fastlm.cli import main
from fastlm.io.video import CODECS, Video, write_video

cv2 = pytest.importorskip("cv2")
pytest.importorskip("av")

EXAMPLES = Path(__file__).parents[3] / "examples"
TRACK = "-c", "from fastlm.cli import main; main()", "track"


def save(path, frames, fps=30):
    with write_video(path, fps) as write:
        for frame in frames:
            write(frame)
    return path


def load(path):
    with Video(path) as video:
        return list(video)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def track(*arguments):
    return CliRunner().invoke(main, ["track", *map(str, arguments)], catch_exceptions=False)


def example(name, *arguments):
    runpy.run_path(EXAMPLES / f"{name}.py")["main"](list(map(str, arguments)))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Ten frames of a moving face, then two without it."""
    frames = [scene(MIDDLE + 4 * step) for step in range(10)] + [scene()] * 2
    return save(tmp_path_factory.mktemp("video") / "clip.mp4", frames, 25)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def camera(monkeypatch, clip):
    """Stand in for camera 0, which then plays the clip, and for an absent camera 1."""
    real = cv2.VideoCapture

    def capture(source, *rest):
        return real() if source == 1 else real(str(clip) if source == 0 else source, *rest)

    monkeypatch.setattr(cv2, "VideoCapture", capture)


@pytest.mark.parametrize("suffix", [*CODECS, ".MP4"])
def test_round_trip_keeps_colours_times_and_every_frame(suffix):
    red = np.full((48, 64, 3), (200, 30, 30), np.uint8)
    frames = load(save(f"é 50%d{suffix}", [red, red[:20, :30], Image.fromarray(red)], 12.5))
    np.testing.assert_allclose([frame.time for frame in frames], [0, 0.08, 0.16], atol=1e-3)
    np.testing.assert_allclose([frame.image for frame in frames], [red] * 3, atol=8)
    assert os.listdir() == [f"é 50%d{suffix}"]


def test_a_failed_write_leaves_the_old_file():
    Path("a.mp4").write_text("old")
    with pytest.raises(ValueError, match="None"):
        save("a.mp4", [scene(), None])
    assert os.listdir() == ["a.mp4"] and Path("a.mp4").read_text() == "old"


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_full_disk_is_an_error(name, capfd):
    resource = pytest.importorskip("resource", reason="Windows has no limit on file size to set")
    frames = np.random.default_rng(0).integers(0, 256, (40, 96, 128, 3), np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match="written in full"):
            save(name, frames)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir() and not capfd.readouterr().err


def test_a_cut_file_fails_and_keeps_the_work(clip):
    data = save(Path("cut.avi"), [frame.image for frame in load(clip)]).read_bytes()
    Path("cut.avi").write_bytes(data[: len(data) * 9 // 10])
    result = track("cut.avi", "-o", "a.csv", "-o", "a.mp4")
    assert result.exit_code == 1 and "cut.avi is cut short" in result.stderr
    assert 10 <= len(rows_of("a.csv")) == len(load("a.mp4")) < 12


def test_track_gives_each_frames_own_pixels_and_time():
    small, large = scene(MIDDLE), np.asarray(Image.fromarray(scene(MIDDLE)).resize((960, 720)))
    times = np.array([0, 0.04, 0.08, 1, 1.5, 1.54])
    encode("first.ts", [small] * 3, 9 + times[:3])
    encode("second.ts", [large] * 3, 9 + times[3:])
    Path("a.ts").write_bytes(Path("first.ts").read_bytes() + Path("second.ts").read_bytes())
    assert track("a.ts", "-o", "a.csv", "-o", "a.mp4").exit_code == 0
    noses = np.array([[row["x30"], row["y30"]] for row in rows_of("a.csv")], float)
    np.testing.assert_allclose(noses[3:], 1.5 * noses[:3], atol=3)
    np.testing.assert_allclose([frame.time for frame in load("a.mp4")], times, atol=1e-3)


@pytest.mark.parametrize("option", ["--model", "--yunet"])
@pytest.mark.parametrize("name", ["input.csv", "input.mp4", "link.csv"])
def test_no_output_replaces_a_model(clip, option, name):
    source = Path(name.replace("link.csv", "input.bin"))
    fastlm.load().save(source)
    if name == "link.csv":
        os.link(source, name)
    before = source.read_bytes()
    result = track(clip, option, source, "-o", name, "--overwrite")
    assert result.exit_code == 1 and "would replace the input" in result.stderr
    assert Path(name).read_bytes() == before


def test_track_writes_a_table_and_a_video(clip):
    result = track(clip, "-o", "a.csv", "-o", "a.avi")
    assert result.stderr == "Frames: 12 (10 with a face).\n"
    rows, frames = rows_of("a.csv"), load(clip)
    assert [row["id"] for row in rows] == ["0"] * 10 + [""] * 2
    assert list(rows[-1].values()) == ["11", "0.4400"] + [""] * (9 + 136)
    tracker = fastlm.Tracker(fastlm.load())
    faces = [tracker.update(*frame) for frame in frames[:10]][-1]
    expected = np.r_[faces.scores, faces.pose()[0], faces.boxes[0], faces.points.ravel()]
    np.testing.assert_allclose(np.array([*rows[9].values()][3:], float), expected, atol=0.006)
    assert [*rows[0]][3:13] == "score yaw pitch roll box_x0 box_y0 box_x1 box_y1 x0 y0".split()  # noqa: SIM905

    drawn = load("a.avi")
    x0, y0, x1, y1 = faces.boxes[0].astype(int)
    change = abs(drawn[9].image.astype(int) - frames[9].image).max(2) > 60
    assert len(drawn) == 12 and change[y0:y1, x0:x1].mean() > 0.03 > change[y1 + 9 :].mean()
    assert track(clip, "-o", "-").stdout == Path("a.csv").read_text()
    assert track(clip, "-o", "-", "--no-smooth").stdout != Path("a.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.mp4 -o old.csv", "--overwrite"),
        ("clip.mp4 -o a.csv -o old.mp4", "--overwrite"),
        ("clip.mp4 -o ./clip.mp4 --overwrite", "would replace the input"),
        ("clip.mp4 -o a.gif", "must end in"),
        ("clip.mp4 -o a.csv -o b.csv", "at most one"),
        ("clip.mp4 -o nowhere/a.mp4", "cannot be written"),
        ("clip.mp4 -o old.csv --overwrite --min-size -3", "size"),
        ("missing.mp4 -o a.csv", "No such file"),
        ("old.mp4 -o old.csv --overwrite", "not a video"),
        ("1 -o a.csv", "camera 1 gives no picture"),
        ("700 -o a.csv", "from 0 to 99"),
    ],
)
def test_track_refuses_and_loses_nothing(clip, camera, capfd, arguments, message):
    before = {"clip.mp4": clip.read_bytes(), "old.csv": b"old", "old.mp4": b"old"}
    for name, data in before.items():
        Path(name).write_bytes(data)
    result = track(*arguments.split())
    assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == before
    assert not capfd.readouterr().err


def test_an_unplugged_camera_keeps_its_recording_true_to_the_clock(camera, monkeypatch):
    monkeypatch.setattr("fastlm.io.video.cameras.monotonic", iter(np.arange(99) * 0.08).__next__)
    result = track(0, "-o", "a.csv", "-o", "a.mp4")
    assert result.exit_code == 1 and "camera 0" in result.stderr
    rows = rows_of("a.csv")
    assert len(rows) == 12
    assert load("a.mp4")[-1].time == pytest.approx(float(rows[-1]["time"]), abs=0.02)


def test_ctrl_c_keeps_a_recording_but_no_part_of_a_file(clip, camera, monkeypatch):
    update = fastlm.Tracker.update

    def interrupted(tracker, image, time):
        if not (faces := update(tracker, image, time)):
            raise KeyboardInterrupt
        return faces

    monkeypatch.setattr(fastlm.Tracker, "update", interrupted)
    assert track(clip, "-o", "a.csv", "-o", "a.mp4").exit_code == 1 and not os.listdir()
    assert track(0, "-o", "a.csv").exit_code == 0 and len(rows_of("a.csv")) == 10


def test_a_missing_extra_or_a_headless_opencv_names_the_remedy(clip, monkeypatch):
    monkeypatch.setattr(cv2, "currentUIFramework", lambda: "")
    assert "replace opencv-python-headless" in track(clip).stderr
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "fastlm[video]: pip install opencv-python" in track(clip).stderr
    assert track(clip, "-o", "a.mp4").exit_code == 0
    monkeypatch.setitem(sys.modules, "av", None)
    assert "fastlm[video]: pip install av" in track(clip, "-o", "a.csv").stderr
    with pytest.raises(SystemExit, match=r"fastlm\[video\]"):
        example("webcam", clip)


def test_blinks_example(capsys):
    frame = scene(MIDDLE, scale=1.5)
    faces, shut = fastlm.load().align(frame), frame.copy()
    for eye in faces.part("left_eye")[0], faces.part("right_eye")[0]:
        # Pull the upper lid down over the eye, which leaves a line of lashes.
        (x0, y0), (x1, y1) = eye.min(0).astype(int) - 3, eye.max(0).astype(int) + 2
        rows = np.interp(np.arange(y0, y1), [y0, y1 - 5, y1 - 2], [y0 - 3, y0 - 1, y0 + 4])
        shut[y0:y1, x0:x1] = frame[rows.astype(int), x0:x1]
    example("blinks", save("a.avi", ([frame] * 8 + [shut] * 3) * 2 + [frame] * 4))
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [rows[index]["blinks"] for index in (7, 18, -1)] == ["0", "1", "2"]
    assert 0.2 < float(rows[0]["eyes"]) < 0.45 and 0.05 < float(rows[0]["mouth"]) < 0.3


def test_aligned_crops_example(clip, astronaut, capsys):
    example("aligned_crops", clip, "video", "--size", 64)
    assert [Image.open(path).size for path in Path("video/face0").iterdir()] == [(64, 64)] * 10
    Path("photos/sub").mkdir(parents=True)
    Path("photos/bad.jpg").touch()
    Image.fromarray(astronaut).save("photos/sub/a.PNG")
    example("aligned_crops", "photos", "crops")
    expected = fastlm.load().align(astronaut).crops(astronaut).images[0]
    np.testing.assert_array_equal(Image.open("crops/sub/a.PNG-0.png"), expected)
    assert "bad.jpg" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="already exists"):
        example("aligned_crops", "photos", "crops")


def test_webcam_example_switches_method(clip, monkeypatch, capsys):
    class Window:
        closed = False
        __enter__, __exit__ = (lambda self: self), (lambda *_: None)

        def show(self, picture, time):
            return next(keys, "")

    keys = iter("m s")
    monkeypatch.setattr("fastlm.io.video.Window", Window)
    other = pickle.loads(pickle.dumps(fastlm.load()))
    other.method = "sdm"  # both methods store the same kind of cascade
    other.save("other.flm")
    example("webcam", clip, "--models", "face68", "other.flm")
    assert capsys.readouterr().out.startswith("sdm, smoothing off: ")


needs_windows = pytest.mark.skipif(
    sys.platform != "linux" or not cv2.currentUIFramework(), reason="needs OpenCV with X11 windows"
)


def start(*arguments, display):
    environment = {**os.environ, "DISPLAY": display, "WAYLAND_DISPLAY": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)


@needs_windows
def test_no_display_is_a_message_and_no_abort(clip):
    process = start(*TRACK, clip, display="")
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1 and "no display" in output and output.count("\n") == 1


@pytest.fixture(scope="module")
def display():
    if not all(map(shutil.which, ["Xvfb", "openbox", "xdotool"])):
        pytest.skip("needs Xvfb, openbox and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        name = f":{server.stdout.readline().strip()}"
        # Without a window manager, OpenCV on a busy machine may never paint its window.
        command = ["env", f"DISPLAY={name}", "openbox", "--startup", "echo ready"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as manager:
            try:
                assert "ready\n" in iter(manager.stdout)
                yield name
            finally:
                manager.kill()
                server.terminate()


def press(process, display, keys):
    """Type into the process's window once it shows a frame, and return the process's output."""
    from PIL import ImageGrab

    def xdotool(*arguments):
        environment = {**os.environ, "DISPLAY": display}
        return subprocess.check_output(["xdotool", *arguments], env=environment, timeout=60)

    try:
        deadline = time.monotonic() + 120
        while np.ptp(np.asarray(ImageGrab.grab(xdisplay=display)), axis=2).max() < 150:  # grey
            assert time.monotonic() < deadline
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        window = xdotool("search", "--sync", "--onlyvisible", "--name", "^fastlm$").split()[0]
        xdotool("windowfocus", "--sync", window)
        for key in keys:
            time.sleep(0.7)
            xdotool("key", key)
        deadline = time.monotonic() + 120
        while process.poll() is None:  # OpenCV can miss a key
            assert time.monotonic() < deadline
            time.sleep(0.7)
            xdotool("key", keys[-1])
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return save(tmp_path_factory.mktemp("video") / "long.mp4", [scene(MIDDLE)] * 100, 4)


@needs_windows
def test_the_window_plays_in_real_time_until_q(long_clip, display):
    press(start(*TRACK, long_clip, "--show", "-o", "a.csv", display=display), display, "q")
    assert 0 < len(rows_of("a.csv")) < 100


@needs_windows
def test_webcam_example_in_a_real_window(long_clip, display):
    process = start(EXAMPLES / "webcam.py", long_clip, display=display)
    assert "fast, smoothing off: " in press(process, display, ["s", "Escape"])
