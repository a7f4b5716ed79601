"""Measure how open the eyes and the mouth are, and count blinks. Prints CSV; Ctrl-C stops.

Usage: python examples/blinks.py [CAMERA_NUMBER | URL | VIDEO] > blinks.csv
"""

import argparse
import sys
from collections import defaultdict, deque

import numpy as np

import fastlm
from fastlm.io.video import Video

SHUT, OPEN = 0.7, 0.85  # fractions of a person's usual eye opening
LONGEST_BLINK = 0.6  # seconds; eyes that stay shut for longer are resting or looking down


def opening(ring):
    """Return the height over the width of (k, 2) points that run round from a corner."""
    half = len(ring) // 2
    heights = np.linalg.norm(ring[1:half] - ring[:half:-1], axis=1)
    return heights.mean() / np.linalg.norm(ring[0] - ring[half])


class Blinks:
    """Counts brief dips below one person's usual eye opening."""

    def __init__(self):
        self.count, self.shut_at, self.usual = 0, None, 0.0
        self.recent = deque(maxlen=30)  # short, since the opening changes with the head's pitch

    def update(self, eyes, time):
        self.recent.append(eyes)
        if self.shut_at is None:
            self.usual = np.median(self.recent)
            self.shut_at = time if eyes < SHUT * self.usual else None
        elif time - self.shut_at > LONGEST_BLINK:
            self.shut_at, self.recent = None, deque([eyes], self.recent.maxlen)
        elif eyes > OPEN * self.usual:
            self.count, self.shut_at = self.count + 1, None
        return self.count


def measure(video):
    tracker, people = fastlm.Tracker(fastlm.load()), defaultdict(Blinks)
    print("time,id,eyes,mouth,blinks")
    for image, time in video:
        for face in tracker.update(image, time):
            eyes = (opening(face.part("left_eye")[0]) + opening(face.part("right_eye")[0])) / 2
            mouth = opening(face.part("mouth")[0, -8:])  # the inner edge of the lips
            blinks = people[face.ids[0]].update(eyes, time)
            print(f"{time:.3f},{face.ids[0]},{eyes:.3f},{mouth:.3f},{blinks}", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "source", nargs="?", default="0", help="a camera's number or URL, or a file"
    )
    try:
        with Video(parser.parse_args(arguments).source) as video:
            measure(video)
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
