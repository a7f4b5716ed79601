import ast
import re
import subprocess
import sys
from pathlib import Path

import fastlm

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


def test_the_licence_expression_covers_the_weights():
    project = (ROOT / "pyproject.toml").read_text()
    terms = (ROOT / "LICENSE-WEIGHTS").read_text()
    assert f'license = "MIT AND {terms.split()[0]}"' in project
    assert re.search(r'license-files = .*"LICENSE-WEIGHTS"', project)
    for path in (ROOT / "fastlm" / "models").glob("*.flm"):
        header, _ = fastlm.io.archive.read_archive(
            path, "detector" if path.stem == "detector" else "model"
        )
        assert (path.name in terms) == ("non-commercial" in str(header).lower())


def test_kernels_import_each_other_in_the_form_that_the_cache_follows():
    for path in (ROOT / "fastlm" / "kernels").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("fastlm") for alias in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("fastlm"):
                assert node.col_offset == 0, path
                assert (ROOT / f"{node.module.replace('.', '/')}.py").is_file(), path
