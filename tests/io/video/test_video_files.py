"""Video files as phones, recorders and broken downloads leave them."""

import subprocess
import sys

import numpy as np
import pytest
from footage import encode, sliding
from hypothesis import given
from hypothesis import strategies as st

from fastlm.io.video import CODECS, Video, write_video

av = pytest.importorskip("av")

KINDS = {
    "a.mp4": {"movflags": "faststart", "sound": 4},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {"sound": 4},
    "held.mkv": {"hold": 5},
    "live.webm": {"codec": "libvpx", "live": "1"},
    "a.avi": {"codec": "mjpeg"},
    "h264.avi": {},
    "a.ts": {"sound": 4},
    "a.m2ts": {},
    "a.flv": {"sound": 4},
    "a.wmv": {"codec": "wmv2"},
    "a.gif": {"codec": "gif"},
}


def load(path):
    with Video(path) as video:
        return list(video)


@pytest.mark.parametrize("name", KINDS)
def test_a_sound_file_is_read_quietly_and_a_cut_one_fails(tmp_path, name, caplog, capfd):
    path = encode(tmp_path / name, sliding(50), **KINDS[name])
    capfd.readouterr()
    np.testing.assert_allclose([frame.time for frame in load(path)], np.arange(50) / 25, atol=1e-3)
    data = path.read_bytes()
    for share in 0.2, 0.35, 0.5, 0.65, 0.8, 0.9:
        path.write_bytes(data[: int(share * len(data)) | 1])
        with pytest.raises(OSError, match="damaged"):
            load(path)
    assert not caplog.text and not capfd.readouterr().err


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "live.webm", "a.avi"])
def test_a_cut_between_frames_or_in_the_last_is_noticed(tmp_path, name):
    path = encode(tmp_path / name, sliding(50), **{**KINDS[name], "sound": 0})
    with av.open(path) as file:
        *_, before, last, _ = [(packet.pos, packet.size) for packet in file.demux()]
    data = path.read_bytes()
    for end in sum(before), last[0], sum(last) - 1:
        path.write_bytes(data[:end])
        frames = []
        with pytest.raises(OSError, match="cut short"), Video(path) as video:
            frames.extend(video)
        assert len(frames) >= 46


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_download_that_ends_in_zeros_fails(tmp_path, name):
    data = (path := encode(tmp_path / name, sliding(50), **KINDS[name])).read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(OSError, match="damaged"):
        load(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_broadcast_may_start_between_key_frames(tmp_path, codec):
    data = (path := encode(tmp_path / "a.ts", sliding(100), codec=codec)).read_bytes()
    path.write_bytes(data[len(data) // 188 // 3 * 188 :])
    assert 50 < len(load(path)) < 70


def test_an_edit_list_may_hide_frames(tmp_path):
    assert len(load(encode(tmp_path / "a.mp4", sliding(50), np.arange(-20, 30) / 25))) == 30


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_are_upright(tmp_path, quarters, mirrored):
    images = sliding(3)
    path = encode(tmp_path / "a.mov", images, codec="qtrle", turn=(90 * quarters, mirrored))
    expected = np.rot90(images, quarters, (1, 2))[:, :, :: -1 if mirrored else 1]
    np.testing.assert_array_equal([frame.image for frame in load(path)], expected)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("size", [(239, 319), (48, 65), (1, 1)])
def test_odd_sizes_keep_their_last_row_and_column(tmp_path, suffix, size):
    image = np.zeros((*size, 3), np.uint8)
    image[-1] = image[:, -1] = 255
    with write_video(tmp_path / f"a{suffix}", 30) as write:
        write(image)
    np.testing.assert_allclose(load(tmp_path / f"a{suffix}")[0].image, image, atol=30)


@given(
    st.sampled_from(list(CODECS)),
    st.floats(1, 240),
    st.lists(st.floats(0.004, 3), min_size=1, max_size=8),
)
def test_frames_are_written_at_their_times(tmp_path, suffix, fps, intervals):
    times = np.cumsum([0, *intervals])
    with write_video(tmp_path / f"a{suffix}", fps) as write:
        for image, time in zip(sliding(len(times)), times, strict=True):
            write(image, time)
    written = [frame.time for frame in load(tmp_path / f"a{suffix}")]
    np.testing.assert_allclose(written, times, atol=0.0051 if suffix == ".avi" else 0.001)


def test_the_libraries_load_only_when_used():
    code = "import sys, fastlm.io.video, fastlm.tracking; assert not {'av', 'cv2'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
