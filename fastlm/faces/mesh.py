"""What follows from the 478 points of a face: depth, rotation, expressions and the 68 points."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlm.core.boxes import check_points
from fastlm.core.geometry import as_complex, as_points
from fastlm.core.nesting import unnest_list
from fastlm.io.archive import BUNDLED_FOLDER, read_archive
from fastlm.markup import FACE68, Markup

NAME, N_POINTS = "mediapipe478", 478
IRISES = [468, 473]  # their centres
_CHUNK = 256  # faces: the working arrays stay in the cache, however many there are
_SOFTNESS = 0.02  # in frames: places on a cheek that are this near to the outline share a point


class _Knowledge(NamedTuple):
    """The contents of mesh.flm. N is the number of the points that face478 fits."""

    fitted: np.ndarray  # (N,): their places in the markup
    frame: np.ndarray  # (N,) complex: the centred shape whose fit gives a face's size and roll
    mixing: np.ndarray  # (N, 478): from their depths to all
    to_rotation: np.ndarray  # (N, 3): the mean face, centred, with 0 for points that move freely
    ibug68: np.ndarray  # (478, 68): the weights of the 68 points
    cheeks: np.ndarray  # (478, 2, 7, k): those of the places that the ends of the jaw may slide to
    layers: list[dict[str, np.ndarray]]  # from the points in their frame to N depths and the logits
    expressions: list[str]


@functools.cache
def _knowledge() -> _Knowledge:
    header, arrays = read_archive(BUNDLED_FOLDER / "mesh.flm", "mesh")
    tables = [arrays[name] for name in _Knowledge._fields[:-2]]
    return _Knowledge._make([*tables, unnest_list("layers", arrays), header["expressions"]])


def is_mesh(markup: Markup) -> bool:
    """Tell whether these are MediaPipe's landmarks."""
    return markup.name == NAME and markup.n_points == N_POINTS


def markup_for(markup: Markup, n_points: int) -> Markup:
    """Return the markup in which a model's points meet labels of this many points."""
    return FACE68 if is_mesh(markup) and n_points == FACE68.n_points else markup


def stiff_face() -> tuple[np.ndarray, np.ndarray]:
    """Return the landmarks that set the pose, and their (k, 3) places in the mean face."""
    known = _knowledge()
    stiff = known.to_rotation.any(1)
    return known.fitted[stiff], known.to_rotation[stiff]


def in_chunks(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Make a function of arrays with a row for each face take a few faces at a time."""

    @functools.wraps(function)
    def chunked(*columns: np.ndarray) -> np.ndarray:
        count, first = len(columns[0]), function(*(column[:_CHUNK] for column in columns))
        result = np.empty((count, *first.shape[1:]), np.float32)
        result[:_CHUNK] = first
        for start in range(_CHUNK, count, _CHUNK):
            rows = slice(start, start + _CHUNK)
            result[rows] = function(*(column[rows] for column in columns))
        return result

    return chunked


def _framed(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex fitted points in their faces' frames, and the (n, 1) poses of those."""
    known = _knowledge()
    check_points(points)
    shapes = as_complex(points[:, known.fitted])
    shapes = shapes - shapes.mean(1, keepdims=True)
    poses = (shapes * known.frame.conj()).mean(1, keepdims=True)
    poses[abs(poses) < 1e-6] = 1e-6
    return shapes / poses, poses


def run_reader(layers: list[dict[str, np.ndarray]], framed: np.ndarray) -> np.ndarray:
    """Run a small network on (n, N, 2) points in their frames."""
    values = framed.reshape(len(framed), 2 * framed.shape[1])
    for layer in layers[:-1]:
        values = np.maximum(values @ layer["weights"] + layer["biases"], 0)
    return values @ layers[-1]["weights"] + layers[-1]["biases"]


def _read(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, N, 3) fitted points about their centre, and the logits of the expressions."""
    shapes, poses = _framed(points)
    values, count = run_reader(_knowledge().layers, as_points(shapes)), shapes.shape[1]
    depths = (values[:, :count] * abs(poses)).astype(np.float32)
    return np.concatenate([as_points(shapes * poses), depths[..., None]], 2), values[:, count:]


def _rotations(fitted: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(fitted.swapaxes(1, 2) @ _knowledge().to_rotation)
    return left @ right


@in_chunks
def depth(points: np.ndarray) -> np.ndarray:
    """See `Faces.depth`."""
    depths = _read(points)[0][..., 2] @ _knowledge().mixing
    return depths - depths.mean(1, keepdims=True)


@in_chunks
def rotations(points: np.ndarray) -> np.ndarray:
    """Return the (n, 3, 3) rotations that take the mean face nearest to each face."""
    return _rotations(_read(points)[0])


def frontal(points: np.ndarray) -> np.ndarray:
    """Return the (n, 478, 2) points as a camera straight before each head would see them."""
    fitted = _read(points)[0]
    depths = fitted[..., 2] @ _knowledge().mixing
    return np.dstack([points - points[:, :1], depths]) @ _rotations(fitted)[..., :2]


@in_chunks
def _expressions(points: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * _read(points)[1])


def expressions(points: np.ndarray) -> dict[str, np.ndarray]:
    """See `Faces.expressions`."""
    return dict(zip(_knowledge().expressions, _expressions(points).T, strict=True))


@in_chunks
def _ibug68(points: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return (n, 3, 68) rows of x, y and confidence, which all take the same weights."""
    known, poses, origins = _knowledge(), _framed(points)[1], points[:, 0, :, None]
    rows = np.concatenate([points.swapaxes(1, 2) - origins, confidence[:, None]], 1)
    rows = rows.reshape(-1, N_POINTS)
    result = (rows @ known.ibug68).reshape(-1, 3, 68)
    places = (rows @ known.cheeks.reshape(N_POINTS, -1)).reshape(-1, 3, *known.cheeks.shape[1:])
    across = ((places[:, 0] + 1j * places[:, 1]) / poses[..., None, None]).real
    outward = across * np.array([[[-1]], [[1]]], np.float32)
    shares = np.exp((outward - outward.max(3, keepdims=True)) / _SOFTNESS)
    slid = (places * shares[:, None]).sum(4) / shares.sum(3)[:, None]
    count = slid.shape[3]
    result[..., :count], result[..., 16 : 16 - count : -1] = slid[:, :, 0], slid[:, :, 1]
    result[:, :2] += origins
    return result


def to_ibug68(points: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 68 points and their confidence. The jaw follows the outline of a turned face."""
    rows = _ibug68(points, confidence)
    return np.ascontiguousarray(rows[:, :2].swapaxes(1, 2)), rows[:, 2].clip(0, 1)
