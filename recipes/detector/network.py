"""The detector's network in PyTorch, and its training on patches of labelled photos."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numba
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import tqdm

from fastlm.detection.network import DESIGN
from fastlm.kernels.network.detection import CELL, TYPICAL
from recipes.face478.pictures import similarity

PATCH, BATCH = 128, 32
_SMALLEST, _LARGEST = 10.5, 42.0  # faces that must be found; those near this range don't count
_LEVELS = np.linspace(0, 1, 256)
_RATE = 6e-3


class Photo(NamedTuple):
    pixels: np.ndarray  # RGB
    faces: np.ndarray  # (k, 5): x, y, size, roll, and 0 for a face to pass over


def new_network() -> nn.Sequential:
    """Each cell answers with a logit, the face's offset and size, and its roll as a vector."""
    layers, width = [], 3
    for outputs, side, stride in DESIGN[:-1]:
        convolution = nn.Conv2d(width, outputs, side, stride, (side - 1) // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs, momentum=0.03), nn.ReLU(inplace=True)]
        width = outputs
    head = nn.Conv2d(width, 6, 1)
    head.weight.data *= 0.1
    head.bias.data[:] = torch.tensor([-3.0, 0, 0, 0, 0, 0])
    return nn.Sequential(*layers, head).to(memory_format=torch.channels_last)


@numba.njit(cache=True, nogil=True)
def _mark(faces, targets):
    """Fill (cells, cells, 7): the six targets, and 0 where a cell doesn't count."""
    targets[:] = 0
    targets[..., 6] = 1
    nearest = np.full(targets.shape[:2], 1e9)
    for x, y, size, roll, weight in faces:
        if size > 1.6 * _LARGEST:
            continue
        wanted = (
            weight > 0 and _SMALLEST <= size <= _LARGEST and min(x, y) > -1 and max(x, y) < PATCH
        )
        for row in range(
            max(int(y - size) // CELL, 0), min(int(y + size) // CELL + 2, len(targets))
        ):
            for column in range(
                max(int(x - size) // CELL, 0), min(int(x + size) // CELL + 2, len(targets))
            ):
                dx, dy, cell = x - 0.5 - CELL * column, y - 0.5 - CELL * row, targets[row, column]
                gap = np.hypot(dx, dy)
                inside = max(abs(dx), abs(dy)) <= 0.55 * CELL or gap < 0.27 * size
                if wanted and inside and gap < nearest[row, column]:
                    nearest[row, column] = gap
                    cell[0], cell[1], cell[2], cell[3] = (
                        1,
                        dx / CELL,
                        dy / CELL,
                        np.log(size / TYPICAL),
                    )
                    cell[4], cell[5] = np.cos(roll), np.sin(roll)
                    cell[6] = 1
                elif nearest[row, column] == 1e9 and gap < max(0.55 * size, 0.8 * CELL):
                    cell[6] = 0


def cut_patch(
    photo: Photo, rng: np.random.Generator, pixels: np.ndarray, targets: np.ndarray
) -> None:
    """Cut a patch, mostly around a face and upright, in another light."""
    image, faces = photo
    usable = np.flatnonzero((faces[:, 4] > 0) & (faces[:, 2] > 12))
    if len(usable) and rng.random() < 0.8:
        x, y, size = faces[usable[rng.integers(len(usable))], :3].tolist()
        zoom = min(11.5 * (_LARGEST / 11.5) ** (rng.random() ** 1.2) / size, 1.7)
        spot = complex(x, y) + complex(*rng.uniform(-0.45, 0.45, 2)) * PATCH / zoom
    else:
        zoom, spot = (
            0.3 * 5 ** rng.random(),
            complex(*(rng.uniform(0.1, 0.9, 2) * image.shape[1::-1])),
        )
    kind = rng.random()
    turn = rng.normal(0, 0.1) + (
        0 if kind < 0.75 else np.pi / 2 * rng.integers(1, 4) if kind < 0.88 else rng.uniform(0, 7)
    )
    # Sampling finely and averaging down is what the detector's own pyramid does.
    fine = 1 if zoom > 0.8 else 2 if zoom > 0.25 else 4
    a, middle = zoom * np.exp(1j * turn), (PATCH - 1) / 2 * (1 + 1j)
    matrix = similarity(a * fine, (fine * PATCH - 1) / 2 * (1 + 1j) - a * fine * spot)
    patch = cv2.warpAffine(image, matrix, (fine * PATCH,) * 2)
    if fine > 1:
        patch = cv2.resize(patch, (PATCH, PATCH), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.25:
        patch = cv2.GaussianBlur(patch, (0, 0), rng.uniform(0.4, 0.7 + 0.8 * min(zoom, 1)))
    places, rolls = a * (faces[:, 0] + 1j * faces[:, 1] - spot) + middle, faces[:, 3] + turn
    if rng.random() < 0.5:
        patch, places, rolls = cv2.flip(patch, 1), PATCH - 1 - places.conj(), -rolls
    if rng.random() < 0.4:
        patch = cv2.LUT(patch, (255 * _LEVELS ** rng.lognormal(0.1, 0.35)).astype(np.uint8))
    cast = 0.3 if rng.random() < 0.12 else 0.07
    saturation = 0 if rng.random() < 0.14 else rng.uniform(0.5, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    gains = rng.lognormal(-0.08, 0.28) * rng.lognormal(0, cast * (saturation > 0), (3, 1))
    cv2.transform(patch, np.hstack([mixing * gains, np.full((3, 1), rng.normal(3, 14))]), pixels)
    _mark(
        np.column_stack([places.real, places.imag, faces[:, 2] * zoom, rolls, faces[:, 4]]), targets
    )


def cut_patches(
    choose: Callable[[np.random.Generator], Photo], rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.empty((count, PATCH, PATCH, 3), np.uint8)
    targets = np.empty((count, PATCH // CELL, PATCH // CELL, 7), np.float32)
    for row in range(count):
        cut_patch(choose(rng), rng, pixels[row], targets[row])
    return pixels, targets


def loss_of(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    outputs = outputs.permute(0, 2, 3, 1).float()
    logits, truth = outputs[..., 0], targets[..., 0]
    # Easy cells count less, and faces more than the far more numerous rest.
    emphasis = ((logits.sigmoid() - truth).abs() + 0.05 * truth) * targets[..., 6]
    found = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none") * emphasis
    misses = functional.smooth_l1_loss(
        outputs[..., 1:], targets[..., 1:6], reduction="none", beta=0.15
    )
    return (found + truth * (misses @ torch.tensor([0.25, 0.25, 0.8, 0.25, 0.25]))).sum() / (
        10 * len(outputs)
    )


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Muon's Newton-Schulz steps."""
    matrix = (matrix / (matrix.norm() + 1e-9)).bfloat16()
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix.float()


def train(
    network: nn.Sequential,
    choose: Callable[[np.random.Generator], Photo],
    n_steps: int,
    checkpoint: Path,
    seed: int,
) -> None:
    """Train with Muon on the convolutions and Adam on the rest, from the checkpoint, if any."""
    kernels = [layer.weight for layer in network[:-1] if isinstance(layer, nn.Conv2d)]
    rest = [each for each in network.parameters() if not any(each is kernel for kernel in kernels)]
    adam, moments, done = (
        torch.optim.Adam(rest, betas=(0.9, 0.99)),
        [torch.zeros_like(each) for each in kernels],
        0,
    )
    if checkpoint.exists():
        weights, state, moments, done = torch.load(checkpoint)
        network.load_state_dict(weights)
        adam.load_state_dict(state)
    network.train()
    for step in tqdm(range(done, n_steps), initial=done, total=n_steps, mininterval=10):
        pixels, targets = cut_patches(choose, np.random.default_rng([seed, step]), BATCH)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = network(torch.from_numpy(pixels).permute(0, 3, 1, 2).bfloat16())
        network.zero_grad()
        loss_of(outputs, torch.from_numpy(targets)).backward()
        adam.param_groups[0]["lr"] = rate = _RATE * min((step + 1) / 50, 1 - step / n_steps)
        adam.step()
        with torch.no_grad():
            for kernel, moment in zip(kernels, moments, strict=True):
                moment.mul_(0.9).add_(kernel.grad)
                move = _orthogonal((kernel.grad + 0.9 * moment).reshape(len(kernel), -1))
                kernel.mul_(1 - 0.05 * rate).sub_(
                    move.view(kernel.shape), alpha=rate * 0.2 * move.shape[1] ** 0.5
                )
        if (step + 1) % 500 == 0 or step + 1 == n_steps:
            torch.save(
                (network.state_dict(), adam.state_dict(), moments, step + 1),
                unfinished := checkpoint.with_suffix(".part"),
            )
            unfinished.replace(checkpoint)
    network.eval()
