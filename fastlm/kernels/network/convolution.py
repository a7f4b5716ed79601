"""Convolutions with 8-bit weights, over planes of 7-bit values with their channels last."""

from typing import Any

import numpy as np

from fastlm.kernels.runtime.dots import dot_lanes, quad_dot
from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.simd import convert, load, maximum, minimum, splat, store

# Columns of a layer table. An output reads `SIDE` runs of `RUN` bytes, which start `STEP` bytes
# further right than its neighbour's. It is `N_OUT` bytes: one or more pixels of `CHANNELS` each.
SIDE, STRIDE, RUN, STEP, N_OUT, CHANNELS, CEILING, WEIGHTS_AT, FLOATS_AT = range(9)
BLOCK = 32  # outputs come in multiples of this
MAX_CHANNELS = 128
_ABREAST = 6  # outputs of a row that share each read of the weights
_MARGIN = 8 * MAX_CHANNELS  # bytes beside a row, for its border and for what spills over

Plane = tuple[int, int]  # the place of the first pixel, and the bytes between rows


@inner
def new_plane(start: int, columns: int, channels: int) -> Plane:
    stride = (columns * channels + _MARGIN + 63) & -64
    return start + stride + MAX_CHANNELS, stride


def plane_bytes(columns: int, rows: int, channels: int) -> int:
    """Return a bound on the memory that a plane takes, and that is read beyond it."""
    return (rows + 4) * (columns * channels + _MARGIN + 64) & -64


@inner
def clear_border(memory: np.ndarray, plane: Plane, columns: int, rows: int, channels: int) -> None:
    """Set the pixels around a plane to zero."""
    (first, stride), zeros = plane, splat(np.uint8(0), 64)
    for at in range(-MAX_CHANNELS, (columns + 1) * channels, 64):
        store(memory, first - stride + at, zeros)
        store(memory, first + rows * stride + at, zeros)
    for row in range(first, first + rows * stride, stride):
        for at in range(0, channels, 64):
            store(memory, row - 64 - at, zeros)
            store(memory, row + columns * channels + at, zeros)


@inner
def _finish(sums: Any, scales: Any, biases: Any, ceiling: int) -> Any:
    values = convert(convert(sums, np.float32) * scales + biases, np.int32)
    return convert(minimum(maximum(values, 0), ceiling), np.uint8)


@inner
def _convolve(
    layer: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    memory: np.ndarray,
    given: Plane,
    result: Plane,
    count: int,
    rows: int,
) -> None:
    """Write `count` outputs a row. `given` points at the first byte that the first one reads.

    Weights are int32 words of four, laid out as (block of outputs, row, word, output). Floats are
    all the scales, then all the biases.
    """
    lanes, side, stride = dot_lanes(), layer[SIDE], layer[STRIDE]
    run, step, n_out, ceiling = layer[RUN], layer[STEP], layer[N_OUT], layer[CEILING]
    weights_at, floats_at = layer[WEIGHTS_AT], layer[FLOATS_AT]
    for y in range(rows):
        for channel in range(0, n_out, lanes):
            first = weights_at + (channel & -BLOCK) * side * (run >> 2) + (channel & (BLOCK - 1))
            for x in range(0, count, _ABREAST):
                a = b = c = d = e = f = splat(np.int32(0), lanes)
                at = first
                for row in range(y * stride, y * stride + side):
                    start = given[0] + row * given[1] + x * step
                    for index in range(start, start + run, 4):
                        words = load(weights, at, lanes)
                        a = quad_dot(a, load(memory, index, 4), words)
                        b = quad_dot(b, load(memory, index + step, 4), words)
                        c = quad_dot(c, load(memory, index + 2 * step, 4), words)
                        d = quad_dot(d, load(memory, index + 3 * step, 4), words)
                        e = quad_dot(e, load(memory, index + 4 * step, 4), words)
                        f = quad_dot(f, load(memory, index + 5 * step, 4), words)
                        at += BLOCK
                scales = load(floats, floats_at + channel, lanes)
                biases = load(floats, floats_at + n_out + channel, lanes)
                out = result[0] + y * result[1] + x * n_out + channel
                store(memory, out, _finish(a, scales, biases, ceiling))
                store(memory, out + n_out, _finish(b, scales, biases, ceiling))
                store(memory, out + 2 * n_out, _finish(c, scales, biases, ceiling))
                store(memory, out + 3 * n_out, _finish(d, scales, biases, ceiling))
                store(memory, out + 4 * n_out, _finish(e, scales, biases, ceiling))
                store(memory, out + 5 * n_out, _finish(f, scales, biases, ceiling))


@inner
def run_convolutions(
    layers: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    memory: np.ndarray,
    columns: int,
    rows: int,
) -> Plane:
    """Run the layers on the three-channel `new_plane` at 0, and return the last one's plane.

    They write to the two halves of the memory in turns. Beyond a plane, all values are zero.
    """
    channels: Any = np.int64(3)
    given = new_plane(np.int64(0), columns, channels)
    for index in range(len(layers)):
        layer = layers[index]
        clear_border(memory, given, columns, rows, channels)
        corner = given[0] - (layer[SIDE] - 1) // 2 * (given[1] + channels), given[1]
        columns, rows, channels = columns // layer[STRIDE], rows // layer[STRIDE], layer[CHANNELS]
        given = new_plane((1 - index % 2) * (memory.size // 2), columns, channels)
        _convolve(
            layer, weights, floats, memory, corner, given, columns * channels // layer[N_OUT], rows
        )
    return given
