"""Follow faces through a video."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlm.faces.result import Faces
from fastlm.faces.smoothing import ShapeFilter
from fastlm.io.images import as_array, as_rgb8, check_channels, is_array
from fastlm.model import Model

# The scores needed to stay in view, to start from a detection, and to return without one.
_HELD, _NEW, _SURE = 0.3, 0.5, 0.8
_MEMORY = 1.0  # seconds for which a lost face keeps its id
# A sweep of the whole frame starts at least this often, and is done in parts, one a frame.
_SWEEP_SECONDS, _SWEEP_FRAMES, _MOST_PARTS = 0.35, 10, 8
_USUAL_INTERVAL = 1 / 30
_SAME_PLACE = 0.5  # two shapes that are nearer than this, in RMS radii, are one face
_NEARBY = 2.0  # a face that is found this near to a lost one takes its id
# A fit reaches nearly one RMS radius. Starts on this ring catch a face that has jumped two.
_RING = 1.4 * np.exp(2j * np.pi * np.arange(6) / 6)[:, None]


@dataclass(eq=False)
class _Track:
    id: int
    shape: np.ndarray  # (N,) complex64: the last good fit
    verdict: np.ndarray  # (N + 1,): its confidences, then its score
    filter: ShapeFilter | None = None
    lost_for: float = 0.0  # seconds; 0 while in view


class Tracker:
    """Follows faces from frame to frame, and gives each an id.

    Each face is fitted from its last shape. The sweep for new faces is spread over a few frames.
    A tracker serves one video, on one thread at a time.

    Parameters
    ----------
    model : Model
        One that doesn't find faces follows the object that fills the frame, or those of `detector`.
    smooth : bool
        Steady the points with a One Euro filter.
    channels, box_format, detector, min_size
        As in `Model.align`. A `detector` is called once in up to 10 frames.
    """

    def __init__(
        self,
        model: Model,
        *,
        smooth: bool = True,
        channels: str = "rgb",
        box_format: str = "xyxy",
        detector: Callable[[np.ndarray], Any] | None = None,
        min_size: float | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ValueError(f"a tracker needs a model, such as fastlm.load(), not {model!r:.60}")
        check_channels(channels)
        self.model, self._smooth, self._channels = model, smooth, channels
        self._box_format, self._detector, self._min_size = box_format, detector, min_size
        self._tracks: list[_Track] = []  # by id
        self._next_id = 0
        self._size: tuple[int, ...] | None = None
        self._time: float | None = None
        self._interval = _USUAL_INTERVAL
        self._phase, self._period = 0, 1  # of the sweep, in frames

    def update(self, frame: Any, time: float | None = None) -> Faces:
        """Return the faces in the next frame, in the order of their `ids`.

        Parameters
        ----------
        frame : array, Pillow image or path
        time : float, optional
            In seconds. If it is absent, repeats or goes back, the last interval between frames is
            assumed, or 1/30 s at first.
        """
        image = as_array(frame)
        self._advance(time)
        if image.shape[:2] != self._size:
            self._resize(image.shape[:2])
        self._follow(image)
        if self._detector is not None:
            if self._phase == 0:
                rgb = as_rgb8(image, self._channels if is_array(frame) else "rgb")
                boxes = self._detector(rgb)
                self._admit(self.model.align(image, boxes, box_format=self._box_format))
        elif self._phase == 0:
            known = [track.shape for track in self._in_view()]
            order = self._channels if is_array(frame) else "rgb"
            self._admit(self.model.finder.find([image], [order], self._min_size, known))
        self._phase += 1
        self._tracks = [track for track in self._tracks if track.lost_for <= _MEMORY]
        return self._report()

    def _in_view(self) -> list[_Track]:
        return [track for track in self._tracks if not track.lost_for]

    def _advance(self, time: float | None) -> None:
        if time is not None:
            time = float(time)
            if not math.isfinite(time):
                raise ValueError(f"time must be a finite number of seconds, not {time}")
            if self._time is not None and time > self._time:
                self._interval = min(max(time - self._time, 1e-6), 1e6)
        # A frame without a time must not count twice in the next interval.
        self._time = (
            self._time + self._interval if time is None and self._time is not None else time
        )
        resting = self._phase >= _MOST_PARTS
        if self._phase == self._period or (resting and not self._in_view()):
            self._phase = 0
            self._period = min(max(int(_SWEEP_SECONDS / self._interval), 1), _SWEEP_FRAMES)

    def _resize(self, size: tuple[int, ...]) -> None:
        """Stretch the tracks to a frame of a new size, which is swept at once."""
        if self._size is not None:
            down, across = size[0] / self._size[0], size[1] / self._size[1]
            for track in self._tracks:
                track.shape = track.shape.real * across + 1j * down * track.shape.imag
                track.filter = None
        self._size, self._phase, self._period = size, 0, 1

    def _follow(self, image: np.ndarray) -> None:
        """Fit every track again, the lost ones too, and keep the fits that are good."""
        if not self._tracks:
            return
        starts = np.array([track.shape for track in self._tracks], np.complex64)
        shapes, verdicts = self.model.aligner.refine(image, starts)
        good = []
        for row, track in enumerate(self._tracks):
            if not track.lost_for and verdicts[row, -1] < _HELD:
                around = (starts[row] + _RING * starts[row].std()).astype(np.complex64)
                tried, judged = self.model.aligner.refine(image, around)
                if judged[best := judged[:, -1].argmax(), -1] >= _SURE:
                    shapes[row], verdicts[row] = tried[best], judged[best]
            if verdicts[row, -1] >= (_SURE if track.lost_for else _HELD):
                good.append(row)
        if len(good) > 1:
            # Of two tracks on one face, the one that was in view and moved less is its own.
            moves = abs(shapes - starts).mean(1)
            good.sort(key=lambda row: (self._tracks[row].lost_for, moves[row]))
            same = _gaps(shapes[good], shapes[good]) < _SAME_PLACE
            good = np.array(good)[~np.tril(same, -1).any(1)].tolist()
        for row, track in enumerate(self._tracks):
            if row in good:
                track.shape, track.verdict, track.lost_for = shapes[row], verdicts[row], 0.0
            else:
                track.lost_for += self._interval
                track.filter = None

    def _admit(self, found: Faces) -> None:
        """Give each new face the track of a lost one nearby, or a track of its own."""
        shapes = found.points.view(np.complex64)[..., 0]
        for row in np.argsort(-found.scores, kind="stable"):
            if found.scores[row] < _NEW:
                break
            shape, verdict = shapes[row], np.append(found.confidence[row], found.scores[row])
            others = np.array([track.shape for track in self._tracks]).reshape(-1, len(shape))
            gaps = _gaps(shape[None], others)[0]
            lost = np.array([track.lost_for > 0 for track in self._tracks], bool)
            if (gaps[~lost] < _SAME_PLACE).any():
                continue
            if (gaps[lost] < _NEARBY).any():
                nearest = np.where(lost, gaps, np.inf).argmin()
                self._tracks[nearest] = _Track(self._tracks[nearest].id, shape, verdict)
            else:
                self._tracks.append(_Track(self._next_id, shape, verdict))
                self._next_id += 1

    def _report(self) -> Faces:
        tracks, markup = self._in_view(), self.model.markup
        shapes = [track.shape for track in tracks]
        for row, track in enumerate(tracks if self._smooth else ()):
            if track.filter is None:
                track.filter = ShapeFilter(track.shape, markup)
            else:
                shapes[row] = track.filter.update(track.shape, self._interval)
        count, n_points = len(tracks), markup.n_points
        faces = self.model.aligner.as_faces(
            np.array(shapes, np.complex64).reshape(count, n_points),
            np.array([track.verdict for track in tracks], np.float32).reshape(count, n_points + 1),
            np.zeros(count, np.int64),
        )
        faces.ids = np.array([track.id for track in tracks], np.int64)
        return faces


def _gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how far (n, N) and (m, N) shapes differ in place and size, in the larger's radii."""
    own, other = first.std(1)[:, None], second.std(1)
    apart = abs(first.mean(1)[:, None] - second.mean(1))
    return np.hypot(apart, own - other) / np.maximum(own, other).clip(1e-6)
