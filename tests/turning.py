"""The astronaut's head as a solid, to be seen at a known yaw."""

import functools
from types import SimpleNamespace

import numpy as np
from scipy.spatial import Delaunay
from skimage import data

import fastlm
from fastlm.faces.mesh import rotations
from recipes.face478.meshes import N_SURFACE
from recipes.face478.turning import FAR, Head, paint, rotation

_EYE_CORNERS = 8.9  # their distance in centimetres, the unit of `Head`


@functools.cache
def _solid():
    """Return the upright vertices, their places in the photo, the triangles, and the photo."""
    photo = data.astronaut()
    faces = fastlm.load("face478").align(photo, [178, 85, 272, 178])
    seen, turn = np.c_[faces.points[0], faces.depth[0]], rotations(faces.points)[0]
    scale, centre = np.linalg.norm(seen[33] - seen[263]) / _EYE_CORNERS, seen.mean(0)
    upright = (seen - centre) @ turn / scale
    head = Head(SimpleNamespace(triangles=Delaunay(upright[:N_SURFACE, :2]).simplices))
    vertices = head.vertices(upright, np.random.default_rng(0))
    texels = head.texels(vertices @ turn.T * scale + centre, scale)
    return vertices, texels, head.triangles, photo.transpose(2, 0, 1).copy()


def turned_head(yaw):
    """Return a 320x320 frame of the head at a yaw in degrees, and its (478, 2) true points."""
    vertices, texels, triangles, photo = _solid()
    neck = np.array([0, 0, 6])
    placed = 7 * (vertices - neck) @ rotation(np.radians(yaw), 0).T + 160
    frame = np.full(photo[:, :320, :320].shape, 110, np.uint8)
    for colour, plane in zip(photo, frame, strict=True):
        paint(placed, texels, triangles, colour, plane, np.full(plane.shape, FAR, np.float32))
    return frame.transpose(1, 2, 0).copy(), placed[:478, :2].astype(np.float32)


def sweep(tracker, reach=85, step=2.5):
    """Track the head from the front to one profile, then to the other. Return yaws and faces."""
    yaws = np.r_[0:-reach:-step, -reach : reach + step : step]
    return yaws, [tracker.update(turned_head(yaw)[0], index / 30) for index, yaw in enumerate(yaws)]
