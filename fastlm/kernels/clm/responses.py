"""Response maps of linear experts, and their peaks.

A map holds log probabilities, at most 0, on a square of `SIDE` by `SIDE` nodes around a landmark.
Its node z lies at `corner + step * z` in the photo.
"""

from typing import Any

import numpy as np

from fastlm.kernels.image.channels import (
    DESCRIPTOR_SIZE,
    REACH,
    describe,
    describe_node,
    fill_cells,
    take_roots,
)
from fastlm.kernels.image.warp import MAX_SIDE, Scratch, new_scratch
from fastlm.kernels.network.cascade import frame_shape, inverse, pose_of
from fastlm.kernels.runtime.jit import inlined, inner, parallel
from fastlm.kernels.runtime.simd import (
    convert,
    largest,
    load,
    maximum,
    pair_dot,
    ramp,
    store,
    total,
)

Array = np.ndarray
SIDE = 8
NODES = SIDE * SIDE
PITCH = 2  # canvas pixels between nodes, as between cells
MARGIN = REACH + PITCH * SIDE / 2 + 1
_FAR = 1e8
_LEAST_VARIANCE = 0.1  # in squared nodes; keeps one sharp peak from outweighing all the others


@inlined
def _look(
    source: Array, shape: Array, mean: Array, radius: int, scratch: Scratch
) -> tuple[complex, complex, int, int]:
    """Fill the cells of an upright canvas around the shape; return its `a`, `b` and size."""
    pose, centre = pose_of(shape, mean)
    a = pose * (1 / radius)
    b, width, height = frame_shape(shape, a, centre, MARGIN)
    fill_cells(source, a, b, width, height, scratch)
    return a, b, width, height


@inner
def _first_node(position: float, size: int) -> int:
    """Return where a map starts on one axis of the canvas's grid."""
    last = (size - 2 * REACH) // PITCH - SIDE
    return int(min(max((position - REACH) / PITCH - SIDE / 2 + 1, 0.0), last))


@inner
def _nearest_view(shape: Array, mean: Array, views: Array) -> int:
    pose, centre = pose_of(shape, mean)
    back, nearest, least = inverse(pose), 0, 1e300
    for view in range(len(views)):
        distance = 0.0
        for point in range(len(mean)):
            gap = (shape[point] - centre) * back - views[view, point]
            distance += gap.real * gap.real + gap.imag * gap.imag
        if distance < least:
            nearest, least = view, distance
    return nearest


@parallel(grain=2)
def respond(
    start: int,
    stop: int,
    sources: Array,
    shapes: Array,
    mean: Array,
    radius: int,
    views: Array,
    weights: Array,
    gains: Array,
    maps: Array,
    corners: Array,
    steps: Array,
) -> None:
    """Write (n, N, NODES) maps, their (n, N) corners and (n,) steps.

    Each of the (V, N) shapes `views` has its own experts, with int8 (V, N, 128) weights and (V, N)
    gains; a face uses the nearest. All its maps lie on one grid, which is swept a row at a time.
    So landmarks share descriptors, and those stay in the first-level cache.
    """
    scratch, n_points = new_scratch(), len(mean)
    descriptors = np.empty(MAX_SIDE // PITCH * DESCRIPTOR_SIZE, np.int16)
    described = np.empty(MAX_SIDE // PITCH, np.bool_)
    lefts, tops = np.empty(n_points, np.int64), np.empty(n_points, np.int64)
    for face in range(start, stop):
        a, b, width, height = _look(sources[face], shapes[face], mean, radius, scratch)
        take_roots(scratch.cells, width, height, np.int64(1))
        steps[face], back, scores = a * PITCH, inverse(a), maps[face]
        view = _nearest_view(shapes[face], mean, views)
        experts = weights[view]
        for point in range(n_points):
            z = (shapes[face, point] - b) * back
            lefts[point], tops[point] = _first_node(z.real, width), _first_node(z.imag, height)
            corner = complex(REACH + PITCH * lefts[point], REACH + PITCH * tops[point])
            corners[face, point] = a * corner + b
        for row in range(height // PITCH):
            described[:] = False
            for point in range(n_points):
                if not 0 <= row - tops[point] < SIDE:
                    continue
                left, first = lefts[point], (row - tops[point]) * SIDE
                for column in range(left, left + SIDE):
                    if not described[column]:
                        described[column] = True
                        describe_node(
                            scratch.cells, column, row, descriptors, column * DESCRIPTOR_SIZE
                        )
                expert = convert(load(experts, point * DESCRIPTOR_SIZE, DESCRIPTOR_SIZE), np.int16)
                for node in range(SIDE):
                    values = load(descriptors, (left + node) * DESCRIPTOR_SIZE, DESCRIPTOR_SIZE)
                    scores[point, first + node] = total(pair_dot(values, expert))
        for point in range(n_points):
            raw = load(scores, point * NODES, NODES)
            store(scores, point * NODES, (raw - largest(raw)) * gains[view, point])


@inner
def _exp(logs: Any) -> Any:
    """Approximate the exponential of a vector of values up to 0, as (1 + x / 32) ** 32."""
    power = maximum(logs * (1 / 32) + 1, 0.5)
    for _ in range(5):
        power = power * power
    return power


@parallel(grain=32)
def find_peaks(
    start: int,
    stop: int,
    maps: Array,
    corners: Array,
    steps: Array,
    shapes: Array,
    spread: float,
    stride: float,
    peaks: Array,
    confidences: Array,
) -> None:
    """Write each map's mean and inverse variance, under a Gaussian around the shape's point.

    This is one step of mean shift, lengthened by `stride` because the Gaussian holds the mean back.
    `spread` is the Gaussian's standard deviation, in nodes.
    """
    nodes = convert(ramp(NODES), np.int32)
    xs, ys = convert(nodes & (SIDE - 1), np.float32), convert(nodes / SIDE, np.float32)
    for face in range(start, stop):
        step = np.complex128(steps[face])
        back = inverse(step)
        for point in range(shapes.shape[1]):
            z = (shapes[face, point] - corners[face, point]) * back
            z = complex(min(max(z.real, -1.0), SIDE), min(max(z.imag, -1.0), SIDE))
            dx, dy = xs - z.real, ys - z.imag
            logs = load(maps, (face * shapes.shape[1] + point) * NODES, NODES)
            logs -= (dx * dx + dy * dy) * (0.5 / (spread * spread))
            odds = _exp(logs - largest(logs))
            odds = odds * (1 / total(odds))
            x, y = total(odds * xs), total(odds * ys)
            dx, dy = xs - x, ys - y
            confidences[face, point] = 1 / (total(odds * (dx * dx + dy * dy)) + _LEAST_VARIANCE)
            z = corners[face, point] + step * (z + (complex(x, y) - z) * stride)
            peaks[face, point] = complex(
                min(max(z.real, -_FAR), _FAR), min(max(z.imag, -_FAR), _FAR)
            )


@parallel(grain=16)
def describe_probes(
    start: int,
    stop: int,
    sources: Array,
    shapes: Array,
    mean: Array,
    radius: int,
    points: Array,
    offsets: Array,
    out: Array,
) -> None:
    """Write int16 (G, n, K, 128) descriptors at (n, G) points, moved by (n, K) offsets in nodes.

    The canvas is the one that `respond` would use for the (n, N) shapes.
    """
    scratch = new_scratch()
    for face in range(start, stop):
        a, b, width, height = _look(sources[face], shapes[face], mean, radius, scratch)
        for point in range(points.shape[1]):
            z = (points[face, point] - b) * inverse(a)
            for probe in range(offsets.shape[1]):
                values = out[point, face, probe]
                describe(scratch.cells, width, height, z + PITCH * offsets[face, probe], values, 0)
