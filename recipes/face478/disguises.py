"""Draw what hides a face, and wear a picture down. Sizes are in the picture's pixels."""

import cv2
import numpy as np

_MASK_TOP = [197, 196, 114, 101, 123, 93]  # from the nose to the left ear
_EYES = (33, 133, 159, 145), (263, 362, 386, 374)


def _shape(cover: np.ndarray, points: np.ndarray) -> None:
    hull = cv2.convexHull(np.rint(points[:, :2] * 8).astype(np.int32))
    cv2.fillConvexPoly(cover, hull, 255, cv2.LINE_AA, 3)


def _stroke(cover: np.ndarray, first: np.ndarray, second: np.ndarray, width: float) -> None:
    ends = (tuple(np.rint(end[:2]).astype(int).tolist()) for end in (first, second))
    cv2.line(cover, *ends, 255, max(round(width), 1), cv2.LINE_AA)


def _cloth(rng: np.random.Generator, side: int, level: float, contrast: float) -> np.ndarray:
    folds = rng.standard_normal(rng.integers(3, [28, 9])).astype(np.float32)
    return level + contrast * cv2.resize(folds, (side, side), interpolation=cv2.INTER_CUBIC)


def _lay(picture: np.ndarray, cover: np.ndarray, paint: np.ndarray, opacity: float = 1) -> None:
    share = cv2.GaussianBlur(cover, (3, 3), 0) * np.float32(opacity / 255)
    picture[:] = (picture + (paint - picture) * share).clip(0, 255)


def mask(picture, cover, mesh, upright, centimetre, rng) -> None:
    """A face mask, from the nose down. `mesh` is in the picture, and `upright` in centimetres."""
    top = upright[_MASK_TOP]
    edge = np.interp(abs(upright[:, 0]), np.sort(abs(top[:, 0])), top[:, 1]) + rng.uniform(
        -0.5, 1.2
    )
    covered = mesh[(upright[:, 1] > edge) & (upright[:, 2] < rng.uniform(3, 6))]
    _shape(cover, covered + (covered - covered.mean(0)) * rng.uniform(0.01, 0.08))
    level = rng.choice([rng.uniform(5, 50), rng.uniform(150, 245), rng.uniform(40, 200)])
    _lay(picture, cover, _cloth(rng, len(picture), level, rng.uniform(1, 16)))


def sunglasses(picture, cover, mesh, upright, centimetre, rng) -> None:
    axes = np.linalg.lstsq(np.c_[upright, np.ones(478)], mesh, rcond=None)[0]
    turn = np.linspace(0, 2 * np.pi, 24)
    ring = np.c_[np.cos(turn), np.sin(turn)]
    ring = np.sign(ring) * abs(ring) ** rng.uniform(0.45, 1) * rng.uniform([2.4, 1.5], [3.1, 2.6])
    front, drop, centres = upright[168, 2] - 0.3, rng.uniform(0, 0.7), []
    for eye, ear in zip(_EYES, (127, 356), strict=True):
        lens = upright[list(eye), :2].mean(0) + ring + [0, drop]
        seen = np.c_[lens, front + 0.02 * lens[:, 0] ** 2, np.ones(len(lens))] @ axes
        _shape(cover, seen)
        centres.append(seen.mean(0))
        if mesh[ear, 2] <= mesh[[127, 356], 2].mean():
            _stroke(cover, seen[abs(lens[:, 0]).argmax()], mesh[ear], 0.6 * centimetre)
    _stroke(cover, *centres, 0.5 * centimetre)
    paint = _cloth(rng, len(picture), rng.uniform(0, 60), 30 * rng.random() ** 2)
    _lay(picture, cover, paint, rng.uniform(0.8, 1))


def hand(picture, cover, mesh, upright, centimetre, rng) -> None:
    """Four fingers and a palm of the face's own tone, which reach in from outside."""
    tip = mesh[rng.integers(len(mesh)), :2]
    way = tip - mesh[:, :2].mean(0) + centimetre * rng.normal([0, 4], 3)
    way *= centimetre / np.linalg.norm(way)
    side, spread = np.array([-way[1], way[0]]), rng.uniform(1.7, 2.5)
    x, y = mesh[[50, 280, 4, 9], :2].astype(int).clip(0, len(picture) - 1).T
    level = picture[y, x].mean() * rng.uniform(0.75, 1.25)
    strokes = [(tip + 9 * way, tip + 16 * way, 7.5)] + [
        (tip + side * place * spread + way * abs(place), tip + side * place * 1.8 + 8 * way, 1.8)
        for place in (-1.5, -0.5, 0.5, 1.5)
    ]
    for first, second, width in strokes:
        part = np.zeros_like(cover)
        _stroke(part, first, second, width * centimetre)
        rounded = cv2.GaussianBlur(part, (0, 0), 0.5 * centimetre) * np.float32(1 / 255)
        _lay(picture, part, level * (0.35 + 0.7 * rounded))
        np.maximum(cover, part, out=cover)


def worn(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the picture as a small, dim or noisy JPEG shows it."""
    side = len(picture)
    small = cv2.resize(
        picture, (round(side * rng.uniform(0.18, 0.6)),) * 2, None, 0, 0, cv2.INTER_AREA
    )
    gain = rng.choice([1, rng.uniform(0.2, 1)])
    small = (small * gain + rng.normal(0, 4 * rng.random() ** 2, small.shape)).clip(0, 255)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))]
    small = cv2.imdecode(cv2.imencode(".jpg", small.astype(np.uint8), quality)[1], 0)
    return cv2.resize(small, (side, side))


def ear(picture: np.ndarray, upright: np.ndarray, seen: np.ndarray, centimetre: float, rng) -> None:
    """Draw the nearer ear of a turned head. Without ears, the student takes them for faces."""
    axes = np.linalg.lstsq(np.c_[upright, np.ones(len(upright))], seen, rcond=None)[0]
    root = upright[234 if seen[234, 2] < seen[454, 2] else 454]
    centre = root + rng.normal([0, 0.9, 2.2], [0, 0.5, 0.6])
    x, y = np.rint(seen[[50, 280, 4], :2]).astype(int).clip(0, len(picture) - 1).T
    level, contrast, size = picture[y, x].mean(), rng.uniform(0.3, 1), rng.uniform(0.85, 1.2)
    turn = np.linspace(0, 2 * np.pi, 20)
    for radius, forward, tone in (
        (1.12, 0, -0.6),
        (1, 0, 0.15),
        (0.8, 0.1, -0.4),
        (0.62, 0.25, 0.1),
        (0.36, 0.6, -0.8),
    ):
        down = 3 * size * radius * np.sin(turn) + rng.normal(0.3 * forward, 0.15)
        back = size * radius * np.cos(turn) * (1.6 - 0.4 * np.sin(turn)) - 0.25 * down - forward
        ring = centre + np.c_[np.sign(root[0]) * 0.35 * (back + 2), down, back]
        cover = np.zeros_like(picture)
        _shape(cover, np.c_[ring, np.ones(len(ring))] @ axes)
        left, top, width, height = cv2.boundingRect(cover)
        near = np.s_[max(top - 3, 0) : top + height + 3, max(left - 3, 0) : left + width + 3]
        _lay(
            picture[near], cv2.blur(cover[near], (3, 3)), np.float32(level * (1 + contrast * tone))
        )


def hair(picture: np.ndarray, cover: np.ndarray, rng: np.random.Generator) -> None:
    """Fill a cover with strands."""
    side = len(picture)
    strands = rng.standard_normal((rng.choice([4, 8, 60]), rng.integers(30, 140))).astype(
        np.float32
    )
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), rng.normal(0, 35), 1)
    strands = cv2.warpAffine(
        cv2.resize(strands, (side, side)), turn, (side, side), borderMode=cv2.BORDER_REFLECT
    )
    level = 8 + 190 * rng.random() ** 2.2
    _lay(
        picture,
        cv2.blur(cover, (int(rng.integers(2, 12)),) * 2),
        level * (1 + rng.uniform(0.1, 0.5) * strands),
    )
