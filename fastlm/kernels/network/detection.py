"""Look for faces in tiles of an image pyramid: a small network everywhere, a larger one on peaks.

A window is a complex `pose` (the size of the face's box, times its roll as a unit number) and a
complex `centre`. Both networks read a square grid of descriptors, and answer with a logit and a
correction of the window.
"""

import math
from typing import Any

import numpy as np

from fastlm.kernels.image.channels import (
    DESCRIPTOR_SIZE,
    REACH,
    UNIT,
    describe,
    describe_node,
    fill_cells,
    take_roots,
)
from fastlm.kernels.image.warp import MAX_SIDE, Scratch, new_scratch
from fastlm.kernels.network.layers import BLOCK, IN_AT, OUT_AT, TOGETHER, run_layers
from fastlm.kernels.runtime.jit import inlined, inner, kernel, parallel
from fastlm.kernels.runtime.simd import load, store

# A grid is a face's size on the canvas, the descriptors on a side, and the pixels between them.
SCAN_FACE, SCAN_SIDE, SCAN_GAP = SCAN_GRID = 28, 3, 8
VERIFY_GRID = 38, 5, 7
PITCH = 4  # canvas pixels between the scanner's windows
MOVE = 0.125  # the shift in box sizes, or the change of log(pose), for a result of 1
_SLOPE = 1  # a window is worth a look if one beside it is within this of the floor
_BORDER = 22  # the canvas of one descriptor
_CELLS = PITCH // 2  # between windows
_SKIP = SCAN_GAP // PITCH
HALO = (SCAN_SIDE - 1) * _SKIP  # descriptors along a tile beyond its windows
TILE_SIDE = (MAX_SIDE - _BORDER) // PITCH + 1 - HALO  # in windows
TILE_FACES = 192  # the most results of a tile, in which about 90 faces fit
_STRIDE = TILE_SIDE + HALO

# Columns of a tile: the pose and centre of its first window, and how many windows follow.
POSE_X, POSE_Y, CENTRE_X, CENTRE_Y, COLUMNS, ROWS = range(6)
LOGIT = 4  # a result has the first four columns too


@inlined
def describe_window(
    source: np.ndarray,
    pose: complex,
    centre: complex,
    grid: tuple[int, int, int],
    scratch: Scratch,
    values: np.ndarray,
) -> None:
    face, side, gap = grid
    a, span = pose * (1 / face), (side - 1) * gap
    middle, size = REACH + span / 2, span + _BORDER
    fill_cells(source, a, centre - a * complex(middle, middle), size, size, scratch)
    for slot in range(side * side):
        point = complex(REACH + slot % side * gap, REACH + slot // side * gap)
        describe(scratch.cells, size, size, point, values, slot * DESCRIPTOR_SIZE)


@inner
def _corrected(
    pose: complex, centre: complex, results: np.ndarray, at: int
) -> tuple[complex, complex]:
    unit = MOVE / UNIT
    growth, turn = math.exp(min(max(results[at + 3] * unit, -0.7), 0.7)), results[at + 4] * unit
    shift = complex(results[at + 1] * unit, results[at + 2] * unit)
    return pose * complex(growth * math.cos(turn), growth * math.sin(turn)), centre + pose * shift


@inner
def _first_layer(
    cells: np.ndarray,
    columns: int,
    rows: int,
    network: Any,
    values: np.ndarray,
    features: np.ndarray,
) -> None:
    """Write `BLOCK` features for each descriptor of a tile. Windows share them."""
    layers, _, weights, floats = network
    zero, one, across, gap = np.int64(0), np.int64(1), columns + HALO, values.size // TOGETHER
    take_roots(cells, _canvas_side(columns), _canvas_side(rows), np.int64(_CELLS))
    x: Any = zero
    y: Any = zero
    for first in range(0, across * (rows + HALO), TOGETHER):
        for slot in range(TOGETHER):
            describe_node(cells, x * _CELLS, min(y, rows + HALO - 1) * _CELLS, values, slot * gap)
            x, y = (x + 1, y) if x + 1 < across else (zero, y + 1)
        run_layers(layers, zero, one, weights, floats, values, gap)
        for slot in range(TOGETHER):
            at = slot * gap + layers[0, OUT_AT]
            store(features, (first + slot) * BLOCK, load(values, at, BLOCK))


@inner
def _scan(
    features: np.ndarray,
    columns: int,
    rows: int,
    near: int,
    network: Any,
    values: np.ndarray,
    chosen: np.ndarray,
    results: np.ndarray,
) -> None:
    """Write `BLOCK` results for the windows on a checkerboard, and beside logits above `near`.

    The others get the lowest logit. `chosen` is (n, 2) scratch.
    """
    layers, n_scanning, weights, floats = network
    across, gap = columns + HALO, values.size // TOGETHER
    for colour in range(2):
        count = 0
        for y in range(rows):
            for x in range((y + colour) & 1, columns, 2):
                at = (y * columns + x) * BLOCK
                wanted = colour == 0 or x == 0 or y == 0 or x == columns - 1 or y == rows - 1
                if not wanted:
                    sideways = max(results[at - BLOCK], results[at + BLOCK])
                    upright = max(results[at - columns * BLOCK], results[at + columns * BLOCK])
                    wanted = max(sideways, upright) > near
                results[at], chosen[count, 0], chosen[count, 1] = -32768, x, y
                count += wanted
        for first in range(0, count, TOGETHER):
            for slot in range(TOGETHER):
                index, at = min(first + slot, count - 1), slot * gap + layers[1, IN_AT]
                corner = chosen[index, 1] * across + chosen[index, 0]
                for down in range(SCAN_SIDE):
                    for right in range(SCAN_SIDE):
                        tap = corner + (down * across + right) * _SKIP
                        store(values, at, load(features, tap * BLOCK, BLOCK))
                        at += BLOCK
            run_layers(layers, np.int64(1), n_scanning, weights, floats, values, gap)
            for slot in range(min(TOGETHER, count - first)):
                window = chosen[first + slot, 1] * columns + chosen[first + slot, 0]
                at = slot * gap + layers[n_scanning - 1, OUT_AT]
                store(results, window * BLOCK, load(values, at, BLOCK))


@inner
def _canvas_side(n_windows: int) -> int:
    return (n_windows + HALO - 1) * PITCH + _BORDER


@inner
def _is_peak(results: np.ndarray, x: int, y: int, columns: int, rows: int) -> bool:
    own = y * columns + x
    for down in range(max(y - 1, 0), min(y + 2, rows)):
        for other in range(down * columns + max(x - 1, 0), down * columns + min(x + 2, columns)):
            if results[other * BLOCK] + (other < own) > results[own * BLOCK]:
                return False
    return True


@parallel(grain=2)
def scan_tiles(
    start: int,
    stop: int,
    sources: np.ndarray,
    tiles: np.ndarray,
    floors: np.ndarray,
    found: np.ndarray,
    counts: np.ndarray,
    layers: np.ndarray,
    n_scanning: int,
    weights: np.ndarray,
    floats: np.ndarray,
    n_values: int,
) -> None:
    """Write `counts[tile]` rows of the (n, TILE_FACES, 5) `found`.

    `floors` holds the least logit to pass the scanner, then each look of the verifier.
    """
    scratch = new_scratch()
    size = (_STRIDE * _STRIDE + TOGETHER) * BLOCK
    values = np.empty(TOGETHER * n_values, np.int16)
    features, results = np.empty(size, np.int16), np.empty(size, np.int16)
    chosen = np.empty((TILE_SIDE * TILE_SIDE, 2), np.int64)
    network, last = (layers, n_scanning, weights, floats), layers.shape[0] - 1
    middle = REACH + (SCAN_SIDE - 1) * SCAN_GAP / 2
    for item in range(start, stop):
        source, tile = sources[item], tiles[item]
        columns, rows = int(tile[COLUMNS]), int(tile[ROWS])
        level, first = complex(tile[POSE_X], tile[POSE_Y]), complex(tile[CENTRE_X], tile[CENTRE_Y])
        a = level * (1 / SCAN_FACE)
        b = first - a * complex(middle, middle)
        fill_cells(source, a, b, _canvas_side(columns), _canvas_side(rows), scratch)
        count, floor = 0, int(floors[0] * UNIT)
        _first_layer(scratch.cells, columns, rows, network, values, features)
        _scan(features, columns, rows, floor - _SLOPE * UNIT, network, values, chosen, results)
        for window in range(columns * rows):
            if results[window * BLOCK] < floor or count == TILE_FACES:
                continue
            x, y = window % columns, window // columns
            if not _is_peak(results, x, y, columns, rows):
                continue
            logit, centre = (
                results[window * BLOCK] / UNIT,
                first + a * complex(PITCH * x, PITCH * y),
            )
            pose, centre = _corrected(level, centre, results, window * BLOCK)
            for look in range(1, floors.size):
                describe_window(source, pose, centre, VERIFY_GRID, scratch, values)
                run_layers(layers, n_scanning, last + 1, weights, floats, values, np.int64(0))
                logit = values[layers[last, OUT_AT]] / UNIT
                if logit < floors[look]:
                    break
                pose, centre = _corrected(pose, centre, values, layers[last, OUT_AT])
            else:
                out = found[item, count]
                out[POSE_X], out[POSE_Y], out[LOGIT] = pose.real, pose.imag, logit
                out[CENTRE_X], out[CENTRE_Y] = centre.real, centre.imag
                count += 1
        counts[item] = count


@inner
def _covers(first: np.ndarray, second: np.ndarray, share: float) -> bool:
    """Tell whether two boxes have more than this share of the smaller one in common."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    own = (first[2] - first[0]) * (first[3] - first[1])
    other = (second[2] - second[0]) * (second[3] - second[1])
    return width > 0 and width * height > share * min(own, other)


@kernel
def keep_distinct(
    boxes: np.ndarray,
    images: np.ndarray,
    order: np.ndarray,
    known: np.ndarray,
    share: float,
) -> int:
    """Drop from `order` each box that lies on a known one, or on an earlier one of its image.

    `order` keeps each image's rows together. Return how many remain at its start.
    """
    count = 0
    for row in order:
        distinct, earlier = True, count - 1
        for index in range(known.shape[0]):
            distinct &= not _covers(boxes[row], known[index], share)
        while distinct and earlier >= 0 and images[order[earlier]] == images[row]:
            distinct = not _covers(boxes[row], boxes[order[earlier]], share)
            earlier -= 1
        if distinct:
            order[count] = row
            count += 1
    return count
