import io
import os

import pytest

from fastlm.batch.listing import list_photos
from fastlm.io.annotations.box_file import boxes_by_photo

ALL = ["a/1.jpg", "a/2.PNG", "a/deep/1.jpg", "b [x].jpg", "c.HEIC", "é.jpeg"]


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in [*ALL, "a/notes.doc", "a/._1.jpg", ".cache/1.jpg"]:
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path / "photos"


def names(*inputs):
    photos = list_photos(inputs).photos
    return [os.path.relpath(photo, "photos").replace(os.sep, "/") for photo in photos]


def test_links_that_loop_are_left_out(tree, symlinks):
    (tree / "a/loop").symlink_to(tree)
    (tree / "self").symlink_to("self")
    assert names("photos") == ALL


def test_folders_are_recursive_sorted_and_free_of_repeats(tree):
    assert names("photos") == names("./photos/", "photos/a/deep", tree / "a/1.jpg") == ALL
    assert names("photos/a/deep", "photos")[0] == "a/deep/1.jpg"


def test_patterns(tree):
    assert names("photos/**/*.jpg") == ["a/1.jpg", "a/deep/1.jpg", "b [x].jpg"]
    assert names("photos/*") == names("photos/**") == ALL
    assert names("photos/b [x].jpg") == ["b [x].jpg"]
    assert list_photos(["photos/*/deep/*.jpg"]).root == str(tree)


def test_up_from_a_link(tree, symlinks):
    os.symlink(tree / "a/deep", "link")
    assert names("link/../1.jpg") == ["a/1.jpg"]
    assert names("link/..") == ALL[:3]


def test_missing_inputs(tree):
    os.mkdir("empty")
    for given in "fotos", "photos/*.gif", "empty", "list.txt":
        with pytest.raises(FileNotFoundError):
            list_photos([given])
    assert names("photos/gone.jpg") == ["gone.jpg"]


@pytest.mark.parametrize(
    "text",
    [
        "é.jpeg\na/1.jpg\n",
        "\ufeffé.jpeg\r\n\r\n  a\\1.jpg \r\n",
        '# chosen\n"photos/e\u0301.jpeg"\r./photos/a/1.jpg',
    ],
)
def test_lists_as_people_save_them(tree, text):
    (tree / "list.TXT").write_bytes(text.encode())
    assert names("photos/list.TXT") == ["é.jpeg", "a/1.jpg"]


@pytest.mark.parametrize("empty", ['""', "''", '"', '" "'])
def test_an_empty_cell_in_a_list_is_not_its_folder(tree, empty):
    (tree / "list.txt").write_text(f"a/1.jpg\n{empty}\n")
    assert names("photos/list.txt") == ["a/1.jpg"]


def test_a_name_may_look_like_a_comment(tree):
    (tree / "a/deep").rename(tree / "#2")
    (tree / "list.txt").write_text("#2\n# a/1.jpg\n#chosen\n#gone.jpg\n")
    assert names("photos/list.txt") == ["#2/1.jpg", "#gone.jpg"]


def test_crops_and_overlays_are_inputs_only_on_purpose(tree):
    crops = ["crops/a/1.jpg.face0.png", "crops/elsewhere.jpg.face0.png"]
    beside = ["a/1.jpg.landmarks.jpg", "a/deleted.jpg.face10.png"]
    own = ["own/copied.jpg.face0.png", "own/my.face1.png", "own/rome.landmarks.jpg"]
    for name in [*crops, *beside, *own, "crops/drawn/a/1.jpg.face0.png.landmarks.jpg"]:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    (tree.parent / "list.txt").write_text("photos")
    for given in "photos", "photos/**", "list.txt":
        assert names(given) == sorted(ALL + own)
    assert names("photos/crops") == names("photos/crops/**/*.png") == crops
    assert names("photos", "photos/crops")[-2:] == crops
    assert names("photos/a/1.jpg.landmarks.jpg") == beside[:1]


def test_a_list_that_fits_two_folders(tree, monkeypatch):
    (tree / "a/deep/list.txt").write_text("1.jpg")
    monkeypatch.chdir(tree / "a")
    with pytest.raises(ValueError, match="full paths"):
        list_photos(["deep/list.txt"])


def test_a_list_on_standard_input(tree, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"photos/a/2.PNG\n")))
    assert names("-") == ["a/2.PNG"]


@pytest.mark.parametrize("prefix", ["", "a/", "photos/a/", "../photos/a/"])
def test_boxes_start_from_a_folder_that_fits(tree, prefix):
    os.mkdir("tables")
    with open("tables/boxes.csv", "w") as file:
        file.write(f"image,x0,y0,x1,y1\n{prefix}1.jpg,1,2,3,4\n{prefix}deep/1.jpg,5,6,7,8\n")
    located = boxes_by_photo("tables/boxes.csv", *list_photos(["photos/a"])[:2])
    assert {photo: boxes.tolist() for photo, boxes in located.items()} == {
        str(tree / "a/1.jpg"): [[1, 2, 3, 4]],
        str(tree / "a/deep/1.jpg"): [[5, 6, 7, 8]],
    }
    with pytest.raises(ValueError, match="no box for any"):
        boxes_by_photo("tables/boxes.csv", *list_photos(["photos/c.HEIC"])[:2])
