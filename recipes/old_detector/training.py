"""Train the bundled detector: `python -m recipes.old_detector.training DATA FACES -o FILE`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fastlm.core.dataset import Dataset
from fastlm.core.geometry import bounding_boxes
from fastlm.detection.detector import Detector
from fastlm.detection.pyramid import LEVEL_RATIO
from fastlm.io.annotations import read_dataset
from fastlm.io.annotations.box_file import boxes_by_photo
from fastlm.io.archive import write_archive
from fastlm.io.images import as_rgb8
from fastlm.kernels.image.channels import DESCRIPTOR_SIZE, UNIT
from fastlm.kernels.network.detection import (
    MOVE,
    PITCH,
    SCAN_FACE,
    SCAN_GRID,
    VERIFY_GRID,
)
from fastlm.kernels.network.layers import BLOCK
from fastlm.learning.network import DESCRIPTOR_MEAN, Dense
from fastlm.learning.run import Run
from fastlm.learning.samples import Sampler
from fastlm.network.layers import Layer
from fastlm.training import prepare
from recipes.old_detector.windows import Scenes, Windows, describe_windows, draw_faces

HELD_OUT = 0.08  # of the photos, on which the thresholds of `Detector` are chosen
_N_FACES, _N_OTHERS = 96, 160  # in a batch
_REUSE = 6  # batches that show the same pictures, in other windows
_N_ROUNDS = 12  # of mining
_RATE, _DECAY = 8e-3, 0.05
_MOVE_WEIGHT = 0.3
_MINING_FLOOR = -2.5  # of the scanner, a little below the one in use
_NEVER = -60.0  # a floor that every logit passes

# Returns the complex errors of windows: a shift in box sizes, and the logarithm of a pose.
Jitter = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


class _Learner:
    """Layers on each descriptor, of which the first is shared, then layers on all of them."""

    def __init__(
        self,
        rng: np.random.Generator,
        grid: tuple[int, int, int],
        local: Sequence[int],
        joint: Sequence[int],
        face_weight: float,
    ) -> None:
        self.grid, self.face_weight, self.layers = grid, face_weight, []
        n_places, width = grid[1] ** 2, DESCRIPTOR_SIZE
        for index, size in enumerate([*local, *joint, BLOCK]):
            groups = n_places if 0 < index < len(local) else 1
            width *= n_places if index == len(local) else 1
            hidden = index < len(local) + len(joint)
            self.layers.append(Dense(rng, (groups, width, size), hidden, gain=1.4 * hidden))
            width = size

    def learn(self, windows: Windows, moves: np.ndarray, rate: float) -> None:
        """Take one step. The first windows show faces, and `moves` (n, 4) would correct them."""
        count, n_faces = len(windows.poses), len(moves)
        seen = np.empty((count, self.grid[1] ** 2 * DESCRIPTOR_SIZE), np.int16)
        describe_windows(
            count, windows.sources.table, windows.poses, windows.centres, *self.grid, seen
        )
        values = np.multiply(seen, np.float32(1 / UNIT))[None]
        values -= DESCRIPTOR_MEAN
        trail = []
        for layer in self.layers:
            inputs = _regroup(values, *layer.weights.shape[:2])
            values = layer.forward(inputs)
            trail.append((layer, inputs, values))
        slopes = np.zeros_like(values)
        slopes[0, :, 0] = expit(values[0, :, 0]) - (np.arange(count) < n_faces)
        slopes[0, :n_faces, 0] *= self.face_weight
        slopes[0, :n_faces, 1:5] = _MOVE_WEIGHT * (2 * (values[0, :n_faces, 1:5] - moves)).clip(
            -1, 1
        )
        for layer, inputs, outputs in reversed(trail):
            slopes = _regroup(slopes, *outputs.shape[::2])
            slopes = layer.backward(inputs, outputs, slopes, rate, _DECAY, layer is not trail[0][0])

    def finish(self) -> list[Layer]:
        first, *later = self.layers
        return [first.finish(DESCRIPTOR_MEAN), *(layer.finish() for layer in later)]


def _regroup(values: np.ndarray, groups: int, width: int) -> np.ndarray:
    """Divide (groups, n, width) values anew. One narrow group makes a layer shared."""
    return values.transpose(1, 0, 2).reshape(-1, groups, width).transpose(1, 0, 2)


def _without_moves(layers: Sequence[Layer]) -> list[Layer]:
    last, logit_only = layers[-1], np.arange(BLOCK) == 0
    return [
        *layers[:-1],
        replace(last, scales=last.scales * logit_only, biases=last.biases * logit_only),
    ]


def _scanning_errors(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y, growth = rng.uniform(-0.6, 0.6, (3, count))
    roll = np.where(
        rng.random(count) < 0.6, rng.normal(0, 0.15, count), rng.uniform(-0.7, 0.7, count)
    )
    return (x + 1j * y) * PITCH / SCAN_FACE, growth * np.log(LEVEL_RATIO) + 1j * roll


def _verifying_errors(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y, growth, roll = rng.standard_normal((4, count)) * rng.uniform(0.3, 1.7, count)
    return 0.055 * (x + 1j * y), 0.09 * growth + 0.15j * roll


def _teach(
    learner: _Learner,
    sampler: Sampler,
    jitter: Jitter,
    mine: Callable[[int], Windows],
    n_steps: int,
    run: Run,
    rng: np.random.Generator,
) -> None:
    """Learn from new faces, and from the false alarms that `mine(round)` finds now and then."""
    mined: list[Windows] = []
    for step in run.progress(range(n_steps), desc="Training", unit="batch"):
        if step * _N_ROUNDS >= len(mined) * n_steps:
            mined.append(mine(len(mined)))
            pool = Windows.join(mined)
        if step % _REUSE == 0:
            exact = draw_faces(sampler, rng, _N_FACES)
        shifts, changes = jitter(rng, _N_FACES)
        poses = exact.poses * np.exp(-changes)
        faces = Windows(exact.sources, poses, exact.centres - poses * shifts)
        # Later rounds are harder, and are drawn oftener.
        others = pool.take((len(pool.poses) * rng.random(_N_OTHERS) ** 0.7).astype(int))
        nudge, wobble = rng.normal(0, 0.02, (2, _N_OTHERS, 2)).view(complex)[..., 0]
        others = Windows(
            others.sources, others.poses * np.exp(wobble), others.centres + others.poses * nudge
        )
        moves = np.stack([shifts, changes], 1).view(float) / MOVE
        rate = _RATE * min((step + 1) / 50, 1 - step / n_steps)
        learner.learn(Windows.join([faces, others]), moves, rate)


def train_detector(data: Dataset, boxes: Sequence[np.ndarray], n_steps: int, run: Run) -> Detector:
    """Train on 68-point faces. `boxes` holds the (k, 4) boxes of all faces in each row's image."""
    rng = run.random()
    sampler = prepare(data, 0, faces=False, progress=run.show_progress)[0]
    photos = [np.asarray(Image.fromarray(as_rgb8(image)).convert("L")) for image in data.images]
    scenes = Scenes(photos, boxes, rng)
    # What the scanner misses is lost for good, so its faces count for more.
    scanner = _Learner(rng, SCAN_GRID, [BLOCK], [32], face_weight=2.5)
    verifier = _Learner(rng, VERIFY_GRID, [48, 16], [128, 64], face_weight=1.0)
    n_tiles = max(n_steps // 20, 20)

    def hardest(detector: Detector, floors: Sequence[float], tiles: int, count: int) -> Windows:
        windows, logits = scenes.mine(detector, floors, rng, tiles)
        return windows.take(np.argsort(-logits)[:count])

    def fool_scanner(turn: int) -> Windows:
        if not turn:
            return scenes.at_random(rng, 15 * n_tiles)
        detector = Detector(_without_moves(scanner.finish()), verifier.finish())
        return hardest(detector, [_NEVER], n_tiles, 15 * n_tiles)

    def fool_verifier(turn: int) -> Windows:
        # Every other round keeps the windows of the second look, and the rest those of the first.
        layers = verifier.finish() if turn % 2 else _without_moves(verifier.finish())
        detector = Detector(scanner.finish(), layers)
        return hardest(detector, [_MINING_FLOOR, _NEVER], 8 * n_tiles, 16 * n_tiles)

    with threadpool_limits(1, "blas"):
        _teach(scanner, sampler, _scanning_errors, fool_scanner, -(-n_steps // 3), run, rng)
        _teach(verifier, sampler, _verifying_errors, fool_verifier, n_steps, run, rng)
    return Detector(scanner.finish(), verifier.finish())


def all_boxes(data: Dataset, folder: Path, box_file: str | Path) -> list[np.ndarray]:
    """Return, for each row, the box of its labels followed by those listed for its image."""
    photos = list(map(str, data.images))
    listed = boxes_by_photo(box_file, photos, folder)
    return [
        np.concatenate([own[None], listed.get(photo, np.empty((0, 4), np.float32))])
        for photo, own in zip(photos, bounding_boxes(data.points), strict=True)
    ]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("faces", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", type=click.Path(dir_okay=False), required=True)
@click.option("--steps", type=click.IntRange(1), default=30_000, help="Batches for the verifier.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--terms", default="", help="The terms of use to record in the file.")
def main(folder: Path, faces: str, output: str, steps: int, seed: int, terms: str) -> None:
    """Train on a FOLDER of photos with 68-point labels. FACES lists the box of every face."""
    data = read_dataset(folder).split(HELD_OUT)[0]
    boxes = all_boxes(data, folder, faces)
    detector = train_detector(data, boxes, steps, Run(seed, show_progress=True))
    header = {"settings": {"steps": steps, "seed": seed}, "faces": len(data), "terms": terms}
    write_archive(output, "detector", header, detector.arrays())


if __name__ == "__main__":
    main()
