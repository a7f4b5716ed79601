"""The cascade loop: look at the photo around the current shape, regress an increment, repeat.

Shapes are complex64 rows. The mean shape is centred, with an RMS radius of 1, so a stage's radius
is the size of the shape on its canvas, in pixels.
"""

import math
from typing import Any

import numpy as np

from fastlm.kernels.channels import DESCRIPTOR_SIZE, REACH, UNIT, describe, new_view
from fastlm.kernels.jit import Parallel, inner, kernel, parallel
from fastlm.kernels.layers import BLOCK, run_layers
from fastlm.kernels.warp import MAX_SIDE, new_scratch, want

# Columns of a stage table. `*_AT` are offsets into the activations, which start with descriptors.
(
    RADIUS,
    FIRST_LANDMARK,
    STOP_LANDMARK,
    FIRST_LAYER,
    STOP_LAYER,
    SHAPE_AT,
    RESULT_AT,
    DIRECT_AT,
    DIRECT_STEP,
) = range(9)
SHAPE_GAIN = 4.0  # from offsets against the mean shape to activations
STRIDE = 4.0  # canvas pixels moved for a result of 1
_MARGIN = REACH + 2  # leaves room for the next stage, which may share the canvas
_FAR = 1e8


@kernel
def place_in_boxes(placed: np.ndarray, boxes: np.ndarray, shapes: np.ndarray) -> None:
    """Move a shape from the frame of `geometry.box_frames` into each (x0, y0, x1, y1) box."""
    for row in range(boxes.shape[0]):
        x0, y0, x1, y1 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        size, centre = math.sqrt((x1 - x0) * (y1 - y0)), complex(x0 + x1, y0 + y1) * 0.5
        for point in range(placed.size):
            shapes[row, point] = placed[point] * size + centre


@inner
def pose_of(shape: np.ndarray, mean: np.ndarray) -> tuple[complex, complex]:
    """Return the similarity `a`, `b` that takes the mean nearest to the shape."""
    a = b = 0j
    for point in range(mean.size):
        a += np.complex128(shape[point]) * mean[point].conjugate()
        b += shape[point]
    a, b = a * (1 / mean.size), b * (1 / mean.size)
    return (a if abs(a.real) + abs(a.imag) > 1e-3 else 1e-3 + 0j), b


@inner
def inverse(a: complex) -> complex:
    return a.conjugate() * (1 / (a.real * a.real + a.imag * a.imag))


@inner
def frame_shape(
    shape: np.ndarray, a: complex, centre: complex, margin: float
) -> tuple[complex, int, int]:
    """Return the origin, width and height of a canvas with pixels `a` that holds the shape."""
    left = top = right = bottom = 0.0
    back = inverse(a)
    for point in range(shape.size):
        z = (shape[point] - centre) * back
        left, right = min(left, z.real), max(right, z.real)
        top, bottom = min(top, z.imag), max(bottom, z.imag)
    half = MAX_SIDE / 2
    left, top = max(left - margin, -half), max(top - margin, -half)
    width = int(min(right + margin - left + 3, 2 * half)) & -2
    height = int(min(bottom + margin - top + 3, 2 * half)) & -2
    return centre + a * complex(left, top), width, height


@inner
def _observe(
    source: np.ndarray,
    shape: np.ndarray,
    mean: np.ndarray,
    stage: np.ndarray,
    landmarks: np.ndarray,
    canvas: tuple[complex, complex, int, int],
    scratch: Any,
    values: np.ndarray,
) -> tuple[complex, complex, int, int]:
    """Write a stage's inputs to `values`. A canvas of zero width asks for a new one."""
    pose, centre = pose_of(shape, mean)
    a, b, width, height = canvas
    if width == 0:
        a = pose * (1 / stage[RADIUS])
        b, width, height = frame_shape(shape, a, centre, _MARGIN)
        new_view(source, a, b, width, height, scratch)
    back = inverse(a)
    for slot in range(stage[STOP_LANDMARK] - stage[FIRST_LANDMARK]):
        point = (shape[landmarks[stage[FIRST_LANDMARK] + slot]] - b) * back
        describe(scratch[4], width, height, point, values, slot * DESCRIPTOR_SIZE)
    back, at = inverse(pose), stage[SHAPE_AT]
    for index in range(mean.size):
        offset = ((shape[index] - centre) * back - mean[index]) * (SHAPE_GAIN * UNIT)
        values[at + 2 * index] = int(min(max(offset.real, -32767.0), 32767.0))
        values[at + 2 * index + 1] = int(min(max(offset.imag, -32767.0), 32767.0))
    for index in range(2 * mean.size, (2 * mean.size + BLOCK - 1) & -BLOCK):
        values[at + index] = 0
    return a, b, width, height


@parallel(grain=8)
def observe_shapes(
    start: int,
    stop: int,
    sources: np.ndarray,
    shapes: np.ndarray,
    mean: np.ndarray,
    stage: np.ndarray,
    landmarks: np.ndarray,
    inputs: np.ndarray,
    strides: np.ndarray,
) -> None:
    """Write what one stage sees of each shape, and the move that a result of 1 stands for."""
    scratch = new_scratch()
    blank = 0j, 0j, np.int64(0), np.int64(0)
    for face in range(start, stop):
        source, shape, values = sources[face], shapes[face], inputs[face]
        a = _observe(source, shape, mean, stage, landmarks, blank, scratch, values)[0]
        strides[face] = a * STRIDE


def cascade_loop(regress: Any) -> Parallel:
    """Build the loop around an `@inner` regressor.

    `regress(stage, layers, weights, floats, values, work)` reads a stage's inputs from the int16
    `values` and leaves x, y of each landmark's increment at `stage[RESULT_AT]`. `work` is float32
    scratch. Stages from `n_moving` on leave the shape alone, and write probabilities to `verdicts`:
    their logits are x of each landmark, then the one value after them.
    """

    def run_cascade(
        start: int,
        stop: int,
        sources: np.ndarray,
        shapes: np.ndarray,
        verdicts: np.ndarray,
        mean: np.ndarray,
        stages: np.ndarray,
        n_moving: int,
        landmarks: np.ndarray,
        layers: np.ndarray,
        weights: np.ndarray,
        floats: np.ndarray,
        n_values: int,
        n_work: int,
    ) -> None:
        scratch = new_scratch()
        values, work = np.empty(n_values, np.int16), np.empty(n_work, np.float32)
        blank = canvas = 0j, 0j, np.int64(0), np.int64(0)
        for face in range(start, stop):
            source, shape = sources[face], shapes[face]
            if face + 1 < stop:
                pose, centre = pose_of(shapes[face + 1], mean)
                want(sources[face + 1], centre, 1.9 * abs(pose), scratch)
            for index in range(stages.shape[0]):
                stage = stages[index]
                if index == 0 or stage[RADIUS] != stages[index - 1, RADIUS]:
                    canvas = blank
                canvas = _observe(source, shape, mean, stage, landmarks, canvas, scratch, values)
                regress(stage, layers, weights, floats, values, work)
                at, move = stage[RESULT_AT], canvas[0] * (STRIDE / UNIT)
                if index >= n_moving:
                    for point in range(mean.size + 1):
                        verdicts[face, point] = 1 / (1 + math.exp(-values[at + 2 * point] / UNIT))
                    continue
                for point in range(mean.size):
                    x, y = float(values[at + 2 * point]), float(values[at + 2 * point + 1])
                    z = shape[point] + move * complex(x, y)
                    shape[point] = complex(
                        min(max(z.real, -_FAR), _FAR), min(max(z.imag, -_FAR), _FAR)
                    )

    return Parallel(run_cascade, grain=4, around=regress)


@inner
def regress_network(
    stage: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    values: np.ndarray,
    work: np.ndarray,
) -> None:
    run_layers(layers, stage[FIRST_LAYER], stage[STOP_LAYER], weights, floats, values)
    # A stage that sees every landmark lets each one's own layers move it directly.
    if stage[DIRECT_STEP]:
        for point in range(stage[STOP_LANDMARK] - stage[FIRST_LANDMARK]):
            for axis in range(2):
                at = stage[RESULT_AT] + 2 * point + axis
                own = values[stage[DIRECT_AT] + point * stage[DIRECT_STEP] + axis]
                values[at] = min(max(values[at] + own, -32767), 32767)


network_cascade = cascade_loop(regress_network)
