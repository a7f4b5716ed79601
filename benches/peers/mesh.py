"""face478 beside MediaPipe, face68 and dlib: `python -m benches.peers.mesh accuracy`, or `speed`.

FASTLM_DATA holds the data sets and `mediapipe/face_landmarker.task`. MEDIAPIPE_PYTHON names a
Python that has `mediapipe==0.10.14`.
"""

import csv
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from PIL import Image

import fastlm
from benches.peers.alignment import batch_call, per_face, single_call
from benches.peers.faces import data_folder, dlib_call, read_test_set
from benches.peers.mesh_scoring import measuring_map, pose_errors, pose_offset, rotations_of
from benches.peers.timing import print_table
from fastlm.core.geometry import bounding_boxes
from fastlm.evaluation import compare
from fastlm.io.archive import BUNDLED_FOLDER, digest
from fastlm.markup import FACE68
from recipes.face478.meshes import Labels
from tests.scenes import MIDDLE, scene
from tests.turning import sweep

SIDE = Path(__file__).with_name("mediapipe_side.py")
TEACHER = Path(__file__).parents[2] / "recipes" / "face478" / "teacher.py"
BANDS = "0-30°", "30-60°", "Over 60°"
EXPRESSIONS = "eyeBlink", "jawOpen", "mouthSmile", "browInnerUp", "browOuterUp"
FAIRFACE_SIDE, SHRUNK, EDGE, FAIRFACE_BOX = 224, 128, 32, [50, 55, 142, 150]


def task_file():
    return data_folder() / "mediapipe" / "face_landmarker.task"


def run_mediapipe(*arguments):
    if "MEDIAPIPE_PYTHON" not in os.environ:
        raise SystemExit("set MEDIAPIPE_PYTHON to a Python that has mediapipe==0.10.14")
    command = [os.environ["MEDIAPIPE_PYTHON"], *arguments]
    done = subprocess.run(command, capture_output=True, text=True)  # it logs a lot
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


class Fits(NamedTuple):
    """NaN for a face that was not found."""

    points: np.ndarray
    rotations: np.ndarray
    as_68: np.ndarray | None = None


def boxes_of(data):
    """Return the data's boxes, or else the labels' tight ones."""
    tight = bounding_boxes(data.points)
    return tight if data.boxes is None else np.where(np.isnan(data.boxes), tight, data.boxes)


def own_fits(name, data):
    faces = fastlm.load(name).align_batch(data.images, boxes_of(data)[:, None])
    return Fits(faces.points, rotations_of(faces), faces.to_markup("ibug68").points)


def mediapipe_fits(data, cache):
    rows = list(zip(map(str, data.images), bounding_boxes(data.points).tolist(), strict=True))
    if not (path := cache / f"{digest({'faces': rows}, {})[:16]}.npz").exists():
        path.with_suffix(".json").write_text(json.dumps(rows))
        run_mediapipe(SIDE, "label", task_file(), path.with_suffix(".json"), path)
    return Fits(**np.load(path))


def all_fits(data, cache):
    own = {name: own_fits(name, data) for name in ("face478", "face68")}
    return own | {"MediaPipe": mediapipe_fits(data, cache)}


def point_errors(fits, maps, truth, normaliser):
    """Return each face's error, for each model and each way to get the 68 points from it."""
    points = {f"{name}, through its map": maps[name].T @ fits[name].points for name in fits}
    points["face478, to_markup"], points["face68, as it is"] = (
        fits[name].as_68 for name in ("face478", "face68")
    )
    return {name: compare(each, truth, FACE68, normaliser).errors for name, each in points.items()}


def on_same_faces(errors):
    """Yield a name, its errors, and which faces count: all, and then those that MediaPipe finds."""
    found = np.isfinite(errors[next(name for name in errors if name.startswith("MediaPipe"))])
    own = [name for name in errors if not name.startswith("MediaPipe")]
    yield from ((name, "All", errors[name], np.ones_like(found)) for name in own)
    yield from ((name, "MediaPipe's", each, found) for name, each in errors.items())


def mean_of(values):
    return values.mean() if len(values) else np.nan


def read_aflw(split, limit=None):
    """Return the faces, their bands of yaw, and their true rotations."""
    folder = data_folder() / "aflw2000"
    poses = np.loadtxt(
        folder / f"{split}_poses.csv", delimiter=",", skiprows=1, usecols=range(1, 11)
    )
    bands, rotations = (
        np.digitize(poses[:, 0], [30, 60], right=True),
        poses[:, 1:].reshape(-1, 3, 3),
    )
    return fastlm.read_dataset(folder / f"{split}.csv")[:limit], bands[:limit], rotations[:limit]


def aflw2000(cache, limit):
    (fit, _, fit_truth), (test, bands, truth) = read_aflw("fit", limit), read_aflw("test", limit)
    learned, fits = all_fits(fit, cache), all_fits(test, cache)
    maps = {name: measuring_map(each.points, fit.points) for name, each in learned.items()}
    angles = {
        name: pose_errors(each.rotations @ pose_offset(learned[name].rotations, fit_truth), truth)
        for name, each in fits.items()
    }

    def rows(errors):
        for name, which, each, counted in on_same_faces(errors):
            chosen = [each[counted & (bands == band)] for band in range(len(BANDS))]
            means = [*map(mean_of, chosen)]
            figures = *means, np.mean(means), each[counted].mean()
            counts = " + ".join(str(len(band)) for band in chosen)
            yield name, f"{which}: {counts}", *(f"{figure:.2f}" for figure in figures)

    header = "Faces", *BANDS, "Mean of the bands", "Mean of the faces"
    print_table(
        ["AFLW2000, % of the box", *header], rows(point_errors(fits, maps, test.points, "box"))
    )
    print_table(["AFLW2000, pose error in degrees", *header], rows(angles))


def read_300w(split, limit=None):
    folder = data_folder() / "300w"
    return fastlm.read_dataset(folder / split, boxes=folder / f"{split}_boxes_official.csv")[:limit]


def ibug(cache, limit):
    train = read_300w("train", limit)
    learned = all_fits(train, cache)
    maps = {name: measuring_map(each.points, train.points) for name, each in learned.items()}
    wflw = fastlm.read_dataset(data_folder() / "wflw" / "hard.csv")[::2][:limit]
    for title, data in ("300-W test", read_300w("test", limit)), ("WFLW's even rows", wflw):
        errors = point_errors(all_fits(data, cache), maps, data.points, "corners")
        rows = (
            (
                name,
                f"{which}: {rows.sum()}",
                f"{each[rows].mean():.2f}",
                f"{np.median(each[rows]):.2f}",
            )
            for name, which, each, rows in on_same_faces(errors)
        )
        print_table([f"{title}, % of the eye-corner distance", "Faces", "Mean", "Median"], rows)


def fairface_faces(paths):
    """Align the photos, shrunk and with their edges repeated, and return to their own pixels."""
    shrunk = (
        Image.open(path).convert("RGB").resize((SHRUNK,) * 2, Image.LANCZOS) for path in paths
    )
    images = (np.pad(each, ((EDGE, EDGE), (EDGE, EDGE), (0, 0)), "edge") for each in shrunk)
    faces = fastlm.load("face478").align_batch(images, [FAIRFACE_BOX] * len(paths))
    faces.points = (faces.points - EDGE + 0.5) * (FAIRFACE_SIDE / SHRUNK) - 0.5
    return faces


def teachers_labels(folder, photos, mirror):
    """Return the paths, meshes and scores of the faces that it finds, and of those it agrees on."""
    run_mediapipe(TEACHER, task_file(), photos, folder)
    shards = [np.load(path) for path in sorted(folder.glob("*.npz"))]
    names, points, scores = (
        np.concatenate([shard[key] for shard in shards]) for key in ("names", "points", "scores")
    )
    found, agreed = ~np.isnan(points[:, 0, 0, 0]), Labels.read(folder, photos, mirror)
    return {
        "Found": ([photos / name for name in names[found]], points[found, 0], scores[found, 0]),
        "Agreed": (agreed.paths, agreed.meshes, agreed.scores[:, 0]),
    }


def fairface(cache, limit):
    folder, markup = data_folder() / "fairface", fastlm.load("face478").markup
    with open(folder / "val.csv", encoding="utf-8") as file:
        people = {folder / row["image"]: row for row in csv.DictReader(file)}
    labels = teachers_labels(cache / "val_labels", folder / "val", np.array(markup.mirror))
    for which, columns in labels.items():
        # A mesh under a third of the crop's height is not on its subject, but on a bystander.
        subject = np.ptp(columns[1][..., 1], axis=1) > FAIRFACE_SIDE / 3
        print(f"Left out, as not on the photo's subject: {(~subject).sum()}")
        paths, meshes, scores = (np.array(column)[subject][:limit] for column in columns)
        faces, title = fairface_faces(paths), f"FairFace, {which.lower()} by MediaPipe"
        report = compare(faces.points, meshes[..., :2], markup)
        errors, irises = report.errors, report.distances[:, 468:].mean(1)
        groups = {f"All, of {len(people):,}": np.ones(len(paths), bool)}
        for trait in "race", "gender", "age":
            values = np.array([people[path][trait] for path in paths])
            groups |= {f"{trait}: {value}": values == value for value in np.unique(values)}
        rows = [
            (
                name,
                rows.sum(),
                f"{errors[rows].mean():.2f}",
                f"{errors[rows].mean() / errors.mean() - 1:+.0%}",
                f"{np.median(errors[rows]):.2f}",
                f"{np.median(errors[rows]) / np.median(errors) - 1:+.0%}",
                f"{irises[rows].mean():.2f}",
                f"{np.median(irises[rows]):.2f}",
            )
            for name, rows in groups.items()
        ]
        header = "Faces", "Mean", "Against all", "Median", "Against all"
        print_table([title, *header, "Irises, mean", "Irises, median"], rows)
        rows = [
            (name, f"{np.corrcoef(own, theirs)[0, 1]:.3f}")
            for (name, own), theirs in zip(faces.expressions().items(), scores.T, strict=True)
            if name.startswith(EXPRESSIONS)
        ]
        print_table([title, "Correlation"], rows)


def turning(cache, limit):
    yaws, results = sweep(fastlm.Tracker(fastlm.load("face478")))
    faces, held = fastlm.Faces.concatenate(results), [len(each) == 1 for each in results]
    found = fastlm.Faces.concatenate([each for each in results if len(each) == 1]).pose()[:, 0]
    misses = found - yaws[held]
    figures = len(set(faces.ids)), f"{abs(misses).max():.1f}°", f"{abs(np.diff(misses)).max():.1f}°"
    print_table(
        ["A rendered head", "Frames held", "Ids", "Most error in yaw", "Most jump in that error"],
        [(f"From {yaws.min():.0f}° to {yaws[-1]:.0f}°", f"{sum(held)} of {len(yaws)}", *figures)],
    )


PARTS = {each.__name__: each for each in (aflw2000, ibug, fairface, turning)}
limit_option = click.option("--limit", type=int, help="Try it out on this many faces or frames.")


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--cache", type=Path, required=True, help="A folder that keeps MediaPipe's results.")
@limit_option
def accuracy(parts, cache, limit):
    """Print the errors on each data set, or on those named. ibug is 300-W and WFLW."""
    cache.mkdir(parents=True, exist_ok=True)
    for name in parts or PARTS:
        PARTS[name](cache, limit)


def own_tracking(model, frames):
    """As `mediapipe_side.track`: the first frame, which is searched whole, doesn't count."""
    tracker, seconds, held = fastlm.Tracker(model), [], 0
    for index, frame in enumerate(frames):
        frame = frame.copy()  # in the cache, as a frame that was just decoded is
        start = time.perf_counter()
        held += bool(tracker.update(frame, index / 30))
        seconds.append(time.perf_counter() - start)
    return np.mean(seconds[1:]), held


def clips():
    """Yield names and frames. MediaPipe misses small faces, so the first has a large one."""
    from fastlm.io.video import Video

    sway = MIDDLE + 40 * np.sin(np.pi * np.arange(90) / 30)
    yield "A large head, swaying", [scene(centre, scale=1.5) for centre in sway]
    for path in sorted((data_folder() / "video").glob("*.mkv")):
        with Video(path) as video:
            yield path.stem, [frame.image for frame in video]


def tracking_rows(model, turns, limit):
    for name, clip in clips():
        with tempfile.TemporaryDirectory() as folder:
            frames, saved = clip[:limit], Path(folder, "frames.npy")
            np.save(saved, frames)
            own_tracking(model, frames)
            runs = [
                (
                    *own_tracking(model, frames),
                    *run_mediapipe(SIDE, "track", task_file(), saved).split(),
                )
                for _ in range(turns)
            ]
        own, own_held, theirs, their_held = np.median(np.array(runs, float), 0)
        times = f"{1000 * own:.3f}", f"{1000 * theirs:.2f}", f"{theirs / own:.1f}x"
        yield name, *times, f"{own_held:.0f} and {their_held:.0f} of {len(frames)}"


@main.command()
@click.option("--turns", default=5, show_default=True, help="Each time is the median of so many.")
@limit_option
def speed(turns, limit):
    """Print times on one core, and sizes."""
    if hasattr(os, "sched_setaffinity"):  # MediaPipe has no setting for threads, and inherits this
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    fastlm.set_threads(1)
    data, model = read_test_set()[:limit], fastlm.load("face478")
    boxes = list(data.boxes[:, None])
    faces = model.align_batch(data.images, boxes)
    calls = {
        "dlib": dlib_call(data),
        "`face478`, `align_batch`": batch_call(model, data.images, boxes),
        "`face478`, one `align` a face": single_call(model, data.images, boxes),
        "`face68`, `align_batch`": batch_call(fastlm.load("face68"), data.images, boxes),
    }
    times = per_face(calls, len(data), turns)
    rows = [(name, f"{each:.0f}", f"{times['dlib'] / each:.1f}x") for name, each in times.items()]
    print_table(["Call", "µs a face", "Against dlib"], rows)
    calls = {"depth": lambda: faces.depth, "to_markup": lambda: faces.to_markup("ibug68")}
    calls |= {name: getattr(faces, name) for name in ("pose", "measures", "expressions")}
    rows = [
        (f"`{name}`", f"{each:.1f}") for name, each in per_face(calls, len(data), turns).items()
    ]
    print_table(["Then, on the batch", "µs a face"], rows)
    header = "Clip", "`face478`, ms a frame", "MediaPipe's video mode", "Lead", "Frames with a face"
    print_table(header, tracking_rows(model, turns, limit))
    own = [BUNDLED_FOLDER / f"{name}.flm" for name in ("face478", "mesh", "detector-open")]
    groups = *([path] for path in own), own, [task_file()]
    rows = [
        (" + ".join(path.name for path in paths), f"{sum(map(os.path.getsize, paths)) / 1e6:.2f}")
        for paths in groups
    ]
    print_table(["Files", "MB"], rows)


if __name__ == "__main__":
    main()
