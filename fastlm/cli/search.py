"""`fastlm search`."""

import json
from pathlib import Path
from typing import Any

import click

import fastlm
from fastlm.cli.options import PATH, threads_option


def _parse_numbers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 8,16") from None


@click.command()
@click.argument("data", type=PATH)
@click.option("--boxes", type=PATH, help="A table of boxes for DATA: image,x0,y0,x1,y1.")
@click.option("--sparsities", callback=_parse_numbers, help="Atoms in a code, such as 8,16,24,32.")
@click.option("--sizes", callback=_parse_numbers, help="Atoms in a dictionary, such as 128,256.")
@click.option("--keep", default=3, show_default=True, help="How many of the best sets to fuse.")
@click.option("--validation", default=0.2, show_default=True, help="The share held out.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same result.")
@click.option("--stages", "n_stages", type=int, help="The stages of each cascade.")
@click.option("--starts", "n_starts", type=int, help="The starting shapes for each picture.")
@click.option("--samples", "n_samples", type=int, help="The samples that each stage learns from.")
@click.option("--projection", type=int, help="Supervised projections to code; 0 as published.")
@threads_option
def search(data: Path, boxes: Path | None, **options: Any) -> None:
    """Choose the parameters of the sparse method.

    Trains a cascade for each candidate, measures it on images held out from DATA, and prints the
    options of `fastlm train` that fuse the best.
    """
    from fastlm.search import search as run_search

    given = {name: value for name, value in options.items() if value is not None}
    result = run_search(fastlm.read_dataset(data, boxes), **given)
    settings = " ".join(
        f'--set "{name}={json.dumps(value)}"' for name, value in result.settings.items()
    )
    click.echo(f"{result}\n\nTrain with: --method sparse {settings}")
