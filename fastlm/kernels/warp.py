"""Resample part of a photo onto a small grey canvas, at a cost set by the canvas.

A photo reaches a kernel as a row of a source table (see `fastlm.sources`). The region under the
canvas is first shrunk by a power of two, which stops aliasing, and then sampled bilinearly.
"""

import math
from typing import Any

import numpy as np

from fastlm.kernels.jit import inner, kernel, parallel
from fastlm.kernels.simd import (
    bytes_at,
    convert,
    gather_words,
    load,
    maximum,
    minimum,
    pair_dot,
    prefetch,
    ramp,
    shuffler,
    splat,
    store,
    view,
)

ADDRESS, HEIGHT, WIDTH, ROW_BYTES, PIXEL_BYTES, ORIGIN_X, ORIGIN_Y, STEP = range(8)
MIN_WIDTH, MAX_WIDTH = 64, 1 << 15  # of a source
MAX_SIDE = 256  # of a canvas
MAX_SHRINK = 1.6  # bilinear sampling alone may shrink by this much
LINES_SIZE = MAX_WIDTH + 256
PATCH_SIZE = (int(MAX_SIDE * MAX_SHRINK * 1.42) + 40) ** 2
CANVAS_STRIDE = MAX_SIDE + 32
CANVAS_SIZE = CANVAS_STRIDE * (MAX_SIDE + 2)
CELL_STRIDE = CANVAS_STRIDE * 4
CELLS_SIZE = CELL_STRIDE * (MAX_SIDE // 2 + 1)
WHITE = 1020  # canvases keep two bits below the 8 of the photo

_red3, _green3, _blue3 = (shuffler(range(first, 192, 3)) for first in range(3))
_red4, _green4, _blue4 = (shuffler(range(first, 256, 4)) for first in range(3))
_join = shuffler(range(128))


@inner
def _average(first: Any, second: Any) -> Any:
    return convert((convert(first, np.uint16) + convert(second, np.uint16) + 1) >> 1, np.uint8)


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
    pixels = bytes_at(source[ADDRESS], n_bytes)
    factor = 1 << level
    # Large faces average every column but few rows, an odd distance apart so that stripes cancel.
    n_rows = min(factor, 4) if level < 4 else 2
    row_gap = 1 if level < 4 else factor // 2 - 1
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
                if pixel_bytes > 1:
                    a = _join(grey, _average_rows(pixels, at + 64, gap, n_rows, ahead))
                    third = _average_rows(pixels, at + 128, gap, n_rows, ahead)
                    if pixel_bytes == 3:
                        b = _join(third, third)
                        grey = _average(_average(_red3(a, b), _blue3(a, b)), _green3(a, b))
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


@inner
def bilinear(patch: np.ndarray, stride: int, width: int, height: int, x: Any, y: Any) -> Any:
    """Sample a patch at vectors of 16.16 fixed-point positions, from 0 to `WHITE`."""
    x = minimum(maximum(x, 0), (width - 1) << 16)
    y = minimum(maximum(y, 0), (height - 1) << 16)
    corners = view(gather_words(patch, (y >> 16) * stride + (x >> 16)), np.uint16)
    down, right = (y >> 9) & 127, (x >> 9) & 127
    upper = corners & 255
    columns = (upper << 7) + ((corners >> 8) - upper) * view(down | (down << 16), np.uint16)
    weights = (right << 16) - right + 128
    return (pair_dot(view(columns, np.int16), view(weights, np.int16)) + 2048) >> 12


@inner
def _span(origin: float, along: float, across: float, size: int) -> tuple[int, int]:
    """Return the first index and the count of the pixels that a canvas covers on one axis."""
    low = origin + min(along, 0.0) + min(across, 0.0)
    high = origin + max(along, 0.0) + max(across, 0.0)
    first = int(min(max(low, 0.0), size - 1.0))
    return first, int(min(max(high + 1.0, 0.0), size - 1.0)) - first + 1


@inner
def want(source: np.ndarray, centre: complex, reach: float, scratch: Any) -> None:
    """Have the coming warps pull a square of another photo into the cache while they compute."""
    left, columns = _span(centre.real - reach, 2 * reach, 0.0, source[WIDTH])
    top, rows = _span(centre.imag - reach, 2 * reach, 0.0, source[HEIGHT])
    wanted = scratch[3]
    wanted[0] = source[ADDRESS] + top * source[ROW_BYTES] + left * source[PIXEL_BYTES]
    wanted[1], wanted[2] = source[ROW_BYTES], columns * source[PIXEL_BYTES]
    wanted[3] = rows if reach < 200 and source[STEP] == 1 else 0  # large faces skip most rows


@inner
def _fetch_wanted_row(wanted: np.ndarray) -> None:
    if wanted[3] > 0:
        row = bytes_at(wanted[0], wanted[2])
        for at in range(0, row.size + 63, 64):
            prefetch(row, at)
        wanted[0] += wanted[1]
        wanted[3] -= 1


@inner
def warp(
    source: np.ndarray,
    a: complex,
    b: complex,
    width: int,
    height: int,
    scratch: Any,
) -> None:
    """Fill the canvas, whose pixel z lies at `a * z + b` in the photo. Edges repeat outward."""
    lines, patch, canvas, wanted = scratch[:4]
    scale = math.sqrt(a.real * a.real + a.imag * a.imag) / source[STEP]
    level = 0
    while scale >= MAX_SHRINK and level < 40:
        scale *= 0.5
        level += 1
    if min(source[WIDTH], source[HEIGHT]) >> level == 0:  # the photo is under one canvas pixel
        for at in range(0, height * CANVAS_STRIDE, 32):
            store(canvas, at, splat(np.int16(0), 32))
        return
    factor = float(source[STEP] << level)
    ax, ay = a.real / factor, a.imag / factor
    bx = (b.real - source[ORIGIN_X] + 0.5) / factor - 0.5
    by = (b.imag - source[ORIGIN_Y] + 0.5) / factor - 0.5
    left, columns = _span(bx, ax * width, -ay * height, source[WIDTH] >> level)
    top, rows = _span(by, ay * width, ax * height, source[HEIGHT] >> level)
    stride = shrink(source, level, left, top, columns, rows, lines, patch)
    # Anything further out reads the edge anyway, and would overflow the fixed point.
    bx, by = min(max(bx - left, -4096.0), 4096.0), min(max(by - top, -4096.0), 4096.0)
    lanes_x = convert(ramp(16) * (ax * 65536), np.int32)
    lanes_y = convert(ramp(16) * (ay * 65536), np.int32)
    step_x, step_y = int(ax * 16 * 65536), int(ay * 16 * 65536)
    for v in range(height):
        _fetch_wanted_row(wanted)
        x = lanes_x + int((bx - ay * v) * 65536 + 256)
        y = lanes_y + int((by + ax * v) * 65536 + 256)
        for u in range(0, width, 16):
            values = bilinear(patch, stride, columns, rows, x, y)
            store(canvas, v * CANVAS_STRIDE + u, convert(values, np.int16))
            x += step_x
            y += step_y


@kernel
def aligned(array: np.ndarray) -> np.ndarray:
    """Drop up to 63 bytes, so that the array starts on a cache line."""
    return array[-np.int64(array.ctypes.data) % 64 // array.itemsize :]


@kernel
def new_scratch() -> Any:
    """Allocate lines, patch, canvas, wanted rows and cells. Only what is touched is paged in."""
    wanted = np.empty(4, np.int64)
    wanted[3] = 0
    lines = aligned(np.empty(LINES_SIZE + 64, np.uint8))
    patch = aligned(np.empty(PATCH_SIZE + 32, np.uint16))
    canvas = aligned(np.empty(CANVAS_SIZE + 32, np.int16))
    return lines, patch, canvas, wanted, aligned(np.empty(CELLS_SIZE + 32, np.uint16))


@parallel(grain=4)
def warp_crops(
    start: int, stop: int, sources: np.ndarray, a: np.ndarray, b: np.ndarray, crops: np.ndarray
) -> None:
    """Warp each source to one of the (n, height, width) uint8 crops, of at most `MAX_SIDE`."""
    scratch = new_scratch()
    canvas = scratch[2]
    _, height, width = crops.shape
    for item in range(start, stop):
        warp(sources[item], a[item], b[item], width, height, scratch)
        for y in range(height):
            for x in range(width):
                crops[item, y, x] = (canvas[y * CANVAS_STRIDE + x] + 2) >> 2
