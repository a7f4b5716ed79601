"""The model that users call, whatever its method."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlm.alignment.aligner import Aligner
from fastlm.alignment.methods import fitter_class
from fastlm.core.boxes import MAX_COORDINATE, as_box_batch, as_boxes, boxes_of_image
from fastlm.core.geometry import as_complex, as_points, bounding_boxes, box_frames
from fastlm.core.nesting import nest, unnest
from fastlm.core.sources import direct_row, sources_for
from fastlm.core.stored import take
from fastlm.faces.result import Faces
from fastlm.io.archive import digest, read_archive, write_archive
from fastlm.io.images import as_array, as_rgb8, check_channels, is_array, whole_box
from fastlm.io.opening import is_file
from fastlm.kernels.network.cascade import place_in_boxes
from fastlm.markup import Markup
from fastlm.network.stages import Stage

if TYPE_CHECKING:
    from fastlm.detection.detector import Detector

BUNDLED = "face68", "face68-sparse", "face68-clm"
GIVEN, FOUND = range(2)  # rows of the placements
_FOLDER = Path(__file__).with_name("models")
# A batch goes in chunks, so that its memory is bounded and its bookkeeping stays in cache.
_CHUNK_IMAGES, _CHUNK_BYTES = 1024, 1 << 28
_COPIED_BYTES = 1 << 20  # a larger image takes longer to copy than to align by itself
_STORED = list, tuple, np.ndarray  # any other iterable may refill one buffer for every item


class Model:
    """A trained landmark model. Get one from `load` or `train`.

    A model never changes, so any number of threads may call it at once. It can be pickled.

    Attributes
    ----------
    markup : Markup
    method : str
    finds_faces : bool
        Without boxes, a face model runs the face detector; any other aligns the whole image.
    info : dict
        The settings, the training data and the terms of use.
    """

    def __init__(
        self,
        aligner: Aligner,
        placements: np.ndarray,
        markup: Markup,
        method: str,
        finds_faces: bool,
        info: dict[str, Any],
    ) -> None:
        self._aligner = aligner
        # The mean shape in the frame of a given box, and of a found face or a whole image.
        self._placements = placements
        self.markup, self.method, self.finds_faces, self.info = markup, method, finds_faces, info

    def __repr__(self) -> str:
        return f"<fastlm.Model {self.method!r}, {self.markup.n_points} landmarks>"

    def align(
        self,
        image: Any,
        boxes: Any = None,
        *,
        channels: str = "rgb",
        box_format: str = "xyxy",
        detector: Callable[[np.ndarray], Any] | None = None,
        min_size: float | None = None,
    ) -> Faces:
        """Find the landmarks in one image.

        Parameters
        ----------
        image : array, Pillow image, path, a file's bytes or an open binary file
        boxes : (n, 4) numbers or dlib rectangles, optional
            One for each face. Without them, the faces are found.
        channels : {"rgb", "bgr"}
            The order of an array's colours.
        box_format : {"xyxy", "xywh"}
            Of `boxes`, or of what `detector` returns.
        detector : callable, optional
            Replaces the bundled detector: takes an (h, w, 3) uint8 RGB array, returns boxes.
        min_size : float, optional
            The width in pixels of the smallest face that the bundled detector looks for.
        """
        if boxes is None:
            return self.align_batch(
                [image],
                channels=channels,
                box_format=box_format,
                detector=detector,
                min_size=min_size,
            )
        check_channels(channels)
        corners = as_boxes(boxes, box_format)
        return self._from_boxes([as_array(image)], np.zeros(len(corners), np.int64), corners)

    def align_batch(
        self,
        images: Iterable[Any],
        boxes: Iterable[Any] | None = None,
        *,
        channels: str = "rgb",
        box_format: str = "xyxy",
        detector: Callable[[np.ndarray], Any] | None = None,
        min_size: float | None = None,
    ) -> Faces:
        """Find the landmarks in many images of any sizes, on all cores.

        `boxes` holds the (n_i, 4) boxes of each image. The rest is as in `align`.
        `faces.image_index` tells which image each face is from. Iterators and `detector` may
        reuse their buffers.
        """
        check_channels(channels)
        if _is_one_image(images):
            raise ValueError("align_batch takes a list of images; use align for one")
        listed = as_box_batch(list(boxes), box_format) if isinstance(boxes, _STORED) else None
        # Any other boxes are taken in step with the images, since one source may feed both.
        streamed = None if boxes is None or listed else iter(boxes)
        pending: list[np.ndarray] = []
        n_taken = 0

        def take_boxes(image: Any, array: np.ndarray) -> None:
            nonlocal n_taken
            if streamed is not None:
                found = list(islice(streamed, 1))
            elif detector is not None:
                found = [detector(as_rgb8(array, channels if is_array(image) else "rgb"))]
            pending.extend(boxes_of_image(n_taken, own, box_format) for own in found)
            n_taken += len(found)

        def in_chunks() -> Iterator[Faces]:
            first, unaided = 0, boxes is None and detector is None
            for arrays in _chunks(images, None if listed or unaided else take_boxes):
                if listed:
                    corners, owners, _ = listed
                    rows = slice(*np.searchsorted(owners, [first, first + len(arrays)]))
                    faces = self._from_boxes(arrays, owners[rows] - first, corners[rows])
                elif unaided:
                    faces = self._unaided(arrays, min_size)
                else:
                    corners, owners, _ = as_box_batch(pending, "xyxy")
                    pending.clear()
                    faces = self._from_boxes(arrays, owners, corners)
                faces.image_index += first
                first += len(arrays)
                yield faces
            n_sets = listed[2] if listed else n_taken + sum(1 for _ in streamed or ())
            if boxes is not None and n_sets != first:
                raise ValueError(f"{first} images need {first} sets of boxes, not {n_sets}")

        if listed:
            return Faces.collect(in_chunks(), len(listed[0]))
        parts = list(in_chunks())
        return parts[0] if len(parts) == 1 else Faces.concatenate(parts)

    def refine(self, image: Any, points: Any) -> Faces:
        """Align from rough (n, landmarks, 2) points in place of boxes, at any roll.

        They may come from the last video frame, or from another model with the same markup.
        """
        points = np.asarray(points, np.float32)
        expected = self.markup.n_points, 2
        if points.ndim not in (2, 3) or points.shape[-2:] != expected:
            raise ValueError(
                f"points must have the shape (n, {expected[0]}, 2), not {points.shape}"
            )
        if not (abs(points) <= MAX_COORDINATE).all():
            raise ValueError(f"points must be finite, and within {MAX_COORDINATE:,.0f} pixels")
        shapes = as_complex(points.reshape(-1, *expected))
        index = np.zeros(len(shapes), np.int64)
        sources = sources_for([as_array(image)], index, shapes)
        return self._faces(*self._aligner.refine(sources, shapes), None, index)

    def default_boxes(self, images: Sequence[Any], points: np.ndarray) -> np.ndarray:
        """Return (n, 4) boxes for labelled objects that have none, as `evaluate` uses them.

        These are whole images for a model that was trained on whole images. Otherwise they are
        squares around the labels, of the size that the model expects.
        """
        if not self.finds_faces and not np.array_equal(*self._placements):
            return np.array([whole_box(image) for image in images], np.float32)
        size, centre = box_frames(bounding_boxes(points))
        own_size, own_centre = box_frames(bounding_boxes(as_points(self._placements[GIVEN])))
        size = size.clip(1) / own_size
        corners = centre + size * (np.array([-0.5 - 0.5j, 0.5 + 0.5j]) - own_centre)
        return as_points(corners).reshape(-1, 4)

    @functools.cached_property
    def checksum(self) -> str:
        """A SHA-256 that is equal for copies of a model, and differs for any other."""
        return digest(*self._contents())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically."""
        write_archive(path, "model", *self._contents())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._contents()

    def _contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header = {
            "method": self.method,
            "markup": self.markup.to_dict(),
            "finds_faces": self.finds_faces,
            "info": self.info,
        }
        return header, {
            "mean": self._aligner.mean,
            "placements": self._placements,
            **nest("fitter", self._aligner.fitter.arrays()),
            **nest("judge", self._aligner.judge.arrays()),
        }

    def _from_boxes(
        self,
        images: Sequence[np.ndarray],
        index: np.ndarray,
        boxes: np.ndarray,
        placement: int = GIVEN,
        retry: bool = True,
    ) -> Faces:
        starts = np.empty((len(boxes), self.markup.n_points), np.complex64)
        place_in_boxes(self._placements[placement], boxes, starts)
        if not self.finds_faces and len(boxes):  # a box around the whole image is no box
            wholes = np.array([whole_box(image) for image in images])[index]
            rows = abs(boxes - wholes).max(1) < 2
            size, centre = box_frames(boxes[rows])
            starts[rows] = self._placements[FOUND] * size + centre
        fit = self._aligner.fit_well if retry else self._aligner.fit
        return self._faces(*fit(sources_for(images, index, starts), starts), boxes, index)

    def _faces(
        self, shapes: np.ndarray, verdicts: np.ndarray, boxes: np.ndarray | None, index: np.ndarray
    ) -> Faces:
        points = shapes[..., None].view(np.float32)
        boxes = bounding_boxes(points) if boxes is None else boxes
        return Faces(points, boxes, verdicts[:, -1], verdicts[:, :-1], index, self.markup)

    def _unaided(self, images: Sequence[np.ndarray], min_size: float | None) -> Faces:
        if not self.finds_faces:
            wholes = np.array([whole_box(image) for image in images], np.float32).reshape(-1, 4)
            return self._from_boxes(images, np.arange(len(images)), wholes)
        return self.adopt(images, bundled_detector().find(images, check_candidates, min_size))

    def adopt(self, images: Sequence[np.ndarray], found: Faces) -> Faces:
        """Align the faces that the bundled detector found, unless its own fits are this model's."""
        if self is load() or (self.info == load().info and self.checksum == load().checksum):
            return found
        return self._from_boxes(images, found.image_index, found.boxes, FOUND)


def check_candidates(images: Sequence[np.ndarray], index: np.ndarray, boxes: np.ndarray) -> Faces:
    """Fit `face68` once to each of the detector's float32 candidate boxes."""
    return load()._from_boxes(images, index, boxes, FOUND, retry=False)


def _is_one_image(images: Any) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return is_file(images) or not isinstance(images, Iterable)


def _chunks(
    images: Iterable[Any], visit: Callable[[Any, np.ndarray], None] | None
) -> Iterator[list[np.ndarray]]:
    """Yield at least one list of validated arrays, which hold until the next is asked for.

    `visit` gets each image and its array, before the next image is read.
    """
    arrays: list[np.ndarray] = []
    held, stored, yielded = 0, isinstance(images, _STORED), False
    for image in images:
        array, lent = as_array(image), not stored and is_array(image)
        # Copy only what a copy aligns the same. The rest is aligned before the iterator moves on.
        if lent and array.nbytes <= _COPIED_BYTES and (array.flags.forc or direct_row(array)):
            array, lent = array.copy("A"), False
        if visit:
            visit(image, array)
        arrays.append(array)
        if array is not image:
            held += array.nbytes
        if lent or len(arrays) == _CHUNK_IMAGES or held > _CHUNK_BYTES:
            yield arrays
            arrays, held, yielded = [], 0, True
    if arrays or not yielded:
        yield arrays


def _restore(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Model:
    markup, method = Markup.from_dict(header.get("markup")), header.get("method", "")
    finds_faces, info = header.get("finds_faces"), header.get("info")
    if not isinstance(finds_faces, bool) or not isinstance(info, dict):
        raise ValueError("its header is incomplete")
    mean = take(arrays, "mean", np.complex64, (markup.n_points,))
    placements = take(arrays, "placements", np.complex64, (2, markup.n_points))
    if abs(mean.mean()) + abs(mean.std() - 1) > 1e-3 or abs(placements).max() > 100:
        raise ValueError("its mean shape is out of scale")
    fitter = fitter_class(method).from_arrays(unnest("fitter", arrays), mean)
    judge = Stage.from_arrays(unnest("judge", arrays), markup.n_points)
    return Model(Aligner(fitter, judge, mean), placements, markup, method, finds_faces, info)


def _read(path: str | os.PathLike[str]) -> Model:
    contents = read_archive(path, "model")
    try:
        return _restore(*contents)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid model: {error}") from None


@functools.cache
def _bundled(name: str) -> Model:
    return _read(_FOLDER / f"{name}.flm")


@functools.cache
def bundled_detector() -> "Detector":
    from fastlm.detection.detector import Detector

    return Detector.from_arrays(read_archive(_FOLDER / "detector.flm", "detector")[1])


def load(name: str | os.PathLike[str] = "face68") -> Model:
    """Return a bundled model ("face68", "face68-sparse" or "face68-clm"), or read a model file."""
    if name in BUNDLED:
        return _bundled(str(name))
    if not os.path.exists(name):
        raise FileNotFoundError(f"{name} is neither a model file nor one of {', '.join(BUNDLED)}")
    return _read(name)
