"""Labels must land on the pixels that were labelled, or be refused."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from fastlm import Dataset, read_dataset, write_dataset
from fastlm.io.images import read_image

STORED = np.array([[5, 8], [50, 12], [20, 31]])
ORIENTATIONS = range(1, 9)


def marked(folder, orientation, name="a.png"):
    """Save a 60x40 photo with marks at STORED, and find them in the upright photo."""
    pixels = np.zeros((40, 60), np.uint8)
    pixels[STORED[:, 1], STORED[:, 0]] = 1, 2, 3
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(folder / name, exif=exif)
    upright = read_image(folder / name)
    return np.array([np.argwhere(upright == mark)[0, ::-1] for mark in (1, 2, 3)])


def tight(points):
    return [*points.min(0), *points.max(0)]


def imglab(folder, points, dataset="", image=""):
    x0, y0, x1, y1 = tight(points)
    parts = "".join(f"<part name='{n}' x='{x}' y='{y}'/>" for n, (x, y) in enumerate(points))
    (folder / "a.xml").write_text(
        f"<dataset {dataset}><images><image file='a.png' {image}><box left='{x0}' top='{y0}'"
        f" width='{x1 - x0 + 1}' height='{y1 - y0 + 1}'>{parts}</box></image></images></dataset>"
    )
    return read_dataset(folder / "a.xml")


def coco(folder, points, size=(60, 40), names=("a.png",), **more):
    box = [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]
    triples = [number for point in points.tolist() for number in (*point, 2)]
    document = {
        "images": [{"id": n, "file_name": n, "width": size[0], "height": size[1]} for n in names],
        "annotations": [{"image_id": n, "keypoints": triples, "bbox": box} for n in names],
    }
    (folder / "a.json").write_text(json.dumps(document | more))
    return read_dataset(folder / "a.json")


def assert_on(data, upright, row=0):
    assert data.points[row].tolist() == upright.tolist()
    assert data.boxes[row].tolist() == tight(upright)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_imglab_labels_the_stored_pixels(tmp_path, orientation):
    upright = marked(tmp_path, orientation)
    assert_on(imglab(tmp_path, STORED), upright)
    assert_on(imglab(tmp_path, STORED, image="width='60' height='40'"), upright)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_dlib_finds_the_marks_under_our_labels(tmp_path, orientation):
    dlib = pytest.importorskip("dlib")
    upright = marked(tmp_path, orientation, "R&D.png")
    write_dataset(Dataset([tmp_path / "R&D.png"], [upright], [tight(upright)]), tmp_path / "a.xml")
    image = dlib.image_dataset_metadata.load_image_dataset_metadata(str(tmp_path / "a.xml")).images[
        0
    ]
    pixels, box = dlib.load_grayscale_image(str(tmp_path / image.filename)), image.boxes[0]
    assert [pixels[box.parts[name].y, box.parts[name].x] for name in "012"] == [1, 2, 3]
    assert box.rect == dlib.rectangle(*tight(STORED))


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_files_of_the_first_release_are_upright(tmp_path, orientation):
    upright = marked(tmp_path, orientation)
    assert_on(imglab(tmp_path, upright, dataset="landmarks='3'"), upright)
    category = {"id": 1, "name": "object", "keypoints": ["0", "1", "2"], "skeleton": []}
    size = read_image(tmp_path / "a.png").shape[::-1]
    assert_on(coco(tmp_path, upright, size, categories=[category]), upright)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("name", ["a.xml", "a.json", "a.tps", "a.csv"])
def test_round_trips_on_turned_photos(tmp_path, orientation, name):
    points = marked(tmp_path, orientation) + np.array([0.5, 0.3])
    points[1] = np.nan
    write_dataset(Dataset([tmp_path / "a.png"], [points]), tmp_path / name)
    back = read_dataset(tmp_path / name)
    np.testing.assert_allclose(back.points[0], points, atol=1e-5)
    assert back.boxes is None


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_coco_size_tells_which_pixels_were_labelled(tmp_path, orientation):
    upright = marked(tmp_path, orientation)
    assert_on(coco(tmp_path, STORED), upright)
    assert_on(coco(tmp_path, upright, (40, 60)), upright)
    with pytest.raises(ValueError, match="swap its width and height"):
        coco(tmp_path, upright)
    with pytest.raises(ValueError, match="EXIF orientation"):
        coco(tmp_path, STORED, (0, 0))


@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_coco_with_a_size_that_fits_both(tmp_path, orientation):
    upright = marked(tmp_path, orientation)
    with pytest.raises(ValueError, match=f"a.png has the EXIF orientation {orientation}"):
        coco(tmp_path, STORED)
    assert_on(coco(tmp_path, STORED, info={"exif": "ignored"}), upright)
    assert_on(coco(tmp_path, upright, info={"exif": "applied"}), upright)
    marked(tmp_path, 6, "b.png")
    assert_on(coco(tmp_path, STORED, names=["a.png", "b.png"]), upright)


@pytest.mark.parametrize("size", [(600, 400), (40, 60), (30, 20)])
def test_a_stated_size_must_be_the_photos(tmp_path, size):
    marked(tmp_path, 1)
    message = f"{size[0]}x{size[1]}, but the photo is 60x40"
    with pytest.raises(ValueError, match=message):
        coco(tmp_path, STORED, size)
    with pytest.raises(ValueError, match=message):
        imglab(tmp_path, STORED, image=f"width='{size[0]}' height='{size[1]}'")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xml", "a.json", "a.tps", "folder"])
@pytest.mark.parametrize("shift", [(40, 0), (0, 60), (-50, 0), (0, -70)])
def test_an_object_wholly_outside_its_photo_is_refused(tmp_path, name, shift):
    upright = marked(tmp_path, 6)
    points = np.array([upright, upright + shift])
    write_dataset(Dataset([tmp_path / "a.png"] * 2, points), tmp_path / name)
    with pytest.raises(ValueError, match="every point lies outside the 40x60 image"):
        read_dataset(tmp_path / name)


def test_an_object_partly_outside_is_read(tmp_path):
    marked(tmp_path, 6)
    (tmp_path / "a.csv").write_text("image,x0,y0,x1,y1\na.png,5,55,90,90")
    assert read_dataset(tmp_path / "a.csv").points.tolist() == [[[5, 55], [90, 90]]]
