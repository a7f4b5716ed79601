"""Files as other tools write and read them, and the photos that their names mean."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from fastlm import Dataset, read_dataset, write_dataset
from fastlm.io.annotations.box_file import boxes_by_photo

POINTS = "LM=2\n1 2\n3 4\n"
needs_fifos = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no FIFOs")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        Image.new("L", (60, 50)).save(name)


def save(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def text_of(name):
    with open(name, encoding="utf-8") as file:
        return file.read()


def names(data):
    return [os.path.relpath(image).replace(os.sep, "/") for image in data.images]


def coco(*objects):
    images = [{"id": 1, "file_name": "a.jpg", "width": 60, "height": 50}]
    return json.dumps({"images": images, "annotations": [{"image_id": 1, **o} for o in objects]})


def test_box_rows_match_any_letter_case_and_may_cover_other_photos():
    photos("set/a.jpg", "set/Sub/B.JPG", "set/C.jpg")
    save("set/a.csv", "image,x0,y0\na.jpg,5,5\nSub/B.JPG,5,5")
    save(
        "b.csv", "image,x0,y0,x1,y1\nset/a.jpg,0,0,8,8\nset\\sub\\b.jpg,1,1,9,9\nset/c.jpg,2,2,9,9"
    )
    assert read_dataset("set/a.csv", "b.csv").boxes.tolist() == [[0, 0, 8, 8], [1, 1, 9, 9]]


def test_two_spellings_of_a_photo_give_all_its_boxes():
    photos("a.jpg")
    save("b.csv", "image,x0,y0,x1,y1\na.jpg,0,0,8,8\nA.JPG,1,1,9,9")
    found = boxes_by_photo("b.csv", ["a.jpg"], ".")
    assert found["a.jpg"].tolist() == [[0, 0, 8, 8], [1, 1, 9, 9]]


@pytest.mark.parametrize("name", ["b.png", "b", "other/b.jpg"])
def test_a_box_row_without_a_photo_is_named(name):
    photos("a.jpg", "b.jpg")
    save("a.csv", "image,x0,y0\na.jpg,5,5\nb.jpg,5,5")
    save("b.csv", f"image,x0,y0,x1,y1\na.jpg,0,0,8,8\n{name},1,1,9,9")
    with pytest.raises(FileNotFoundError, match=r"b\.csv:3: .* does not exist"):
        read_dataset("a.csv", "b.csv")


def test_photos_that_differ_only_in_case_stay_apart():
    photos("b.jpg", "B.JPG")
    if os.path.samefile("b.jpg", "B.JPG"):
        pytest.skip("the file system ignores letter case")
    save("a.csv", "image,x0,y0\nb.jpg,5,5")
    save("b.csv", "image,x0,y0,x1,y1\nB.JPG,4,4,6,6\nb.jpg,0,0,9,9")
    assert read_dataset("a.csv", "b.csv").boxes.tolist() == [[0, 0, 9, 9]]
    with pytest.raises(ValueError, match=r"b\.csv:2: .* fits both"):
        read_dataset("a.csv", save("b.csv", "image,x0,y0,x1,y1\nB.jpg,0,0,9,9"))


@pytest.mark.parametrize("start", ["C:\\wings\\", "\\\\host\\share\\", "/home/me/", ""])
def test_tps_paths_keep_the_folders_that_tell_photos_apart(start):
    photos("1.jpg")
    save("a.tps", f"{POINTS}IMAGE={start}left\\1.jpg\n{POINTS}IMAGE={start}right\\1.jpg")
    for present in ("left/1.jpg", "right/1.jpg"):
        with pytest.raises((ValueError, OSError), match=r"would both be|does not exist"):
            read_dataset("a.tps")
        photos(present)
    assert names(read_dataset("a.tps")) == ["left/1.jpg", "right/1.jpg"]


@pytest.mark.parametrize("name", ["a.jpg", "a", "A"])
def test_tps_may_name_its_photo_in_id(name):
    photos("a.jpg")
    data = read_dataset(save("a.tps", f"{POINTS}SCALE=0.1\nID={name}\n\n"))
    assert data.images[0].samefile("a.jpg") and data.points.tolist() == [[[1, 47], [3, 45]]]
    with pytest.raises(ValueError, match="no IMAGE= line"):
        read_dataset(save("a.tps", f"{POINTS}ID=7"))


def test_tps_keeps_its_other_lines_through_selection():
    photos("a.jpg", "b.jpg")
    first = f"{POINTS}IMAGE=a.jpg\nID=SPEC7\nSCALE=0.0125\n"
    second = f"{POINTS}CURVES=1\nPOINTS=2\n7 7\n8 8\nIMAGE=b.jpg\nID=x\nCOMMENT=a=b\nVARIABLES=m\n"
    data = read_dataset(save("a.tps", first + second))
    write_dataset(data[[1, 0, 1]], "b.tps")
    assert text_of("b.tps") == second + first + second


def test_ml_morphs_table():
    photos("a.jpg")
    assert names(read_dataset(save("a.csv", "id,X1,Y1\na.jpg,1,2"))) == ["a.jpg"]
    save("a.csv", "ID,7,wings\nid,image,X1,Y1\n1,a.jpg,1,2")
    assert names(read_dataset("a.csv")) == ["a.jpg"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "image,x0,y0,x1,y1\na.jpg,-1,-1.0,-1,4"), ("a.pts", "-1 -1\n0 5")],
)
def test_minus_one_is_unlabelled(name, text):
    photos("a.jpg")
    np.testing.assert_equal(read_dataset(save(name, text)).points[0], [[np.nan] * 2, [-1, 4]])


@pytest.mark.parametrize("name", ["a.csv", "a.tps", "folder"])
def test_a_true_minus_one_survives(name):
    photos("a.jpg")
    points = [[[-1, -1], [-2, -2], [-1, 50], [5, 5]]]
    write_dataset(Dataset(["a.jpg"], points), name)
    np.testing.assert_allclose(read_dataset(name).points, points, atol=1e-5)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no names with a backslash")
@pytest.mark.parametrize("name", ["a.csv", "a.xml", "a.json", "a.tps"])
def test_odd_names_read_back(name):
    odd = ["a\\b.jpg", "a/b.jpg", "a/c\\d.jpg", " e.jpg", "R&amp;D & 'x'.jpg"]
    photos(*odd)
    write_dataset(Dataset(odd, np.full((5, 1, 2), 5)), name)
    save("b.csv", "image,x0,y0,x1,y1\na\\b.jpg,0,0,8,8\na/b.jpg,1,1,9,9")
    data = read_dataset(name, "b.csv")
    assert names(data) == odd and data.boxes[:2, 0].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["R&D.jpg", "a&b;.jpg", "é.jpg"])
def test_names_as_dlib_writes_them(name):
    photos(name)
    save(
        "a.xml",
        "<?xml version='1.0' encoding='ISO-8859-1'?><dataset><name>R&D</name>"
        f"<image file='{name}'><box top='2' left='1' width='1' height='1'>"
        "<part name='0' x='1' y='2'/></box></image></dataset>",
    )
    data = read_dataset("a.xml")
    assert names(data) == [name] and data.boxes is None


def test_a_flat_coco_box_is_no_box():
    photos("a.jpg")
    boxes = [1, 2, 0, 0], [1, 2, 9, 0], [1, 2, 3, 4]
    data = read_dataset(save("a.json", coco(*({"keypoints": [1, 2, 2], "bbox": b} for b in boxes))))
    np.testing.assert_equal(data.boxes, [[np.nan] * 4, [np.nan] * 4, [1, 2, 4, 6]])


def test_cvats_layout():
    photos("images/my_set/a.jpg", "images/set/a.jpg")
    path = save("annotations/person_keypoints_my_set.json", coco({"keypoints": [1, 2, 2]}))
    assert names(read_dataset(path)) == ["images/my_set/a.jpg"]


def test_coco_without_boxes_suits_pycocotools():
    photos("a.jpg")
    write_dataset(Dataset(["a.jpg"], [[[1, 2], [np.nan] * 2, [11, 22]]]), "a.json")
    assert read_dataset("a.json").boxes is None
    document = json.loads(text_of("a.json"))
    (written,) = document["annotations"]
    assert (written["bbox"], written["area"]) == ([1, 2, 10, 20], 200)
    written["bbox"] = [0, 0, 30, 30]
    assert read_dataset(save("b.json", json.dumps(document))).boxes.tolist() == [[0, 0, 30, 30]]

    truth = pytest.importorskip("pycocotools.coco").COCO("a.json")
    found = {"image_id": 1, "category_id": 1, "score": 1, "keypoints": written["keypoints"]}
    scorer = pytest.importorskip("pycocotools.cocoeval").COCOeval(
        truth, truth.loadRes([found]), "keypoints"
    )
    scorer.params.kpt_oks_sigmas = np.full(3, 0.05)
    scorer.evaluate()
    assert scorer.ious[1, 1].tolist() == [[1]]


@needs_fifos
@pytest.mark.parametrize("name", ["a.csv", "a.xml", "a.json", "a.tps", "a.pts"])
def test_a_fifo_hangs_no_reader(name):
    photos("a.jpg")
    os.mkfifo(name)
    with pytest.raises(ValueError, match="not an ordinary file"):
        read_dataset(name)
    os.remove(name)
    write_dataset(Dataset(["a.jpg"], [[[1, 2]]]), "." if name == "a.pts" else name)
    os.remove("a.jpg")
    os.mkfifo("a.jpg")
    with pytest.raises(OSError, match="not an ordinary file"):
        read_dataset(name)


@needs_fifos
def test_boxes_may_come_through_a_pipe():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as file:
        file.write("image,x0,y0,x1,y1\na.jpg,0,0,8,8")
        file.close()
        found = boxes_by_photo(f"/dev/fd/{reader}", ["a.jpg"], ".")
        assert found["a.jpg"].tolist() == [[0, 0, 8, 8]]
