"""The manual's code runs, its links lead somewhere, and it lists every public name."""

import inspect
import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
from PIL import Image

import fastlm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"`([\w.]+)`")
# These have no underscore because other modules use them, but they are not for users.
INTERNAL = {
    "fastlm.Dataset": {"held_out", "image_keys", "origin"},
    "fastlm.Model": {"aligner", "detector_name", "finder"},
    "fastlm.batch.Collection": {"protect"},
    "fastlm.batch.Result": {"for_each", "from_bytes", "markup", "table"},
    "fastlm.io.video": {"CODECS", "opencv", "quiet_opencv"},
}


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(text_of(p))], ids=lambda p: p.name
)
def test_code_samples_run(page, tmp_path, monkeypatch, astronaut):
    samples = SAMPLE.findall(text_of(page))
    if any("import dlib" in sample for sample in samples):
        pytest.importorskip("dlib")
    monkeypatch.chdir(tmp_path)
    Image.fromarray(astronaut).save("photo.jpg", quality=95)
    names = {"__name__": "sample"}
    for sample in samples:
        exec(compile(sample, page.name, "exec"), names)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", SAMPLE.sub("", text_of(page))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(PAGES[0])] == []


def listed_names():
    """Map each name on the API page to the members that its row gives it."""
    section = text_of(ROOT / "docs" / "api.md").split("## Every public name")[1]
    rows = [line.split("|")[1:4] for line in section.splitlines() if line.startswith("| `")]
    return {
        name: set(CODE.findall(last)) for first, _, last in rows for name in CODE.findall(first)
    }


def resolve(name):
    return attrgetter(name.removeprefix("fastlm."))(fastlm)


def members_of(cls):
    """Find the attributes of a class, and those that it gives its instances."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("fastlm."):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(re.findall(r"\bself\.(\w+)", inspect.getsource(base)))
    return {name for name in names if not name.startswith("_")}


def test_the_api_page_lists_every_exported_name():
    exported = {
        f"{module}.{name}"
        for module in ("fastlm", "fastlm.batch", "fastlm.io.video", "fastlm.sparse")
        for name in import_module(module).__all__
        if name not in INTERNAL.get(module, ())
    }
    listed = [resolve(name) for name in listed_names()]
    found = {name: resolve(name) for name in exported}
    assert [n for n, each in found.items() if not (inspect.ismodule(each) or each in listed)] == []


def test_the_api_page_lists_every_name_that_the_manual_shows():
    text = "\n".join(text_of(page) for page in PAGES if page.name != "architecture.md")
    shown = set(re.findall(r"(?<!-m )(?<!from )\bfastlm(?:\.\w+)+", text))
    for module, names in re.findall(r"^from (fastlm\S*) import (.*)", text, re.MULTILINE):
        shown |= {f"{module}.{name}" for name in names.split(", ")}
    shown -= {"fastlm.partial", *listed_names()}  # the first is a file
    assert [name for name in shown if not inspect.ismodule(resolve(name))] == []


def test_the_api_page_lists_the_members_of_each_class():
    for name, listed in listed_names().items():
        if inspect.isclass(cls := resolve(name)):
            assert listed == members_of(cls) - INTERNAL.get(name, set()), name
