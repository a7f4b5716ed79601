"""Resample part of a photo onto a small grey canvas, at a cost set by the canvas.

The region under the canvas is first shrunk by a power of two, which stops aliasing, and then
interpolated linearly in two passes. Several canvases of one face can share a grey copy of its
surroundings.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlm.kernels.image.prefetching import QUEUE_SIZE
from fastlm.kernels.image.resample import ROWS, resample_rows
from fastlm.kernels.image.shrink import (
    HEIGHT,
    LINE_SIZE,
    ORIGIN_X,
    ORIGIN_Y,
    SLACK,
    STEP,
    WIDTH,
    Region,
    halve,
    patch_stride,
    shrink,
)
from fastlm.kernels.runtime.jit import inlined, inner, kernel, parallel
from fastlm.kernels.runtime.simd import array_at, splat, store

MAX_SIDE = 256  # of a canvas
MAX_SHRINK = 1.6  # interpolation alone may shrink by this much
_MAX_SPAN = (int(MAX_SIDE * MAX_SHRINK * 1.42) + 47) & -32  # of the region under a canvas
PATCH_SIZE = _MAX_SPAN * (_MAX_SPAN + 96) + 2 * SLACK
_STRIP_SIZE = max(LINE_SIZE, _MAX_SPAN * ROWS)
CANVAS_STRIDE = MAX_SIDE + 32
CANVAS_SIZE = CANVAS_STRIDE * (MAX_SIDE + 2)
CELL_STRIDE = CANVAS_STRIDE * 4
CELLS_SIZE = CELL_STRIDE * (MAX_SIDE // 2 + 1)
_PIXEL_BYTES = 2 * (_STRIP_SIZE + 3 * PATCH_SIZE + CANVAS_SIZE + CELLS_SIZE)
SCRATCH_BYTES = _PIXEL_BYTES + 1024

# Columns of the row that describes a copy. With no rows, there is no copy.
_ADDRESS, _LEVEL, _LEFT, _TOP, _COLUMNS, _ROWS = range(6)
COPY_COLUMNS = 6


class Scratch(NamedTuple):
    """One thread's working memory."""

    strip: np.ndarray  # a line being shrunk, or a few rows being transposed
    patches: np.ndarray  # three: as given, turned, and halfway through the warp
    canvas: np.ndarray
    queue: np.ndarray  # of pixels to prefetch
    cells: np.ndarray  # the canvas's orientation channels
    kept: np.ndarray  # describes the copy that `keep_copy` made, whose patch the caller owns
    starts: np.ndarray  # of the strip's rows


@inner
def _span(origin: float, along: float, across: float) -> tuple[int, int]:
    """Return the first index and the count of the pixels that a canvas reads on one axis."""
    first = math.floor(origin + min(along, 0.0) + min(across, 0.0)) - 1
    return first, int(abs(along) + abs(across)) + 5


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
    left, columns = _span(b.real, a.real * width, -a.imag * height)
    top, rows = _span(b.imag, a.imag * width, a.real * height)
    return a, b, (left, top, columns, rows)


@inlined
def keep_copy(
    source: np.ndarray,
    level: int,
    region: Region,
    line: np.ndarray,
    patch: np.ndarray,
    copy: np.ndarray,
) -> None:
    """Copy a region of the source, halved `level` times, to a patch and describe it in `copy`."""
    region = region[0] >> level, region[1] >> level, region[2] >> level, region[3] >> level
    copy[_ROWS] = copy[_LEVEL] = 0
    if 0 < patch_stride(region[2]) * region[3] <= PATCH_SIZE - 2 * SLACK:
        shrink(source, level, region, line, patch)
        copy[_ADDRESS], copy[_LEVEL] = patch.ctypes.data, level
        copy[_LEFT], copy[_TOP], copy[_COLUMNS], copy[_ROWS] = region


@inner
def _within(first: int, count: int, more: int, origin: int, size: int) -> bool:
    """Tell whether a span lies on a copy's span, and on its grid once halved `more` times."""
    first = (first << more) - origin
    return first >= 0 and first + (count << more) <= size and origin & ((1 << more) - 1) == 0


@inlined
def _patch_for(
    source: np.ndarray,
    level: int,
    region: Region,
    copy: np.ndarray,
    line: np.ndarray,
    patch: np.ndarray,
) -> tuple[np.ndarray, int, int]:
    """Return a patch that holds the region, the place of its first pixel, and the stride."""
    left, top, columns, rows = region
    more = level - copy[_LEVEL]
    if not (
        copy[_ROWS] > 0
        and more >= 0
        and _within(left, columns, more, copy[_LEFT], copy[_COLUMNS])
        and _within(top, rows, more, copy[_TOP], copy[_ROWS])
    ):
        return patch, SLACK, shrink(source, level, region, line, patch)
    image = array_at(copy[_ADDRESS], np.int64(PATCH_SIZE), np.uint16)
    stride = patch_stride(copy[_COLUMNS])
    first = SLACK + ((top << more) - copy[_TOP]) * stride + (left << more) - copy[_LEFT]
    for remaining in range(more - 1, -1, -1):
        stride = halve(image, first, stride, (columns << remaining, rows << remaining), patch)
        image, first = patch, SLACK
    return image, first, stride


@inner
def warp(
    source: np.ndarray, a: complex, b: complex, width: int, height: int, scratch: Scratch
) -> None:
    """Fill the canvas, whose pixel z lies at `a * z + b` in the photo. Edges repeat outward.

    The canvas keeps two bits below the 8 of the photo.
    """
    strip, patches, canvas, copy = scratch.strip, scratch.patches, scratch.canvas, scratch.kept
    level = level_for(source, a)
    if copy[_ROWS] > 0 and level == copy[_LEVEL] - 1 >= 2:
        level += 1  # slightly less detail, rather than reading a large face again
    if min(source[WIDTH], source[HEIGHT]) >> level == 0:  # the photo is under one canvas pixel
        for at in range(0, height * CANVAS_STRIDE, 32):
            store(canvas, at, splat(np.uint16(0), 32))
        return
    a, b, region = locate(source, level, a, b, width, height)
    image, at, stride = _patch_for(source, level, region, copy, strip, patches)
    left, top, columns, rows = region
    # The patch's x and y at the canvas's origin, and their changes along its rows and columns.
    x, y = (b.real - left, a.real, -a.imag), (b.imag - top, a.imag, a.real)
    work, zero = (strip, scratch.starts, scratch.queue), np.int64(0)
    shift = 4  # from 256ths of a level to quarters, after two passes that each halve
    if abs(a.imag) > abs(a.real):  # turn the patch, so that no row is sheared by more than 45°
        turned: Any = patches, np.int64(PATCH_SIZE + SLACK), patch_stride(rows)
        resample_rows((image, at, stride), rows, (0.0, 1.0, 0.0), columns, turned, zero, work)
        (image, at, stride), rows, x, y, shift = turned, columns, y, x, shift - 1
    shear = x[2] / y[2] if abs(y[2]) > 1e-12 else 0.0
    halfway = patches, np.int64(2 * PATCH_SIZE + SLACK), patch_stride(rows)
    line = x[0] - shear * y[0], x[1] - shear * y[1], shear
    resample_rows((image, at, stride), rows, line, width, halfway, zero, work)
    done = canvas, zero, np.int64(CANVAS_STRIDE)
    resample_rows(halfway, width, (y[0], y[2], y[1]), height, done, np.int64(shift), work)


@kernel
def carve(memory: np.ndarray, n_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Split bytes that start on a cache line off the front of `memory`; skips up to 63."""
    first = -np.int64(memory.ctypes.data) % 64
    return memory[first : first + n_bytes], memory[first + n_bytes :]


@kernel
def scratch_in(memory: np.ndarray) -> Scratch:
    """Lay out a scratch in the first `SCRATCH_BYTES` of `memory`."""
    pixel_bytes, memory = carve(memory, np.int64(_PIXEL_BYTES))
    pixels = pixel_bytes.view(np.uint16)
    strip, rest = pixels[:_STRIP_SIZE], pixels[_STRIP_SIZE:]
    patches, rest = rest[: 3 * PATCH_SIZE], rest[3 * PATCH_SIZE :]
    numbers = carve(memory, 8 * np.int64(ROWS + COPY_COLUMNS + QUEUE_SIZE))[0].view(np.int64)
    copy, queue = numbers[ROWS : ROWS + COPY_COLUMNS], numbers[ROWS + COPY_COLUMNS :]
    queue[0] = copy[_ROWS] = copy[_LEVEL] = 0
    canvas, cells = rest[:CANVAS_SIZE], rest[CANVAS_SIZE:]
    return Scratch(strip, patches, canvas, queue, cells, copy, numbers[:ROWS])


@kernel
def new_scratch() -> Scratch:
    """Allocate a scratch. It is large, but only what a face touches is ever paged in."""
    return scratch_in(np.empty(SCRATCH_BYTES, np.uint8))


@parallel(grain=4)
def warp_crops(
    start: int, stop: int, sources: np.ndarray, a: np.ndarray, b: np.ndarray, crops: np.ndarray
) -> None:
    """Warp each source to one of the (n, height, width) uint8 crops, of at most `MAX_SIDE`."""
    scratch = new_scratch()
    canvas = scratch.canvas
    _, height, width = crops.shape
    for item in range(start, stop):
        warp(sources[item], a[item], b[item], width, height, scratch)
        for y in range(height):
            for x in range(width):
                crops[item, y, x] = (canvas[y * CANVAS_STRIDE + x] + 2) >> 2
