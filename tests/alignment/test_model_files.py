import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastlm
from fastlm.alignment.files import BUNDLED
from fastlm.io import archive

BOX = [178, 85, 272, 178]
FOLDER = Path(fastlm.__file__).with_name("models")


@pytest.mark.parametrize("name", BUNDLED)
def test_saving_and_pickling_keep_a_model_whole(name, tmp_path, astronaut):
    model = fastlm.load(name)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size <= 5_000_000
    assert ("research only" in model.info["terms"]) == (name != "face478")
    for copy in fastlm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.markup, copy.method, copy.info) == (model.markup, model.method, model.info)
        for boxes in BOX, None:
            expected = model.align(astronaut, boxes).points
            np.testing.assert_array_equal(copy.align(astronaut, boxes).points, expected)


def rewritten(path, change):
    with zipfile.ZipFile(FOLDER / "face68.flm") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return path


def test_a_newer_format_says_to_upgrade(tmp_path):
    def change(name, data):
        return json.dumps({"format": archive.FORMAT_VERSION + 1}) if name == "header.json" else data

    with pytest.raises(ValueError, match="upgrade fastlm"):
        fastlm.load(rewritten(tmp_path / "model", change))


def test_an_edited_array_fails_the_checksum(tmp_path):
    def change(name, data):
        return data[:-4] + bytes(4) if name == "mean.npy" else data

    with pytest.raises(ValueError, match="checksum"):
        fastlm.load(rewritten(tmp_path / "model", change))


def test_other_files_are_refused(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("not a model")
    with pytest.raises(ValueError, match="not a fastlm model"):
        fastlm.load(tmp_path / "text")
    with pytest.raises(ValueError, match="detector"):
        fastlm.load(FOLDER / "detector-open.flm")
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit"):
        fastlm.load(FOLDER / "face68.flm")


@given(share=st.floats(0, 0.9999), truncate=st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, astronaut, share, truncate):
    data = bytearray((FOLDER / "face68.flm").read_bytes())
    at = int(share * len(data))
    data[at] ^= 0x55
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:at] if truncate else data)
    try:
        model = fastlm.load(path)
    except ValueError as error:
        assert "\n" not in str(error)
    else:  # ZIP ignores some of its own bytes, such as dates
        assert not truncate
        expected = fastlm.load().align(astronaut, BOX).points
        np.testing.assert_array_equal(model.align(astronaut, BOX).points, expected)


EDITS = (
    lambda array: None,
    lambda array: array.astype(np.complex128),
    lambda array: array[..., :-1] if array.ndim else array[None],
    lambda array: array[:-1] if array.ndim else np.zeros_like(array),
    lambda array: array[:0] if array.ndim else np.ones_like(array),
    lambda array: (array * 100).astype(array.dtype),
    lambda array: (array * -1).astype(array.dtype),
    lambda array: np.full_like(array, np.nan if array.dtype.kind in "fc" else 127),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BUNDLED)
@given(data=st.data())
def test_a_wrong_array_with_a_right_checksum_is_safe(name, tmp_path_factory, astronaut, data):
    header, arrays = fastlm.load(name)._contents()
    key = data.draw(st.sampled_from(sorted(arrays)))
    edited = data.draw(st.sampled_from(EDITS))(arrays.pop(key))
    path = tmp_path_factory.getbasetemp() / "edited"
    arrays.update({} if edited is None else {key: np.asarray(edited)})
    archive.write_archive(path, "model", header, arrays, compress=False)
    try:
        model = fastlm.load(path)
    except ValueError as error:
        assert "not a valid model" in str(error)
    else:
        assert np.isfinite(model.align(astronaut, BOX).points).all()


def test_a_format_without_a_reader_is_refused(tmp_path, monkeypatch):
    header, arrays = fastlm.load()._contents()
    monkeypatch.setattr(archive, "FORMAT_VERSION", 99)
    archive.write_archive(tmp_path / "later", "model", {**header, "format": 99}, arrays, False)
    with pytest.raises(ValueError, match="not a valid model"):
        fastlm.load(tmp_path / "later")
