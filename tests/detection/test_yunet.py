import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scenes import resized

import fastlm
from fastlm.detection.yunet import YuNet


def test_yunet(data_dir, astronaut):
    pytest.importorskip("cv2")
    yunet = pickle.loads(pickle.dumps(YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")))
    faces = fastlm.load().align(astronaut, detector=yunet)
    assert len(faces) == 1
    assert abs(faces.points - fastlm.load().align(astronaut).points).mean() < 1
    np.testing.assert_array_equal(yunet(astronaut[..., ::-1].copy()[..., ::-1]), faces.boxes)
    for shape in (1, 1), (3, 500), (100, 100, 3):
        assert yunet(np.zeros(shape, np.uint8)).shape == (0, 4)


def test_yunet_names_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ImportError, match=r"fastlm\[video\]"):
        YuNet(tmp_path / "yunet.onnx")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_yunet_refuses_other_files(tmp_path, content):
    pytest.importorskip("cv2")
    with pytest.raises(FileNotFoundError):
        YuNet(tmp_path / "yunet.onnx")
    (tmp_path / "yunet.onnx").write_bytes(content)
    # On Windows, OpenCV's error leaves its thread rounding subnormals to 0, which stops Hypothesis.
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="not a YuNet model"):
        pool.submit(YuNet, tmp_path / "yunet.onnx").result()


@pytest.mark.parametrize("scale", [3, 7, 10, 14])
def test_yunet_finds_a_large_face_once(data_dir, astronaut, scale):
    pytest.importorskip("cv2")
    yunet = YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")
    faces = fastlm.load().align(resized(astronaut[50:200, 155:295], scale), detector=yunet)
    assert len(faces) == 1
    assert (
        abs(faces.points / scale + [155, 50] - fastlm.load().align(astronaut).points).mean() < 1.5
    )


def test_yunet_sees_normalised_floats(data_dir, astronaut):
    pytest.importorskip("cv2")
    yunet = YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")
    imagenet = (astronaut / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for image in imagenet, astronaut / 127.5 - 1:
        np.testing.assert_array_equal(yunet(image), yunet(astronaut))
