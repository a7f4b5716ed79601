import ast
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_manuals_modules_need_only_a_plain_import():
    program = """
import sys, fastlm
assert "numba" not in sys.modules
fastlm.io.video.Video, fastlm.detection.yunet.YuNet, fastlm.priors.ShapePrior
fastlm.cascade.train_sparse.PUBLISHED, fastlm.search.search, fastlm.sparse.omp
assert not any(hasattr(fastlm, name) for name in ("nothing", "__main__", "a.b"))
assert not hasattr(fastlm.io, "nothing")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_terms_cover_every_file_of_weights():
    project, terms, notice = (
        (ROOT / name).read_text("utf-8") for name in ("pyproject.toml", "LICENSE-WEIGHTS", "NOTICE")
    )
    expression = re.search(r'^license = "(.*)"', project, re.MULTILINE)[1]
    named = re.findall(r"LicenseRef-[\w-]+|CC-BY-4.0|Apache-2.0|MIT", terms)
    assert set(expression.split(" AND ")) == set(named)
    assert re.search(r'license-files = .*"LICENSE-APACHE", "LICENSE-WEIGHTS", "NOTICE"', project)
    free, research = terms.split("Non-commercial research only\n")
    for path in (ROOT / "fastlm" / "models").glob("*.flm"):
        header = zipfile.ZipFile(path).read("header.json").decode().lower()
        restricted = "research" in path.name + header
        assert (path.name in research, path.name in free) == (restricted, not restricted)
        assert path.name in notice


def test_the_open_weights_are_enough(tmp_path):
    """Run commands on a copy of the models without the files that LICENSE-WEIGHTS restricts."""
    research = (ROOT / "LICENSE-WEIGHTS").read_text().split("Non-commercial research only\n")[1]
    for path in (ROOT / "fastlm" / "models").glob("*.flm"):
        if path.name not in research:
            shutil.copy(path, tmp_path)
    program = """
import pathlib, fastlm.io.archive
fastlm.io.archive.BUNDLED_FOLDER = pathlib.Path.cwd()
from click.testing import CliRunner
from fastlm.cli import main
def run(line):
    return CliRunner().invoke(main, line).output
assert "Found 1 face with 478" in run("demo --model face478")
assert "mouthSmileLeft" in run("align fastlm-demo.jpg --model face478 --columns pose,expressions")
assert "detector-open.flm. Free for commercial use" in run("info face478")
for line in "demo", "info", "align fastlm-demo.jpg", "info face68-clm":
    assert "use --model face478" in run(line), line
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_kernels_import_each_other_in_the_form_that_the_cache_follows():
    for path in (ROOT / "fastlm" / "kernels").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("fastlm") for alias in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("fastlm"):
                assert node.col_offset == 0, path
                assert (ROOT / f"{node.module.replace('.', '/')}.py").is_file(), path
