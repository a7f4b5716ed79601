from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fastlm import Dataset, read_dataset, write_dataset

FILES = ["a.csv", "a.tsv", "a.xml", "a.json", "a.tps"]


@pytest.fixture
def data(tmp_path):
    images = [tmp_path / name for name in ("=é, &.PNG", "b.jpg", "b.png", "b.png")]
    for image in images:
        Image.new("L", (60, 50)).save(image)
    points = np.random.default_rng(0).uniform(0, 45, (4, 12, 2)).astype(np.float32)
    points[:, 0] = points[1, 5] = np.nan
    boxes = np.float32([[1.5, 2, 40, 41.25], [np.nan] * 4, [-3, 0, 9, 9], [5, 5, 30, 30]])
    return Dataset(images, points, boxes)


def read(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return read_dataset(folder / name)


@pytest.mark.parametrize("name", [*FILES, "folder"])
def test_round_trip(tmp_path, data, name):
    write_dataset(data, tmp_path / name)
    back = read_dataset(tmp_path / name)
    assert [image.name for image in back.images] == [image.name for image in data.images]
    np.testing.assert_allclose(back.points, data.points, atol=1e-4)
    if name not in ("a.tps", "folder"):
        np.testing.assert_allclose(back.boxes, data.boxes)


def test_writing_keeps_labels_and_guards_names(tmp_path, data):
    write_dataset(data, tmp_path / "a.tsv")
    assert "\n./=é" in (tmp_path / "a.tsv").read_text(encoding="utf-8")
    write_dataset(data, tmp_path)
    with pytest.raises(FileExistsError):
        write_dataset(data, tmp_path)


def test_either_spelling_of_an_accent_finds_the_image(tmp_path, data):
    back = read(tmp_path, "a.csv", 'image,x0,y0\n"=e\u0301, &.PNG",1,2')
    assert back.images[0].samefile(data.images[0])


def test_dlib_reads_our_xml(tmp_path, data):
    dlib = pytest.importorskip("dlib")
    write_dataset(data[2:], tmp_path / "a.xml")
    loaded = dlib.image_dataset_metadata.load_image_dataset_metadata(str(tmp_path / "a.xml"))
    box = loaded.images[0].boxes[0]
    assert box.rect == dlib.rectangle(-3, 0, 9, 9)
    assert box.parts["02"].x == round(data.points[2, 2, 0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.png.pts", "2.5 3\n4 5\n"),
        ("b.png.pts", "\ufeffversion: 1\r\nn_points:  2\r\n{\r\n2.5, 3\r\n4\t5\r\n}"),
        ("a.csv", "Title\n\nImage;X1;Y1;X2;Y2\n;;;;\nb.png;1,5;2;3;4\n"),
        ("a.csv", "file,nose_x,nose_y,tail_x,tail_y\n.\\b.png, 1.5, 2, 3, 4\n"),
        (
            "a.csv",
            "image,status,face,score,box_x0,box_y0,box_x1,box_y1,x0,y0,x1,y1\n"
            "gone.jpg,error: 404,,,,,,,,,,\n./b.png,ok,0,0.9,0,0,9,9,1.5,2,3,4\n",
        ),
        ("a.tps", "lm=2\n1.5 47\n3. 45.\nCURVES=1\nPOINTS=1\n7 7\nIMAGE=C:\\x\\b.png\nSCALE=.1"),
        (
            "a.xml",
            "<dataset><image file='b.png'><box top='0' left='0' width='9' height='9' ignore='1'>"
            "<part name='5' x='1' y='1'/></box><box top='0' left='0' width='9' height='9'>"
            "<part name='10' x='3' y='4' exact='8.2 4'/><part name='9' x='1.5' y='2'/>"
            "</box></image></dataset>",
        ),
    ],
)
def test_conventions(tmp_path, data, name, text):
    assert read(tmp_path, name, text).points.tolist() == [[[1.5, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "image,x0,y0\n\nb.png,1,two", "a.csv:3: 'two'"),
        ("a.csv", "image,x0,y0\nc.png,1,2", "a.csv:2: the image .* does not exist"),
        ("a.csv", "image;x0;y0\nb.png;1,234;2", "a.csv:2: '1,234'"),
        ("a.csv", "image,x0,y0\nb.png,1,", "a.csv:2: .* only one of x and y"),
        ("b.pts", "1 2\n", "fits both"),
        ("b.png.pts", "n_points: 2\n{\n1 2\n}", "n_points is 2"),
        ("a.tps", "LM=2\n1 2\nIMAGE=b.png", "a.tps:1: LM=2"),
        ("a.xml", "<!DOCTYPE a [<!ENTITY b 'c'>]><a/>", "entity"),
        ("a.json", "[]", "not COCO"),
    ],
)
def test_bad_files(tmp_path, data, name, text, message):
    with pytest.raises((ValueError, OSError), match=message):
        read(tmp_path, name, text)


def test_a_parents_box_file_pairs_by_overlap(tmp_path, data):
    points = np.float32([[[0, 0], [9, 9]], [[30, 30], [39, 39]], [[20, 0], [25, 5]]])
    write_dataset(Dataset([data.images[1]] * 3, points), tmp_path / "set/part")
    boxes = tmp_path / "boxes.csv"
    boxes.write_text("image,x0,y0,x1,y1\npart/b.jpg,28,28,40,40\npart/b.jpg,0,0,11,11\n")
    expected = [[0, 0, 11, 11], [28, 28, 40, 40], [np.nan] * 4]
    for folder in ("set", "set/part"):
        np.testing.assert_array_equal(read_dataset(tmp_path / folder, boxes).boxes, expected)


@pytest.mark.parametrize("name", FILES)
@given(place=st.floats(0, 1), length=st.integers(0, 30), junk=st.binary(max_size=3))
def test_damage_gives_a_plain_error_or_valid_data(tmp_path, data, name, place, length, junk):
    write_dataset(data, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    start = int(place * len(content))
    (tmp_path / name).write_bytes(content[:start] + junk + content[start + length :])
    with suppress(ValueError, OSError):
        back = read_dataset(tmp_path / name)
        assert len(back.points) == len(back.origins) and not np.isinf(back.points).any()
