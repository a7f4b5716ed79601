"""`fastlm demo`. Its photo is NASA's portrait of Eileen Collins, which is in the public domain."""

from importlib.resources import files
from pathlib import Path

import click

import fastlm
from fastlm.cli.options import PATH, check_picture, model_option, overwrite_option


@click.command()
@click.option("-o", "--output", type=PATH, help="The picture. By default, fastlm-demo.jpg.")
@model_option
@overwrite_option
def demo(output: Path | None, model_name: str, overwrite: bool) -> None:
    """Align a sample photo, and save it with its landmarks."""
    from fastlm.io.images import read_image, write_image

    if output is None:
        output, number = Path("fastlm-demo.jpg"), 2
        while output.exists() and not overwrite:
            output, number = Path(f"fastlm-demo-{number}.jpg"), number + 1
    sample = str(files("fastlm") / "cli" / "demo.jpg")
    check_picture(output, overwrite, [sample, model_name])
    photo = read_image(sample)
    faces = fastlm.load(model_name).align(photo)
    write_image(faces.draw(photo), output)
    count, n_points, _ = faces.points.shape
    click.echo(f"Found {count} face{'s' * (count != 1)} with {n_points} landmarks. See {output}")
