"""Tables 1-4 and the CED curves of Tan et al. (2017), beside SDM.

Usage: python examples/sparse_paper.py [DATA] [-o sparse_ced.png]
DATA holds 300w and helen29, and defaults to $FASTLM_DATA. helen29 stands in for LFPW-29, and a copy
with pasted patches for COFW. Errors are in percent of the pupil distance. Nothing is chosen here,
so the tables can use the test sets; `fastlm search` chooses parameters on held-out images.
"""

import argparse
import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastlm
from fastlm.cascade.sparse import SparseCascade
from fastlm.cascade.train_sdm import train_sdm
from fastlm.cascade.train_sparse import PUBLISHED, train_sparse
from fastlm.core.geometry import as_points, bounding_boxes, box_frames
from fastlm.core.sources import sources_for
from fastlm.evaluation import compare
from fastlm.io.images import as_array
from fastlm.learning.run import Run
from fastlm.training import prepare

TRIMS = 0, 0.05, 0.1, 0.15, 0.2, 0.25
PARTS = {
    "Contour or chin": ("jaw", "chin"),
    "Eyebrow": ("brow",),
    "Mouth": ("mouth",),
    "Nose": ("nose",),
    "Eye": ("_eye",),
}


class Benchmark:
    """Crops the training set once, and trains bare cascades on it, without the scoring stage."""

    def __init__(self, train, test):
        self.sampler, _, placement = prepare(train, 0, faces=False, progress=False)
        size, centre = box_frames(test.boxes)
        self.starts = (placement.placements[0] * size + centre).astype(np.complex64)
        images = [as_array(image) for image in test.images]
        self.sources, self.truth = sources_for(images, range(len(test)), self.starts), test.points

    def train(self, trainer, **settings):
        return trainer(self.sampler, Run(), **settings)

    def reports(self, fitter):
        """Return a report for each trim."""
        points = as_points(fitter.fit(self.sources, self.starts))
        return {t: compare(points, self.truth, self.sampler.markup, "pupils", t) for t in TRIMS}

    def error(self, fitter):
        return self.reports(fitter)[0].mean


def with_rough_boxes(data, random):
    """Give each face its labels' tight box, with every side off by about 5%."""
    boxes = bounding_boxes(data.points)
    noise = 0.05 * box_frames(boxes)[0] * random.standard_normal(boxes.shape)
    return replace(data, boxes=(boxes + noise).astype(np.float32))


def occluded(data, random):
    """Cover about a quarter of each face's box with another part of the photo, upside down."""
    images = []
    for image, box in zip(data.images, bounding_boxes(data.points), strict=True):
        image = as_array(image).copy()
        limits = np.array(image.shape[1::-1])
        size = np.minimum((box[2:] - box[:2]) * random.uniform(0.35, 0.65, 2), limits).astype(int)
        x, y = random.uniform(box[:2], box[2:] - size).clip(0, limits - size).astype(int)
        (u, v), (w, h) = random.integers(limits - size + 1), size
        image[y : y + h, x : x + w] = image[v : v + h, u : u + w][::-1].copy()
        images.append(image)
    return replace(data, images=images)


def data_sets(folder):
    """Yield a name, training faces and test faces."""
    lfpw = []
    for split in ("train", "test"):
        data = fastlm.read_dataset(
            folder / "300w" / split, folder / "300w" / f"{split}_boxes_official.csv"
        )
        lfpw.append(data[[Path(image).parent.name == "lfpw" for image in data.images]])
    yield "LFPW-68", *lfpw
    random = np.random.default_rng(0)
    helen = [fastlm.read_dataset(folder / "helen29" / name) for name in ("train.csv", "test.csv")]
    helen = [with_rough_boxes(data, random) for data in helen]
    yield "helen29", *helen
    yield "helen29, occluded", *(occluded(data, random) for data in helen)


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def table_1(bench, sparsities):
    sizes = list(itertools.product((256, 512), repeat=2))
    settings = {"n_starts": 1, "projection": 0, "n_samples": len(bench.sampler.shapes)}

    def row(sparsity):
        fitters = (bench.train(train_sparse, sets=[(2, sparsity, *s)], **settings) for s in sizes)
        return sparsity, *map(bench.error, fitters)

    header = "Appearance sparsity", *(f"{first}, {second} atoms" for first, second in sizes)
    print_table("Table 1: shape sparsity 2, one start", header, map(row, sparsities))


def table_2(bench, fused):
    rows = [
        (parameters, bench.error(SparseCascade(fused.mean, [member])))
        for parameters, member in zip(PUBLISHED["sets"], fused.members, strict=True)
    ]
    print_table("Table 2: ten starts", ("Set", "Error"), [*rows, ("Fused", bench.error(fused))])


def part_errors(report):
    for endings in PARTS.values():
        parts = [part for name, part in report.markup.parts.items() if name.endswith(endings)]
        yield float(report.per_landmark[np.concatenate(parts)].mean())


def plot(results, path):
    figure = Figure(figsize=(18, 8), layout="constrained")
    grid = figure.subplots(len(results), len(TRIMS), sharey=True, squeeze=False)
    for row, (name, methods) in zip(grid, results.items(), strict=True):
        for axes, trim in zip(row, TRIMS, strict=True):
            for method, reports in methods.items():
                axes.step(*reports[trim].ced, where="post", label=method)
            axes.set(title=f"{name}\nworst {trim:.0%} removed", xlim=(0, 15))
    grid[0, 0].legend(loc="lower right")
    figure.supxlabel("Mean point error, % of the pupil distance")
    figure.supylabel("Share of faces")
    figure.savefig(path, dpi=80)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("FASTLM_DATA"))
    parser.add_argument("-o", "--output", default="sparse_ced.png")
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    options = parser.parse_args(arguments)
    if options.data is None:
        parser.error("give the data folder, or set FASTLM_DATA")
    results = {}
    for name, train, test in data_sets(options.data):
        bench = Benchmark(train[:12], test[:12]) if options.quick else Benchmark(train, test)
        quick = {"n_stages": 1, "n_samples": 64} if options.quick else {}
        published = {**PUBLISHED, "n_samples": 10 * len(bench.sampler.shapes), **quick}
        fitters = {
            "SDM": bench.train(train_sdm, **quick),
            "Published": bench.train(train_sparse, **published),
            "Supervised": bench.train(train_sparse, **quick),
        }
        if name == "LFPW-68":
            table_1(bench, () if options.quick else (2, 4, 6, 8, 10))
            table_2(bench, fitters["Published"])
        results[name] = {method: bench.reports(fitter) for method, fitter in fitters.items()}
    cases = [(name, *case) for name, methods in results.items() for case in methods.items()]
    rows = [(*names, *(report.mean for report in reports.values())) for *names, reports in cases]
    header = "Data", "Method", *(f"{trim:.0%}" for trim in TRIMS)
    print_table("Figure 3: mean error by the share removed", header, rows)
    for number, trim in ((3, 0.05), (4, 0.25)):
        rows = [(*names, *part_errors(reports[trim])) for *names, reports in cases]
        print_table(f"Table {number}: worst {trim:.0%} removed", ("Data", "Method", *PARTS), rows)
    plot(results, options.output)


if __name__ == "__main__":
    main()
