"""A live landmark overlay with the frame rate. M switches method, S smoothing, and Q quits.

Usage: python examples/webcam.py [CAMERA_NUMBER | URL | VIDEO] [--models MODEL ...]
"""

import argparse
import sys
from collections import deque
from itertools import cycle
from time import perf_counter

from PIL import ImageDraw

import fastlm
from fastlm.alignment.files import BUNDLED
from fastlm.io.video import Video, Window


def watch(video, window, names):
    models = cycle(map(fastlm.load, names))
    tracker, smooth = fastlm.Tracker(next(models)), True
    starts, costs = deque(maxlen=30), deque(maxlen=30)
    for image, time in video:
        starts.append(perf_counter())
        faces = tracker.update(image, time)
        costs.append(perf_counter() - starts[-1])

        rate = (len(starts) - 1) / max(starts[-1] - starts[0], 1e-9)
        status = f"{tracker.model.method}, smoothing {'on' if smooth else 'off'}"
        figures = f"{rate:.0f} fps, tracking {1000 * sum(costs) / len(costs):.2f} ms"
        picture = faces.draw(image)
        ImageDraw.Draw(picture).text(
            (8, 6),
            f"{status}\n{figures}\nM: method   S: smoothing   Q: quit",
            font_size=max(12, picture.height // 28),
            stroke_width=2,
            stroke_fill="black",
        )

        key = window.show(picture, time)
        if window.closed:
            break
        if key in ("m", "s"):
            smooth ^= key == "s"
            tracker = fastlm.Tracker(next(models) if key == "m" else tracker.model, smooth=smooth)
    print(f"{status}: {figures}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "source", nargs="?", default="0", help="a camera's number or URL, or a file"
    )
    parser.add_argument("--models", nargs="+", default=BUNDLED, help="what M switches between")
    options = parser.parse_args(arguments)
    try:
        with Video(options.source) as video, Window() as window:
            watch(video, window, options.models)
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
