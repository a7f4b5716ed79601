"""`python -m recipes.detector SOURCES WORK`, after `recipes.face478` in the same WORK.

docs/detection.md lists the sources. The same command goes on after an interruption.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
import cv2
import numpy as np
import torch

from fastlm.alignment.files import OPEN, RESEARCH
from fastlm.core.nesting import nest_list
from fastlm.io.archive import BUNDLED_FOLDER, write_archive
from recipes.detector import photos
from recipes.detector.crowds import Portrait, portrait
from recipes.detector.export import export
from recipes.detector.network import Photo, cut_patches, new_network, train
from recipes.face478.meshes import Labels, Topology

N_CROWDS = 3500
STEPS = {OPEN: 31_500, RESEARCH: 47_500}  # the research weights start from the open ones
HELD_OUT = 12  # one in this many of WIDER's training photos; the thresholds are chosen on them
THRESHOLDS = {
    OPEN: {"floor": -1.0, "sure": 2.5, "turn_cost": 1.0, "score_weight": 0.3, "accepted": 1.12},
    RESEARCH: {"floor": -1.0, "sure": 2.5, "turn_cost": 0.5, "score_weight": 0.1, "accepted": 1.16},
}
TERMS = {
    OPEN: "Free for commercial use, with the credits in NOTICE",
    RESEARCH: "Trained on WIDER FACE (Yang, Luo, Loy and Tang): non-commercial research only",
}
Source = Callable[[np.random.Generator], Photo]


def read_portraits(sources: Path, work: Path) -> tuple[list[Portrait], list[Portrait]]:
    """Return FairFace's photos and Pointing'04's, as face478's teacher and student label them."""
    labels = Labels.read(
        work / "labels", sources / "fairface", Topology.read(sources / "canonical").mirror
    )
    own = np.load(work / "self-labelled1.npz")
    meshes = dict.fromkeys(labels.failures) | dict(zip(labels.paths, labels.meshes, strict=True))
    meshes |= dict(zip((sources / name for name in own["paths"]), own["meshes"], strict=True))
    found = [portrait(*pair) for pair in meshes.items()]
    count = len(labels.paths) + len(labels.failures)
    return found[:count], found[count:]


def any_of(items: Sequence[Photo]) -> Source:
    return lambda rng: items[rng.integers(len(items))]


def mixed(*sources: tuple[float, Source]) -> Source:
    ends = np.cumsum([share for share, _ in sources])
    return lambda rng: sources[ends.searchsorted(rng.random() * ends[-1])][1](rng)


@click.command()
@click.argument("sources", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--open-only", is_flag=True, help="Leave out the research weights, which need WIDER.")
@click.option(
    "-o", "--output", type=Path, default=BUNDLED_FOLDER, help="By default, the package's."
)
def main(sources: Path, work: Path, open_only: bool, output: Path) -> None:
    """Rebuild detector-open.flm and detector-research.flm from the folders in SOURCES."""
    cv2.setNumThreads(1)
    torch.manual_seed(0)
    fairface, pointing = read_portraits(sources, work)
    scenes = photos.faceless_scenes(sources / "intel", sources / "wallpapers")
    if not (work / "crowds.npz").exists():
        photos.paint_crowds(
            fairface, scenes, photos.read_drawings(sources / "openclipart"), N_CROWDS, work
        )

    def close_up(rng: np.random.Generator) -> Photo:
        """A tight crop, mostly with its edges repeated, as aligned crops often have them."""
        face, zoom = fairface[rng.integers(len(fairface))], 1 if rng.random() < 0.15 else 0.4
        pixels, faces = photos.with_one_face(face, zoom)
        edge = int(len(pixels) * rng.uniform(0.1, 0.5)) if rng.random() < 0.8 else 0
        padded = cv2.copyMakeBorder(pixels, *[edge] * 4, cv2.BORDER_REPLICATE)
        return Photo(padded, faces + np.array([edge, edge, 0, 0, 0]))

    source = mixed(
        (0.83, any_of(photos.read_crowds(work))),
        (0.05, any_of([photos.with_one_face(each, 0.75) for each in pointing])),
        (0.06, any_of([Photo(scene, np.empty((0, 5))) for scene in scenes])),
        (0.12, close_up),
    )
    network = new_network()
    for seed, name in enumerate([OPEN] if open_only else [OPEN, RESEARCH]):
        if name == RESEARCH:
            wider = photos.wider_boxes(
                sources / "wider" / "images", sources / "wider_face_train.mat"
            )
            real = [photos.wider_photo(*each) for row, each in enumerate(wider) if row % HELD_OUT]
            # A crowd has more to teach than a portrait.
            counts = [1 + int(photo.faces[:, 4].sum() ** 0.5) for photo in real]
            weighted = [
                photo for photo, count in zip(real, counts, strict=True) for _ in range(count)
            ]
            source = mixed((0.72, any_of(weighted)), (0.25, source), (0.1, close_up))
        train(network, source, STEPS[name], work / f"detector-{name}.pt", seed)
        layers = export(network, cut_patches(source, np.random.default_rng(0), 128)[0])
        arrays = nest_list("layers", [layer._asdict() for layer in layers])
        arrays |= {key: np.array(value) for key, value in THRESHOLDS[name].items()}
        header = {"steps": STEPS[name], "terms": TERMS[name]}
        write_archive(output / f"detector-{name}.flm", "detector", header, arrays)


if __name__ == "__main__":
    main()
