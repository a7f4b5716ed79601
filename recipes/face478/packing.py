"""Put the student, and what follows from its points, into the two bundled files."""

from pathlib import Path

import numpy as np

from fastlm import __version__
from fastlm.alignment.mesh import MeshAligner, Mixing
from fastlm.cascade.fitting import Cascade
from fastlm.faces.mesh import N_POINTS, NAME
from fastlm.faces.pose import STIFF
from fastlm.io.archive import write_archive
from fastlm.markup import FACE68, Markup
from fastlm.model import Model
from fastlm.network.stages import Stage
from recipes.face478.ibug import ibug_mixes
from recipes.face478.meshes import OVAL, Topology
from recipes.face478.student import Frame

TERMS = (
    "Free for commercial use, with credit: FairFace (Kärkkäinen and Joo; CC BY 4.0), model-labelled"
    " by MediaPipe (Google; Apache 2.0) and by this model; Pointing'04 (Gourier, Hall and Crowley);"
    " Intel's sample videos (CC BY 4.0); ICT-FaceKit (MIT). See NOTICE"
)
# MediaPipe's names, which it sorts. A name that ends in * stands for its Left, then its Right.
_EXPRESSIONS = (
    "_neutral browDown* browInnerUp browOuterUp* cheekPuff cheekSquint* eyeBlink* eyeLookDown*"
    " eyeLookIn* eyeLookOut* eyeLookUp* eyeSquint* eyeWide* jawForward jaw* jawOpen mouthClose"
    " mouthDimple* mouthFrown* mouthFunnel mouth* mouthLowerDown* mouthPress* mouthPucker"
    " mouthRollLower mouthRollUpper mouthShrugLower mouthShrugUpper mouthSmile* mouthStretch*"
    " mouthUpperUp* noseSneer*"
)
EXPRESSIONS = sorted(
    name.replace("*", side)
    for name in _EXPRESSIONS.split()
    for side in (("Left", "Right") if "*" in name else ("",))
)
# fmt: off
_BROW = 70, 63, 105, 66, 107, 55, 65, 52, 53, 46
_EYE = 33, 246, 161, 160, 159, 158, 157, 173, 133, 155, 154, 153, 145, 144, 163, 7
_LIPS = (
    (61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291, 375, 321, 405, 314, 17, 84, 181, 91, 146),
    (78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308, 324, 318, 402, 317, 14, 87, 178, 88, 95),
)
_BRIDGE, _NOSTRILS = (168, 6, 197, 195, 5, 4, 1), (48, 64, 98, 97, 2, 326, 327, 294, 278)
# fmt: on
_N_SLIDING, _N_PLACES = 7, 10


def face_markup(mirror: np.ndarray) -> Markup:
    def mirrored(points: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(mirror[list(points)].tolist())

    eyes, brows = (_EYE, mirrored(_EYE)), (_BROW, mirrored(_BROW))
    irises = tuple(range(468, 473)), tuple(range(473, 478))
    rings = tuple(OVAL), *brows, *eyes, *_LIPS, *(iris[1:] for iris in irises)
    parts = {"jaw": tuple(OVAL[29:6:-1]), "nose": _BRIDGE + _NOSTRILS, "mouth": _LIPS[0] + _LIPS[1]}
    for name, pair in ("brow", brows), ("eye", eyes), ("iris", irises):
        parts[f"left_{name}"], parts[f"right_{name}"] = pair
    return Markup(
        NAME,
        N_POINTS,
        mirror=tuple(mirror.tolist()),
        eye_corners=(33, 263),
        pupils=((468,), (473,)),
        parts=parts,
        five_points=(*eyes, (4,), (61,), (291,)),
        outlines=(_BRIDGE, _NOSTRILS, *((*ring, ring[0]) for ring in rings)),
    )


def pack_model(
    cascade: Cascade,
    judge: Stage,
    frame: Frame,
    topology: Topology,
    mean: np.ndarray,
    weights: np.ndarray,
    facts: dict,
) -> Model:
    nearest = np.linalg.norm(mean[:, None] - mean[topology.fitted], axis=2).argmin(1)
    mixing = Mixing(topology.fitted, weights, nearest, frame.placed[1:])
    aligner = MeshAligner(
        cascade, judge, frame.placed[[0, 0]], face_markup(topology.mirror), mixing
    )
    return Model(aligner, "fast", True, {**facts, "terms": TERMS, "fastlm": __version__})


def write_mesh(
    path: Path,
    head: Path,
    frame: Frame,
    topology: Topology,
    mean: np.ndarray,
    weights: np.ndarray,
    reader: dict,
) -> np.ndarray:
    """Write mesh.flm, and return the mean face that the 68 points get their pose from."""
    mixes, cheeks = ibug_mixes(head, topology, mean, np.array(FACE68.mirror), _N_SLIDING, _N_PLACES)
    face = mean[topology.fitted]
    stiff = (face[:, 1] < mean[0, 1])[:, None]  # above the lips
    arrays = {
        "fitted": topology.fitted,
        "frame": frame.narrow,
        "mixing": weights.T.copy(),
        "to_rotation": ((face - face[stiff[:, 0]].mean(0)) * stiff).astype(np.float32),
        "ibug68": mixes.T.copy(),
        "cheeks": np.moveaxis(cheeks, 3, 0).copy(),
        **reader,
    }
    write_archive(path, "mesh", {"expressions": EXPRESSIONS, "terms": TERMS}, arrays)
    points = (mixes @ mean)[list(STIFF)]
    return (points - points.mean(0)) / np.ptp(points[:, 0])
