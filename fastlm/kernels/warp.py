"""Resample part of a photo onto a small grey canvas, at a cost set by the canvas.

The region under the canvas is first shrunk by a power of two, which stops aliasing, and then
sampled bilinearly. Several canvases of one face can share a grey copy of its surroundings.
"""

import math
from typing import Any

import numpy as np

from fastlm.kernels.jit import inner, kernel, parallel
from fastlm.kernels.prefetching import QUEUE_SIZE, fetch_some
from fastlm.kernels.shrink import (
    ADDRESS,
    HEIGHT,
    LINES_SIZE,
    MIN_WIDTH,
    ORIGIN_X,
    ORIGIN_Y,
    PIXEL_BYTES,
    ROW_BYTES,
    STEP,
    WIDTH,
    shrink,
)
from fastlm.kernels.simd import (
    array_at,
    convert,
    gather_words,
    maximum,
    minimum,
    pair_dot,
    ramp,
    shuffler,
    splat,
    store,
    view,
)

MAX_SIDE = 256  # of a canvas
MAX_SHRINK = 1.6  # bilinear sampling alone may shrink by this much
PATCH_SIZE = (int(MAX_SIDE * MAX_SHRINK * 1.42) + 40) ** 2
CANVAS_STRIDE = MAX_SIDE + 32
CANVAS_SIZE = CANVAS_STRIDE * (MAX_SIDE + 2)
CELL_STRIDE = CANVAS_STRIDE * 4
CELLS_SIZE = CELL_STRIDE * (MAX_SIDE // 2 + 1)
COPY_SIZE = 1 << 18  # in pixels
SCRATCH_BYTES = LINES_SIZE + 2 * (PATCH_SIZE + CANVAS_SIZE + CELLS_SIZE) + 1024
WHITE = 1020  # canvases keep two bits below the 8 of the photo

Region = tuple[int, int, int, int]  # left, top, width, height


_low_halves = shuffler([lane & -2 for lane in range(32)])


@inner
def bilinear(patch: np.ndarray, stride: int, width: int, height: int, x: Any, y: Any) -> Any:
    """Sample a patch at vectors of 16.16 fixed-point positions, from 0 to `WHITE`."""
    x = minimum(maximum(x, 0), (width - 1) << 16)
    y = minimum(maximum(y, 0), (height - 1) << 16)
    whole = view((view(x, np.uint32) >> 16) | (view(y, np.uint32) & 0xFFFF0000), np.int16)
    at = pair_dot(whole, view(splat(np.int32(1 | stride << 16), 16), np.int16))
    corners = view(gather_words(patch, at), np.uint16)
    upper, down, right = corners & 255, view(y, np.uint16) >> 9, (x >> 9) & 127
    columns = (upper << 7) + ((corners >> 8) - upper) * _low_halves(down, down)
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
def level_for(source: np.ndarray, a: complex) -> int:
    """Return how often to halve a source for a canvas whose pixels are `a` apart."""
    scale, level = math.sqrt(a.real * a.real + a.imag * a.imag) / source[STEP], 0
    while scale >= MAX_SHRINK and level < 40:
        scale *= 0.5
        level += 1
    return level


@inner
def locate(
    source: np.ndarray, level: int, a: complex, b: complex, width: int, height: int
) -> tuple[complex, complex, Region]:
    """Return a canvas's a and b in the pixels of the halved source, and the region under it."""
    shrunk = 1 / (source[STEP] << level)
    a = a * shrunk
    b = (b - complex(source[ORIGIN_X] - 0.5, source[ORIGIN_Y] - 0.5)) * shrunk - (0.5 + 0.5j)
    left, columns = _span(b.real, a.real * width, -a.imag * height, source[WIDTH] >> level)
    top, rows = _span(b.imag, a.imag * width, a.real * height, source[HEIGHT] >> level)
    return a, b, (left, top, columns, rows)


@inner
def keep_copy(
    source: np.ndarray,
    level: int,
    region: Region,
    lines: np.ndarray,
    pairs: np.ndarray,
    copy: np.ndarray,
) -> None:
    """Copy a region of the source, halved `level` times, to `pairs` and describe it in `copy`.

    The copy is a patch, and also a source of two bytes a pixel, whose origin counts in its own
    pixels and whose step is its level.
    """
    left, top, width, height = (
        region[0] >> level,
        region[1] >> level,
        region[2] >> level,
        region[3] >> level,
    )
    copy[HEIGHT] = copy[STEP] = 0
    if min(width - MIN_WIDTH + 1, height) > 0 and (width + 32) * height <= COPY_SIZE:
        stride = shrink(source, level, left, top, width, height, lines, pairs)
        copy[ADDRESS], copy[HEIGHT], copy[WIDTH] = pairs.ctypes.data, height, width
        copy[ROW_BYTES], copy[PIXEL_BYTES] = 2 * stride, 2
        copy[ORIGIN_X], copy[ORIGIN_Y], copy[STEP] = left, top, level


@inner
def _within(first: int, count: int, more: int, origin: int, size: int) -> bool:
    """Tell whether a span lies on a copy's span, and on its grid once halved `more` times."""
    first = (first << more) - origin
    return first >= 0 and first + (count << more) <= size and origin & ((1 << more) - 1) == 0


@inner
def warp(source: np.ndarray, a: complex, b: complex, width: int, height: int, scratch: Any) -> None:
    """Fill the canvas, whose pixel z lies at `a * z + b` in the photo. Edges repeat outward."""
    lines, patch, canvas, queue, _, copy = scratch
    level = level_for(source, a)
    if copy[HEIGHT] > 0 and level == copy[STEP] - 1 >= 2:
        level += 1  # slightly less detail, rather than reading a large face again
    if min(source[WIDTH], source[HEIGHT]) >> level == 0:  # the photo is under one canvas pixel
        for at in range(0, height * CANVAS_STRIDE, 32):
            store(canvas, at, splat(np.uint16(0), 32))
        return
    a, b, (left, top, columns, rows) = locate(source, level, a, b, width, height)
    ax, ay, bx, by = a.real, a.imag, b.real - left, b.imag - top
    more = level - copy[STEP]
    if (
        copy[HEIGHT] > 0
        and more >= 0
        and _within(left, columns, more, copy[ORIGIN_X], copy[WIDTH])
        and _within(top, rows, more, copy[ORIGIN_Y], copy[HEIGHT])
    ):
        left, top = left - (copy[ORIGIN_X] >> more), top - (copy[ORIGIN_Y] >> more)
        source, level = copy, more
    if level == 0 and source[PIXEL_BYTES] == 2:
        stride = source[ROW_BYTES] // 2
        address = source[ADDRESS] + 2 * (top * stride + left)
        patch = array_at(address, rows * stride - left, np.uint16)
    else:
        stride = shrink(source, level, left, top, columns, rows, lines, patch)
    # Anything further out reads the edge anyway, and would overflow the fixed point.
    bx, by = min(max(bx, -4096.0), 4096.0), min(max(by, -4096.0), 4096.0)
    lanes_x = convert(ramp(16) * (ax * 65536), np.int32)
    lanes_y = convert(ramp(16) * (ay * 65536), np.int32)
    step_x, step_y = int(ax * 16 * 65536), int(ay * 16 * 65536)
    for v in range(height):
        fetch_some(queue, 1280 if width > 96 else 640)
        x = lanes_x + int((bx - ay * v) * 65536 + 256)
        y = lanes_y + int((by + ax * v) * 65536 + 256)
        for u in range(0, width, 16):
            values = bilinear(patch, stride, columns, rows, x, y)
            store(canvas, v * CANVAS_STRIDE + u, convert(values, np.uint16))
            x += step_x
            y += step_y


@kernel
def carve(memory: np.ndarray, n_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Split bytes that start on a cache line off the front of `memory`; skips up to 63."""
    first = -np.int64(memory.ctypes.data) % 64
    return memory[first : first + n_bytes], memory[first + n_bytes :]


@kernel
def scratch_in(memory: np.ndarray) -> Any:
    """Lay out lines, patch, canvas, prefetch queue, cells and a row for `keep_copy`."""
    lines, memory = carve(memory, np.int64(LINES_SIZE))
    patch, memory = carve(memory, 2 * PATCH_SIZE)
    canvas, memory = carve(memory, 2 * CANVAS_SIZE)
    cells, memory = carve(memory, 2 * CELLS_SIZE)
    numbers = carve(memory, 8 * (8 + QUEUE_SIZE))[0].view(np.int64)
    copy, queue = numbers[:8], numbers[8:]
    queue[0] = copy[HEIGHT] = copy[STEP] = 0
    return lines, patch.view(np.uint16), canvas.view(np.uint16), queue, cells.view(np.uint16), copy


@kernel
def new_scratch() -> Any:
    """Only what a face touches is ever paged in."""
    return scratch_in(np.empty(SCRATCH_BYTES, np.uint8))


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
