"""Make video files as other programs do, without fastlm's writer."""

from fractions import Fraction

import numpy as np

_PIXELS = {"mjpeg": "yuvj420p", "gif": "rgb8", "libvpx-vp9": "yuv444p", "qtrle": "rgb24"}


def sliding(count, height=48, width=64):
    """Return frames of a pattern that moves."""
    pattern = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    pattern = pattern.repeat(4, 0).repeat(4, 1)[:height]
    return [np.roll(pattern, 3 * index, 1)[:, :width].copy() for index in range(count)]


def encode(path, images, times=None, codec="libx264", sound=0, turn=None, hold=0, **options):
    """Write images at 25 a second or at `times`, with `sound` seconds of silence.

    `turn` holds the arguments of `set_display_rotation`. Each image is stated to last `hold` s.
    """
    import av

    tick = Fraction(1, 25 if times is None else 1000)
    with av.open(str(path), "w", container_options=options) as file:
        video = file.add_stream(codec, 25, time_base=tick)
        coder = video.codec_context
        coder.height, coder.width = images[0].shape[:2]
        coder.pix_fmt, coder.gop_size = _PIXELS.get(codec, "yuv420p"), 12
        if turn:
            video.set_display_rotation(*turn)
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        packets = []
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            packets += video.encode(frame)
        for packet in packets + video.encode():
            packet.duration = round(hold / tick) or packet.duration
            file.mux(packet)
        if audio:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), "i2"), layout="mono")
            frame.sample_rate, frame.pts = 8000, 0
            file.mux(audio.encode(frame) + audio.encode())
    return path
