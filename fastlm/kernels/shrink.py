"""Average part of a photo down by a power of two, to grey.

A photo reaches a kernel as a row of a source table (see `fastlm.sources`).
"""

from typing import Any

import numpy as np

from fastlm.kernels.jit import inner
from fastlm.kernels.simd import array_at, convert, load, prefetch, shuffler, store, view

ADDRESS, HEIGHT, WIDTH, ROW_BYTES, PIXEL_BYTES, ORIGIN_X, ORIGIN_Y, STEP = range(8)
MIN_WIDTH, MAX_WIDTH = 64, 1 << 15  # of a source
LINES_SIZE = MAX_WIDTH + 256

_BLOCKS = range(0, 64, 16)
_first, _second, _third = (
    shuffler([3 * block + start + i for block in _BLOCKS for i in range(16)])
    for start in (0, 16, 32)
)
_blend0, _blend1, _blend2 = (
    shuffler([i + 64 * (i % 16 % 3 == phase) for i in range(64)]) for phase in range(3)
)
_turn1, _turn2, _in_order = (
    shuffler([block + (step * i + start) % 16 for block in _BLOCKS for i in range(16)])
    for step, start in ((1, 1), (1, 2), (3, 0))
)
_red4, _green4, _blue4 = (shuffler(range(first, 256, 4)) for first in range(3))
_upper, _join = shuffler(range(0, 128, 2)), shuffler(range(128))


@inner
def _average(first: Any, second: Any) -> Any:
    """Round up. Written with wider lanes, it would stay wide where a shuffle or branch is near."""
    return (first | second) - ((first ^ second) >> 1)


@inner
def _average_rows(pixels: np.ndarray, at: int, gap: int, n_rows: int, ahead: int) -> Any:
    """Average 64 bytes over 1, 2 or 4 rows, and prefetch the same bytes `ahead`."""
    prefetch(pixels, at + ahead)
    mean = load(pixels, at, 64)
    if n_rows > 1:
        prefetch(pixels, at + gap + ahead)
        mean = _average(mean, load(pixels, at + gap, 64))
    if n_rows > 2:
        at += 2 * gap
        prefetch(pixels, at + ahead)
        prefetch(pixels, at + gap + ahead)
        mean = _average(mean, _average(load(pixels, at, 64), load(pixels, at + gap, 64)))
    return mean


@inner
def _grey_of_triples(head: Any, tail: Any) -> Any:
    """Mix the colours of 64 pixels: 128 bytes of `head`, then 64 of `tail`.

    Each 16 pixels are three blocks of 16 bytes, and every place in a block holds each colour in
    one of the three. So blends part the colours, which costs far less than general shuffles.
    """
    a, b, c = _first(head, tail), _second(head, tail), _third(head, tail)
    red, green = _blend1(_blend2(a, b), c), _blend2(_blend0(a, b), c)
    blue = _blend0(_blend1(a, b), c)
    grey = _average(_average(red, _turn2(blue, blue)), _turn1(green, green))
    return _in_order(grey, grey)


@inner
def _halve(lines: np.ndarray, at: int) -> Any:
    pairs = view(load(lines, at, 64), np.uint16)
    return ((pairs & 255) + (pairs >> 8)) >> 1


@inner
def shrink(
    source: np.ndarray,
    level: int,
    left: int,
    top: int,
    width: int,
    height: int,
    lines: np.ndarray,
    patch: np.ndarray,
) -> int:
    """Fill `patch` with a region of the source shrunk by 2**level, and return its stride.

    Each element holds a pixel and the one below it, so one 32-bit read gives a bilinear sample's
    four. Grey is (R + 2G + B) / 4, which is the same for RGB and BGR.
    """
    row_bytes, pixel_bytes = source[ROW_BYTES], source[PIXEL_BYTES]
    n_bytes = (source[HEIGHT] - 1) * row_bytes + source[WIDTH] * pixel_bytes
    pixels = array_at(source[ADDRESS], n_bytes, np.uint8)
    factor = 1 << level
    # Large faces average every column but few rows, an odd distance apart so that stripes cancel.
    n_rows = factor if level < 3 else 2
    row_gap = 1 if level < 3 else factor // 2 - 1
    first_row = (factor - (n_rows - 1) * row_gap) // 2
    gap = row_gap * row_bytes
    ahead = (8 // n_rows) * factor * row_bytes
    last_block = source[WIDTH] - 64
    stride = (width + 32) & -32
    # Each pass covers several rows: reading one just after writing it would stall.
    line_size = ((width << level) + 191) & -64
    n_lines = min(lines.size // line_size, 8)
    for first_y in range(0, height, n_lines):
        count = min(n_lines, height - first_y)
        for y in range(count):
            row = (((top + first_y + y) << level) + first_row) * row_bytes
            for block in range(left << level, (left + width) << level, 64):
                x = min(block, last_block)
                at = row + x * pixel_bytes
                grey = _average_rows(pixels, at, gap, n_rows, ahead)
                if pixel_bytes == 2:  # a patch
                    grey = _upper(grey, _average_rows(pixels, at + 64, gap, n_rows, ahead))
                elif pixel_bytes > 2:
                    a = _join(grey, _average_rows(pixels, at + 64, gap, n_rows, ahead))
                    third = _average_rows(pixels, at + 128, gap, n_rows, ahead)
                    if pixel_bytes == 3:
                        grey = _grey_of_triples(a, _join(third, third))
                    else:
                        b = _join(third, _average_rows(pixels, at + 192, gap, n_rows, ahead))
                        grey = _average(_average(_red4(a, b), _blue4(a, b)), _green4(a, b))
                store(lines, y * line_size + 64 + x - (left << level), grey)
        for remaining in range(level - 1, 0, -1):
            for at in range(64, count * line_size, line_size):
                for x in range(0, width << remaining, 32):
                    store(lines, at + x, convert(_halve(lines, at + 2 * x), np.uint8))
        for x in range(0, width, 32):
            above = load(patch, max(first_y - 1, 0) * stride + x, 32) & 255
            for y in range(count):
                at = y * line_size + 64 + x
                value = _halve(lines, at + x) if level else convert(load(lines, at, 32), np.uint16)
                store(patch, max(first_y + y - 1, 0) * stride + x, above | (value << 8))
                above = value
            store(patch, (first_y + count - 1) * stride + x, above)
    return stride
