"""Network cameras, against servers on loopback."""

import base64
import io
import itertools
import re
import runpy
import socketserver
import struct
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from time import sleep

import numpy as np
import pytest
from click.testing import CliRunner
from footage import encode, sliding
from PIL import Image

from fastlm.cli import main
from fastlm.io.video import CameraError, Video

av = pytest.importorskip("av")

SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
LAST = 60  # frame n is grey, of level 4n


class Camera(socketserver.StreamRequestHandler):
    """Sends 30 frames, the rest up to LAST when told to, and then nothing."""

    def handle(self):
        with suppress(OSError):
            while first := self.rfile.readline().decode():
                lines = itertools.takewhile(bytes.strip, iter(self.rfile.readline, b""))
                self.answer(*first.split(), b"".join(lines).decode())

    def answer(self, method, path, protocol, headers):
        def reply(status, *lines, body=b""):
            sequence = re.findall(r"CSeq: \d+", headers)
            length = [f"Content-Length: {len(body)}"] if body else []
            head = "\r\n".join([f"{protocol} {status}", *sequence, *lines, *length, "", ""])
            self.wfile.write(head.encode() + body)

        if "mute" in path:
            self.server.over.wait()
        elif base64.b64encode(b"me:s3cret").decode() not in headers:
            reply("401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', body=b"no")
        elif path.endswith(".mkv"):
            reply("200 OK", body=self.server.file)
        elif method == "GET":
            reply("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=frame")
            self.send_jpegs()
        elif method == "DESCRIBE":
            reply("200 OK", "Content-Type: application/sdp", body=SDP.encode())
        else:
            reply("200 OK", "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            if method == "PLAY":
                self.send_rtp()

    def images(self):
        for index in range(LAST + 1):
            if index == 30:
                self.server.more.wait()
            yield np.full((48, 64, 3), 4 * index, np.uint8)
        self.server.over.wait()

    def send_jpegs(self):
        for image in self.images():
            Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}\r\n\r\n"
            self.wfile.write(head.encode() + file.getvalue() + b"\r\n")

    def send_rtp(self):
        coder, numbers = av.CodecContext.create("libx264", "w"), itertools.count()
        coder.width, coder.height, coder.pix_fmt = 64, 48, "yuv420p"
        coder.options = {"tune": "zerolatency", "qp": "1"}
        for index, image in enumerate(self.images()):
            (packet,) = coder.encode(av.VideoFrame.from_ndarray(image, format="rgb24"))
            for unit in re.split(b"\0?\0\0\1", bytes(packet))[1:]:
                head = struct.pack(">BBHII", 0x80, 96, next(numbers), 3600 * index, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, 12 + len(unit)) + head + unit)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Camera) as server:
        server.daemon_threads = True
        server.more, server.over = threading.Event(), threading.Event()
        server.host = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.more.set()
        server.over.set()
        server.shutdown()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("fastlm.io.video.cameras.TIMEOUT", 1.5)


def track(*arguments):
    return CliRunner().invoke(main, ["track", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("scheme", ["http", "RTSP"])
def test_a_slow_reader_gets_the_newest_frame(server, impatient, scheme):
    with Video(f"{scheme}://me:s3cret@{server.host}/live") as video:
        frames = iter(video)
        assert video.live and video.n_frames is None and next(frames).time == 0
        server.more.set()
        while not video._reader._ended:  # busy until the camera has sent all, and timed out
            sleep(0.05)
        image, time = next(frames)
        assert image.mean() / 4 == pytest.approx(LAST, abs=1.5) and time > 0
        with pytest.raises(CameraError, match="stopped"):
            next(frames)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_track_keeps_what_a_camera_sent_before_it_fell_silent(server, impatient, tmp_path, scheme):
    table, film = tmp_path / "a.csv", tmp_path / "a.mkv"
    result = track(f"{scheme}://me:s3cret@{server.host}/live", "-o", table, "-o", film)
    assert result.exit_code == 1 and "stopped" in result.stderr and "s3cret" not in result.output
    with Video(film) as video:
        assert len(list(video)) == len(table.read_text().splitlines()) - 1


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("http://you:s3cret@{}/live", "401"),
        ("rtsp://you:s3cret@{}/live", "401"),
        ("rtsp://{}/user=me&password=s3cret?key=s3cret", "401"),
        ("http://me:s3cret@{}/mute", "no answer"),
        ("rtsp://me:s3cret@{}/mute", "no answer"),
        ("rtps://me:s3cret@{}/live", "must start with"),
        ("rtsp:/me:s3cret@{}/live", "must start with"),
        ("me:s3cret@{}", "must start with"),
    ],
)
def test_errors_name_the_cause_and_no_password(server, impatient, capfd, address, cause):
    with pytest.raises((OSError, ValueError), match=cause) as caught:
        Video(address.format(server.host))
    assert "s3cret" not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


def test_a_file_on_a_server_loses_no_frame(server, tmp_path):
    server.file = encode(tmp_path / "a.mkv", sliding(50)).read_bytes()
    address = f"http://me:s3cret@{server.host}/a.mkv"
    with Video(address) as video:
        assert not video.live
        np.testing.assert_allclose([frame.time for frame in video], np.arange(50) / 25)
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "aligned_crops.py")
    example["main"]([address, str(tmp_path / "crops")])  # exits if the address is mangled
    server.file = server.file[: len(server.file) // 2]
    with pytest.raises(OSError, match="cut short"), Video(address) as video:
        list(video)
