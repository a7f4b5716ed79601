"""Turn a photographed face in 3-D: its mesh gains a skull and a neck, and the photo paints them."""

import numba
import numpy as np

from recipes.face478.meshes import N_SURFACE, OVAL, Topology

FAR = 1e9  # the depth where nothing is drawn
_RAMP = np.tile(np.arange(256, dtype=np.uint8), (2, 1))
_RING = len(OVAL)
_ANGLES = 2 * np.pi * np.arange(_RING) / _RING  # clockwise from the top, as the outline runs
# An upper lid, the row of points above it, and the lower lid, of the left eye.
_UPPER, _ABOVE = [246, 161, 160, 159, 158, 157, 173], [247, 30, 29, 27, 28, 56, 190]
_LOWER = [7, 163, 144, 145, 153, 154, 155]
# The nose, its root, the lips, the chin and the forehead: a width and a change of depth, in cm.
_PROFILE = (
    (4, 1.5, 0.25, 0.35),
    (168, 1.5, 0.1, 0.25),
    (14, 1.8, 0, 0.3),
    (175, 2.5, -0.2, 0.45),
    (10, 4, 0, 0.4),
)


@numba.njit(fastmath=True, nogil=True, cache=True)
def paint(vertices, texels, triangles, photo, picture, depths):
    """Draw triangles with a z-buffer. `texels` are the vertices' places on the photo."""
    for corners in triangles:
        a, b, c = vertices[corners[0]], vertices[corners[1]], vertices[corners[2]]
        p, q, r = texels[corners[0]], texels[corners[1]], texels[corners[2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if abs(area) < 1e-6:
            continue
        left, right = int(min(a[0], b[0], c[0])), int(max(a[0], b[0], c[0])) + 1
        top, bottom = int(min(a[1], b[1], c[1])), int(max(a[1], b[1], c[1])) + 1
        for y in range(max(top, 0), min(bottom, picture.shape[0])):
            for x in range(max(left, 0), min(right, picture.shape[1])):
                s = ((x - a[0]) * (c[1] - a[1]) - (y - a[1]) * (c[0] - a[0])) / area
                t = ((b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0])) / area
                z = a[2] + s * (b[2] - a[2]) + t * (c[2] - a[2])
                if s < -1e-6 or t < -1e-6 or s + t > 1 + 1e-6 or z >= depths[y, x]:
                    continue
                u = min(max(p[0] + s * (q[0] - p[0]) + t * (r[0] - p[0]), 0), photo.shape[1] - 1.01)
                v = min(max(p[1] + s * (q[1] - p[1]) + t * (r[1] - p[1]), 0), photo.shape[0] - 1.01)
                column, row, across, down = int(u), int(v), u - int(u), v - int(v)
                upper = photo[row, column] * (1 - across) + photo[row, column + 1] * across
                lower = photo[row + 1, column] * (1 - across) + photo[row + 1, column + 1] * across
                picture[y, x], depths[y, x] = upper * (1 - down) + lower * down + 0.5, z


def paint_values(
    vertices: np.ndarray, values: np.ndarray, triangles: np.ndarray, canvas: np.ndarray
) -> np.ndarray:
    """Spread a value from 0 to 255 for each vertex over a canvas, and return the depths."""
    depths = np.full(canvas.shape, FAR, np.float32)
    paint(vertices, np.c_[values, values], triangles, _RAMP, canvas, depths)
    return depths


def _band(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the triangles between two rings of vertices."""
    after, later = np.roll(first, -1), np.roll(second, -1)
    return np.vstack([np.c_[first, after, second], np.c_[after, later, second]])


class Head:
    """Adds three rings for the skull and two for the neck to an upright mesh, in centimetres."""

    def __init__(self, topology: Topology) -> None:
        rings = 478 + np.arange(5 * _RING).reshape(5, _RING)
        pairs = (np.array(OVAL), rings[0]), rings[:2], rings[1:3], rings[3:]
        self.triangles = np.vstack([topology.triangles, *(_band(*pair) for pair in pairs)])

    @staticmethod
    def vertices(mesh: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        oval, sine, cosine = mesh[OVAL], np.sin(_ANGLES), np.cos(_ANGLES)
        up, hair = cosine.clip(0), rng.uniform(0, 2)
        beside = (
            oval * [1, 1, 0]
            + np.c_[
                sine * (0.2 + (0.6 + hair) * np.sqrt(up + 0.05)),
                -cosine * (0.3 + (2 + hair) * up),
                oval[:, 2] + 3,
            ]
        )
        widest = np.c_[beside[:, 0], beside[:, 1] - up, 0.4 * beside[:, 2] + 8]
        back = np.c_[0.4 * widest[:, 0], 0.5 * widest[:, 1] - 2, np.full(_RING, 17 + hair)]
        throat = mesh[152, 2] + rng.uniform(3, 5.5)
        neck = np.c_[5.5 * sine, np.full(_RING, 4.0), throat + 5.5 * (1 + cosine)]
        below = neck * [1.15, 1, 1] + [0, 16, rng.uniform(-1, 5)]
        return np.vstack([mesh, beside, widest, back, neck, below])

    @staticmethod
    def texels(seen: np.ndarray, scale: float) -> np.ndarray:
        """Move the hidden rings outward on the photo, or the face would be painted on them."""
        texels = seen[:, :2].copy()
        rings, last = texels[478:].reshape(5, _RING, 2), texels[OVAL]
        outward = last - last.mean(0)
        outward /= np.linalg.norm(outward, axis=1, keepdims=True)
        for ring in rings[:3]:
            steps = ((ring - last) * outward).sum(1, keepdims=True)
            ring += outward * (0.7 * scale - steps).clip(0)
            last = ring
        chin, down = texels[152], outward[_RING // 2]
        rings[3] += down * (0.7 * scale - (rings[3] - chin) @ down).clip(0)[:, None]
        return texels


def reshape_profile(vertices: np.ndarray, rng: np.random.Generator) -> None:
    """Push parts of an upright head in or out: the teacher's depths vary less than faces do."""
    for point, width, typical, deviation in _PROFILE:
        nearness = np.exp(-0.5 * ((vertices - vertices[point]) ** 2).sum(1) / width**2)
        vertices[:, 2] += nearness * rng.normal(typical, deviation)
    vertices[:, 2] *= rng.uniform(0.94, 1.08)


def shut_eyes(mesh: np.ndarray, mirror: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Close each eye of an upright mesh by a share."""
    mesh = mesh.copy()
    for order, share in zip((np.arange(478), mirror), shares, strict=True):
        upper, above, lower = order[_UPPER], order[_ABOVE], order[_LOWER]
        gaps = (mesh[lower] - mesh[upper]) * share * [0, 1, 0]
        mesh[upper] += 0.8 * gaps
        mesh[above] += 0.2 * gaps
        mesh[lower] -= 0.15 * gaps
        mesh[order[N_SURFACE : N_SURFACE + 5]] += 0.3 * gaps[3]
    return mesh


def rotation(yaw: float, pitch: float) -> np.ndarray:
    """Return a head's rotation in the axes of `Faces.pose`, from radians."""
    (cy, cp), (sy, sp) = np.cos([yaw, pitch]), np.sin([yaw, pitch])
    return np.array([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]]) @ [[1, 0, 0], [0, cp, sp], [0, -sp, cp]]


def angles(matrix: np.ndarray) -> tuple[float, float]:
    """Return the yaw and the pitch of a rotation, in radians."""
    return np.arcsin(matrix[2, 0]), np.arctan2(-matrix[2, 1], matrix[2, 2])
