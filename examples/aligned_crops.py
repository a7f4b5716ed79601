"""Save aligned faces, ready for a recognition model, from a folder of photos, a video or a camera.

Usage: python examples/aligned_crops.py SOURCE NEW_FOLDER [--size 112] [--padding 0]
A video gives a folder for each tracked face.
"""

import argparse
import os
import sys
from pathlib import Path

from PIL import Image

import fastlm
from fastlm.io.images import IMAGE_SUFFIXES, read_image
from fastlm.io.video import Video


def in_photos(model, folder):
    """Yield each photo, its faces, and a name for each of them."""
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            try:
                image = read_image(path)
            except (OSError, ValueError) as error:
                print(f"Skipped: {error}", file=sys.stderr)
                continue
            faces = model.align(image)
            yield image, faces, [f"{path.relative_to(folder)}-{n}" for n in range(len(faces))]


def in_video(model, source):
    tracker = fastlm.Tracker(model)
    with Video(source) as video:
        for frame, (image, time) in enumerate(video):
            faces = tracker.update(image, time)
            yield image, faces, [f"face{number}/{frame:06}" for number in faces.ids]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a folder, a video, or a camera's number or address")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--padding", type=float, default=0.0)
    options = parser.parse_args(arguments)
    model, source, count = fastlm.load(), options.source, 0
    try:
        if options.output.exists():
            raise FileExistsError(f"{options.output} already exists; name a new folder")
        found = in_photos(model, Path(source)) if os.path.isdir(source) else in_video(model, source)
        for image, faces, names in found:
            crops = faces.crops(image, options.size, options.padding)
            for name, crop in zip(names, crops.images, strict=True):
                path = options.output / f"{name}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(crop).save(path)
                count += 1
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass
    print(f"Crops saved: {count}")


if __name__ == "__main__":
    main()
