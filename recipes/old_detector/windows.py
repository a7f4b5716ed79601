"""Training windows for the detector: on augmented faces, and on whatever else fools it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fastlm.core.geometry import box_frames, fit_similarity
from fastlm.core.sources import Sources, direct_row, sources_of_stack
from fastlm.detection.detector import Detector
from fastlm.kernels.image.shrink import (
    ADDRESS,
    HEIGHT,
    MAX_WIDTH,
    MIN_WIDTH,
    ORIGIN_X,
    ORIGIN_Y,
    ROW_BYTES,
    WIDTH,
)
from fastlm.kernels.image.warp import new_scratch, warp_crops
from fastlm.kernels.network.detection import LOGIT, PITCH, SCAN_FACE, TILE_SIDE, describe_window
from fastlm.kernels.runtime.jit import parallel
from fastlm.learning.samples import Augmentation, Sampler

_BOX_RADIUS = 0.373  # the RMS radius of the 68 points, in sizes of their tight box
_BOX_DROP = 0.035j  # from their centroid to the middle of that box
_LOOKS = Augmentation(warped=0.7, stretch=0.14, occluded=0.3, blurred=0.5, rare_poses=2.0)
_SIDE = 128  # of a picture of a face
_CUT_OFF = 0.2  # the share of faces at the edge of their photo
_DIM = 0.25  # the share of pictures, with and without a face, in poor light
_N_DOODLES = 300


class Windows(NamedTuple):
    """Sources, each with a complex pose and centre."""

    sources: Sources
    poses: np.ndarray
    centres: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Windows":
        return Windows(self.sources.take(rows), self.poses[rows], self.centres[rows])

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        sources, poses, centres = zip(*parts, strict=True)
        joined = Sources(np.concatenate([each.table for each in sources]), sources)
        return Windows(joined, np.concatenate(poses), np.concatenate(centres))


@parallel(grain=64)
def describe_windows(
    start: int,
    stop: int,
    sources: np.ndarray,
    poses: np.ndarray,
    centres: np.ndarray,
    face: int,
    side: int,
    gap: int,
    inputs: np.ndarray,
) -> None:
    """Write the int16 descriptors that a network sees in each window."""
    scratch = new_scratch()
    for row in range(start, stop):
        describe_window(
            sources[row], poses[row], centres[row], (face, side, gap), scratch, inputs[row]
        )


def draw_faces(sampler: Sampler, rng: np.random.Generator, count: int) -> Windows:
    """Return the exact windows of new faces."""
    samples = sampler.draw(rng, count, _LOOKS)
    a, b = (part[:, 0].astype(complex) for part in fit_similarity(sampler.mean, samples.truth))
    poses = a / _BOX_RADIUS
    centres = b + _BOX_DROP * poses
    table = samples.sources.table
    reach = abs(poses) * np.where(
        rng.random(count) < _CUT_OFF, rng.uniform(0.33, 0.9, (4, count)), 9
    )
    for axis, (origin, length) in enumerate(((ORIGIN_X, WIDTH), (ORIGIN_Y, HEIGHT))):
        middle = centres.imag if axis else centres.real
        table[:, origin] = (middle - reach[axis]).clip(0)
        table[:, length] = np.minimum(middle + reach[axis + 2], table[:, length]) - table[:, origin]
    table[:, ADDRESS] += table[:, ORIGIN_Y] * table[:, ROW_BYTES] + table[:, ORIGIN_X]
    # Resampling gives the softness and the aliasing of faces that are small to begin with.
    sizes = rng.triangular(16, 72, 72, count)
    steps, middle = poses / sizes, (_SIDE - 1) / 2 * (1 + 1j)
    pictures = np.empty((count, _SIDE, _SIDE), np.uint8)
    warp_crops(count, table, steps, centres - steps * middle, pictures)
    for row in np.flatnonzero(rng.random(count) < _DIM):
        pictures[row] = _dimmed(pictures[row], rng)
    return Windows(sources_of_stack(pictures), sizes + 0j, np.full(count, middle))


def _dimmed(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lower the contrast, and add a sensor's noise."""
    gain, noise = rng.uniform(0.15, 0.9), rng.random(picture.shape, np.float32)
    return (picture * np.float32(gain) + noise * rng.uniform(0, 5 + 20 * gain)).astype(np.uint8)


def _doodle(rng: np.random.Generator, side: int = 384) -> np.ndarray:
    """Pile up shapes and letters, of which portraits hold too few."""
    picture = Image.new("L", (side, side), int(rng.integers(256)))
    pen, typical, kinds = ImageDraw.Draw(picture), rng.uniform(4, 30), rng.dirichlet([0.5] * 5)
    for kind in rng.choice(5, int(rng.uniform(0.1, 1.5) * (side / typical) ** 2 / 2), p=kinds):
        (x, y), (dx, dy) = rng.uniform(-20, side, 2), typical * rng.lognormal(0, 0.6, 2)
        box, grey, width = (x, y, x + dx, y + dy), int(rng.integers(256)), int(rng.integers(1, 5))
        if kind == 0:
            pen.ellipse(box, grey)
        elif kind == 1:
            pen.rectangle(box, grey)
        elif kind == 2:
            pen.arc(box, rng.uniform(0, 360), rng.uniform(0, 360), grey, width)
        elif kind == 3:
            pen.line((x, y, *(rng.normal((x, y), 3 * typical))), grey, width)
        else:
            pen.text((x, y), "".join(map(chr, rng.integers(48, 123, 4))), grey)
    soft = np.asarray(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 2.5))))
    return (soft + rng.normal(0, rng.uniform(0, 6), soft.shape)).clip(0, 255).astype(np.uint8)


class Scenes:
    """Grey photos, their mirror images and negatives, and doodles: windows with no face.

    `boxes` holds the (k, 4) boxes of all faces in each photo, which the windows keep off.
    """

    def __init__(
        self, photos: Sequence[np.ndarray], boxes: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        scenes = [(_doodle(rng), np.empty((0, 4))) for _ in range(min(_N_DOODLES, len(photos)))]
        for photo, own in zip(photos, boxes, strict=True):
            mirrored = own[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + (photo.shape[1] - 1) * np.array(
                [1, 0] * 2
            )
            scenes += [(photo, own), (photo[:, ::-1], mirrored), (255 - photo, own)]
        lit = (_dimmed(photo, rng) if rng.random() < _DIM else photo for photo, _ in scenes)
        pixels = [np.ascontiguousarray(photo) for photo in lit]
        rows = [direct_row(photo) for photo in pixels]
        if None in rows:
            raise ValueError(f"training photos must be {MIN_WIDTH} to {MAX_WIDTH} pixels wide")
        self._table = np.array(rows, np.int64)
        self._sources = Sources(self._table, pixels)
        self._sizes = np.zeros((len(scenes), max(map(len, boxes))), np.float32)
        self._centres = np.zeros(self._sizes.shape, np.complex64)
        for row, (_, own) in enumerate(scenes):
            sizes, centres = box_frames(own)
            self._sizes[row, : len(own)], self._centres[row, : len(own)] = sizes.T, centres.T

    def at_random(self, rng: np.random.Generator, count: int) -> Windows:
        rows, poses = self._levels(rng, count)
        x, y = rng.random((2, count)) * self._table[rows][:, [WIDTH, HEIGHT]].T
        return self._faceless(rows, poses, x + 1j * y)[0]

    def mine(
        self, detector: Detector, floors: Sequence[float], rng: np.random.Generator, n_tiles: int
    ) -> tuple[Windows, np.ndarray]:
        """Return the false alarms in random tiles, and their logits."""
        rows, poses = self._levels(rng, n_tiles)
        extent, pitch = self._table[rows][:, [WIDTH, HEIGHT]].T, poses * PITCH / SCAN_FACE
        across, down = shape = (extent / abs(pitch)).astype(int).clip(1, TILE_SIDE)
        x, y = extent / 2 + (extent - shape * abs(pitch)) * rng.uniform(-0.5, 0.5, (2, n_tiles))
        first = x + 1j * y - pitch * (across - 1 + 1j * (down - 1)) / 2
        tiles = np.stack([poses.real, poses.imag, first.real, first.imag, across, down], 1)
        tile, found = detector.scan(self._sources.take(rows), tiles, np.array(floors, float))
        poses, centres = found[:, :LOGIT].astype(float).view(complex).T
        windows, kept = self._faceless(rows[tile], poses, centres)
        return windows, found[kept, LOGIT]

    def _levels(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        turns = np.where(rng.random(count) < 0.5, rng.integers(-1, 3, count), 4 * rng.random(count))
        turns *= rng.random(count) < 0.75
        sizes = 22 * np.exp(2.3 * rng.random(count) ** 1.5)
        return rng.integers(len(self._table), size=count), sizes * 1j**turns

    def _faceless(
        self, rows: np.ndarray, poses: np.ndarray, centres: np.ndarray
    ) -> tuple[Windows, np.ndarray]:
        sizes, own = self._sizes[rows], abs(poses)[:, None]
        near = abs(self._centres[rows] - centres[:, None]) < 0.45 * np.maximum(sizes, own)
        kept = ~(near & (own > 0.45 * sizes) & (own < 2 * sizes)).any(1)
        return Windows(self._sources.take(rows), poses, centres).take(kept), kept
