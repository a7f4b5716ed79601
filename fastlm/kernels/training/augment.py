"""Make a new training picture from a crop: warp, occlude, relight, blur and add noise."""

from typing import Any

import numpy as np

from fastlm.kernels.image.shrink import ADDRESS
from fastlm.kernels.image.warp import MAX_SIDE
from fastlm.kernels.runtime.jit import inner, parallel
from fastlm.kernels.runtime.simd import (
    array_at,
    convert,
    gather_words,
    load,
    maximum,
    minimum,
    pair_dot,
    ramp,
    reinterpret,
    shuffler,
    splat,
    store,
)

SIDE = 224  # of a picture
CELL = 8  # pixels between the nodes of a field
NODES = SIDE // CELL + 1
# Columns of a picture's looks.
BLUR, WIDE_BLUR, GAMMA, BRIGHTNESS, NOISE, NOISE_AT = range(6)
# Columns of an occluder: its centre, the matrix that maps it to the unit superellipse, how far it
# extends, and the crop, offset, gain and grey level of its texture.
X, Y, XU, YU, XV, YV, EXTENT, TEXTURE, TEXTURE_AT, GAIN, LEVEL = range(11)
_PAD = 2 * SIDE + 16

_join, _low_halves = shuffler(range(16)), shuffler([lane & -2 for lane in range(32)])


@inner
def _pair_rows(crop: np.ndarray, pairs: np.ndarray) -> None:
    """Put each pixel beside the one below it, so that one 32-bit read gives a sample's four."""
    for at in range(0, crop.size, 32):
        below = load(crop, min(at + MAX_SIDE, crop.size - 32), 32)
        store(pairs, at, convert(load(crop, at, 32), np.uint16) | (convert(below, np.uint16) << 8))


@inner
def _bilinear(pairs: np.ndarray, x: Any, y: Any) -> Any:
    """Sample a crop at 16 positions, from 0 to 1."""
    x = convert(minimum(maximum(x, 0), MAX_SIDE - 1) * 128, np.int32)
    y = convert(minimum(maximum(y, 0), MAX_SIDE - 1) * 128, np.int32)
    corners = reinterpret(gather_words(pairs, (y >> 7) * MAX_SIDE + (x >> 7)), np.uint16)
    upper, down, right = corners & 255, reinterpret(y & 127, np.uint16), x & 127
    columns = (upper << 7) + ((corners >> 8) - upper) * _low_halves(down, down)
    weights = (right << 16) - right + 128
    sums = pair_dot(reinterpret(columns, np.int16), reinterpret(weights, np.int16))
    return convert(sums, np.float32) * (1 / (255 << 14))


@inner
def _between(nodes: np.ndarray, at: int) -> Any:
    """Interpolate 16 pixels from three nodes."""
    share = ramp(8) * (1 / CELL)
    first = share * (nodes[at + 1] - nodes[at]) + nodes[at]
    return _join(first, share * (nodes[at + 2] - nodes[at + 1]) + nodes[at + 1])


@inner
def _occlude(picture: np.ndarray, occluder: np.ndarray, crops: np.ndarray) -> None:
    extent = occluder[EXTENT]
    texture = crops[int(occluder[TEXTURE])]
    for y in range(int(max(occluder[Y] - extent, 0)), int(min(occluder[Y] + extent, SIDE))):
        left = int(max(occluder[X] - extent, 0)) & -16
        for x in range(left, int(min(occluder[X] + extent, SIDE)), 16):
            dx, dy = ramp(16) + (x - occluder[X]), y - occluder[Y]
            u, v = dx * occluder[XU] + dy * occluder[YU], dx * occluder[XV] + dy * occluder[YV]
            u, v = u * u, v * v
            cover = minimum(maximum((u * u + v * v - 1) * -4, 0), 1)
            texture_at = (y * MAX_SIDE + x + int(occluder[TEXTURE_AT])) % (texture.size - 16)
            paint = convert(load(texture, texture_at, 16), np.float32) * (1 / 255)
            paint = (paint - 0.5) * occluder[GAIN] + occluder[LEVEL]
            old = load(picture, _PAD + y * SIDE + x, 16)
            store(picture, _PAD + y * SIDE + x, old + (paint - old) * cover)


@inner
def _blur(picture: np.ndarray, spare: np.ndarray, side: float, gap: int) -> None:
    """Filter by [side, 1 - 2 side, side] both ways; a negative side sharpens."""
    for before, after, step in ((picture, spare, gap), (spare, picture, gap * SIDE)):
        for at in range(_PAD, _PAD + SIDE * SIDE, 16):
            sides = load(before, at - step, 16) + load(before, at + step, 16)
            store(after, at, load(before, at, 16) * (1 - 2 * side) + sides * side)


@parallel(grain=8)
def distort(
    start: int,
    stop: int,
    sources: np.ndarray,
    crops: np.ndarray,
    fields: np.ndarray,
    occluders: np.ndarray,
    looks: np.ndarray,
    noise: np.ndarray,
    pictures: np.ndarray,
) -> None:
    """Render (n, SIDE, SIDE) uint8 pictures from the packed crops that `sources` describes.

    `fields` is (n, 3, NODES, NODES): x and y in the crop, and the gain of the lighting.
    """
    pairs = np.zeros(MAX_SIDE * MAX_SIDE + 1, np.uint16)
    picture = np.zeros(SIDE * SIDE + 2 * _PAD, np.float32)
    spare, nodes = np.zeros_like(picture), np.empty(3 * NODES, np.float32)
    for item in range(start, stop):
        _pair_rows(array_at(sources[item, ADDRESS], pairs.size - 1, np.uint8), pairs)
        field, look = fields[item], looks[item]
        for y in range(SIDE):
            share = np.float32(y % CELL / CELL)
            for plane in range(3):
                for node in range(NODES):
                    above, below = field[plane, y // CELL, node], field[plane, y // CELL + 1, node]
                    nodes[plane * NODES + node] = above + (below - above) * share
            for x in range(0, SIDE, 16):
                at = x // CELL
                value = _bilinear(pairs, _between(nodes, at), _between(nodes, NODES + at))
                light = _between(nodes, 2 * NODES + at)
                store(picture, _PAD + y * SIDE + x, value * light)
        for occluder in range(occluders.shape[1]):
            _occlude(picture, occluders[item, occluder], crops)
        for column in (BLUR, WIDE_BLUR):
            if look[column] != 0:
                _blur(picture, spare, look[column], column - BLUR + 1)
        out, noise_at, one = pictures[item], int(look[NOISE_AT]), splat(np.float32(1), 16)
        for at in range(0, SIDE * SIDE, 16):
            value = minimum(maximum(load(picture, _PAD + at, 16), 0), 1)
            value = (value + value * (one - value) * look[GAMMA]) * (255 * look[BRIGHTNESS])
            value += load(noise, noise_at + at, 16) * look[NOISE] + 0.5
            store(out, at, convert(convert(minimum(maximum(value, 0), 255), np.int32), np.uint8))
