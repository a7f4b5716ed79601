"""The local experts of one scale, and the response maps that they give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastlm.core.sources import Sources
from fastlm.core.stored import take
from fastlm.kernels.clm.responses import NODES, find_peaks, respond
from fastlm.kernels.image.channels import DESCRIPTOR_SIZE
from fastlm.network.stages import MAX_RADIUS

MAX_VIEWS = 16
MAX_OFFSET = 1e3  # of a stored point, in RMS radii of the mean shape


class Responses(NamedTuple):
    """Log probabilities around each landmark. Node z of a map lies at `corner + step * z`."""

    maps: np.ndarray  # (n, N, 64) float32: 8 rows of 8 nodes
    corners: np.ndarray  # (n, N) complex64
    steps: np.ndarray  # (n,) complex64

    def peaks(
        self, shapes: np.ndarray, spread: float, stride: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sub-pixel peaks near complex (n, N) shapes, and their inverse variances.

        "Near" is a Gaussian of `spread` nodes. The move to each peak is multiplied by `stride`.
        """
        peaks, confidences = np.empty_like(shapes), np.empty(shapes.shape, np.float32)
        find_peaks(len(shapes), *self, shapes, spread, stride, peaks, confidences)
        return peaks, confidences


@dataclass(frozen=True, eq=False)
class Experts:
    """A linear expert for each landmark in each view.

    Attributes
    ----------
    radius : int
        The RMS radius of the shape on the canvas, in pixels.
    views : (V, N) complex64
        Shapes in the frame of the mean. A face gets the experts of the nearest.
    weights : (V, N, 128) int8
    gains : (V, N) float32
        From a descriptor times the weights to a log probability.
    noise : float
        The error that the shape prior assumes of a typical peak, in canvas pixels along each axis.
    robust : bool
        Whether the shape prior discounts outlying peaks.
    """

    radius: int
    views: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    noise: float = 1.0
    robust: bool = True

    @classmethod
    def quantise(cls, radius: int, views: np.ndarray, weights: np.ndarray) -> "Experts":
        """Round float (V, N, 128) weights to 8 bits."""
        gains = np.maximum(abs(weights).max(2), 1e-12) / 127
        whole = np.rint(weights / gains[..., None]).astype(np.int8, order="C")
        return cls(radius, views.astype(np.complex64), whole, gains.astype(np.float32, order="C"))

    def respond(self, sources: Sources, shapes: np.ndarray, mean: np.ndarray) -> Responses:
        """Score the surroundings of each point of complex64 (n, N) shapes."""
        maps = np.empty((*shapes.shape, NODES), np.float32)
        responses = Responses(maps, np.empty_like(shapes), np.empty(len(shapes), np.complex64))
        tables = self.radius, self.views, self.weights, self.gains
        respond(len(shapes), sources.table, shapes, mean, *tables, *responses)
        return responses

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(value) for name, value in vars(self).items()}
        return arrays | {"radius": np.array(self.radius, np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_points: int) -> "Experts":
        views = take_shapes(arrays, "views", n_points, MAX_VIEWS)
        return cls(
            int(take(arrays, "radius", np.int64, (), 1, MAX_RADIUS)),
            views,
            take(arrays, "weights", np.int8, (*views.shape, DESCRIPTOR_SIZE)),
            take(arrays, "gains", np.float32, views.shape, 0, 1e3),
            float(take(arrays, "noise", np.float64, (), 0.01, 100)),
            bool(take(arrays, "robust", np.bool_, ())),
        )


def take_shapes(
    arrays: Mapping[str, np.ndarray], name: str, n_points: int, limit: int
) -> np.ndarray:
    """Return 1 to `limit` stored shapes in the frame of the mean, validated."""
    shapes = take(arrays, name, np.complex64, (None, n_points))
    if not 1 <= len(shapes) <= limit:
        raise ValueError(f"array {name!r} must hold 1 to {limit} shapes, not {len(shapes)}")
    if abs(shapes.view(np.float32)).max() > MAX_OFFSET:
        raise ValueError(f"array {name!r} is out of scale")
    return shapes
