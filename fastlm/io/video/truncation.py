"""Tell a video that was cut short, which FFmpeg reads to its end without an error.

This goes by the bytes that a file promises. Its duration and frame count would raise false alarms:
sound outlasts the picture, a last frame is held, and an edit list hides frames.
"""

import os
from typing import Any, BinaryIO

_SEGMENT = 0x18538067  # the Matroska element that holds all but the header
_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # in a .wmv


def is_cut_short(container: Any, stream: Any, reached: float) -> bool:
    """Tell whether a PyAV container, read to its end at `reached` s, is shorter than it says."""
    size, kind = container.size or 0, container.format.name.split(",")[0]
    if kind == "mov" and size > 0:
        return any(entry.pos + entry.size > size for entry in stream.index_entries)
    if not os.path.isfile(container.name):  # a pipe or a server: only the duration is left
        is_stated = container.duration_estimation_method == "stream"
        return is_stated and reached < (container.duration or 0) / 1e6 - 0.5
    if kind not in _CHECKS:
        return False
    with open(container.name, "rb") as file:
        return _CHECKS[kind](file, size)


def _matroska(file: BinaryIO, size: int) -> bool:
    """Step over the elements (RFC 8794). A live recorder leaves the outer lengths unknown."""
    end = size
    while file.tell() < end:
        (name, name_bits), (length, bits) = _ebml_number(file), _ebml_number(file)
        if not (name_bits and bits):
            return True
        length -= 1 << bits
        if length == (1 << bits) - 1:  # unknown: its children follow
            continue
        if file.tell() + length > size:
            return True
        if name == _SEGMENT:  # look inside, for the zeros of an unfinished download
            end = file.tell() + length
        else:
            file.seek(length, os.SEEK_CUR)
    return False


def _ebml_number(file: BinaryIO) -> tuple[int, int]:
    """Return a number with its marker bit, and the bits below that: 0 if there is no number."""
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    data = first + file.read(width - 1)
    return int.from_bytes(data), 7 * width if len(data) == width <= 8 else 0


def _avi(file: BinaryIO, size: int) -> bool:
    while (header := file.read(8))[:4] == b"RIFF":  # one for each gigabyte
        length = int.from_bytes(header[4:], "little")
        if length != 0xFFFFFFFF and file.seek(length, os.SEEK_CUR) > size:  # unknown if piped
            return True
    return False


def _transport_stream(file: BinaryIO, size: int) -> bool:
    """Look for the sync bytes of two whole packets at the end, in each of their three layouts."""
    file.seek(max(size - 408, 0))
    tail = file.read().rjust(408)
    layouts = (188, 188), (188, 192), (204, 204)
    return not any(tail[-last] == tail[-last - step] == 0x47 for last, step in layouts)


def _gif(file: BinaryIO, size: int) -> bool:
    """Look for the end of the last block and the trailer, which a few bytes may follow."""
    file.seek(max(size - 64, 0))
    return b"\0;" not in file.read()


def _flv(file: BinaryIO, size: int) -> bool:
    """The last four bytes give the length of the last tag, whose header of 11 gives the rest."""
    file.seek(size - 4)
    length = int.from_bytes(file.read(4))
    file.seek(max(size - 3 - length, 0))
    return int.from_bytes(file.read(3)) + 11 != length


def _asf(file: BinaryIO, size: int) -> bool:
    properties = file.read(1 << 16).partition(_FILE_PROPERTIES)[2]
    is_broadcast = int.from_bytes(properties[72:73]) & 1  # and so states no size
    return not is_broadcast and int.from_bytes(properties[24:32], "little") > size


_CHECKS = {
    "matroska": _matroska,
    "avi": _avi,
    "mpegts": _transport_stream,
    "gif": _gif,
    "flv": _flv,
    "asf": _asf,
}
