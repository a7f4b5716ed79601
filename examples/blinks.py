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


def measure(video, model):
    tracker, people = fastlm.Tracker(model), defaultdict(Blinks)
    print("time,id,eyes,mouth,blinks")
    for image, time in video:
        faces = tracker.update(image, time)
        measures = faces.measures()
        both = (measures["left_eye_opening"] + measures["right_eye_opening"]) / 2
        for person, eyes, mouth in zip(faces.ids, both, measures["mouth_opening"], strict=True):
            blinks = people[person].update(eyes, time)
            print(f"{time:.3f},{person},{eyes:.3f},{mouth:.3f},{blinks}", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "source", nargs="?", default="0", help="a camera's number or URL, or a file"
    )
    parser.add_argument("--model", default="face478", help="by default, face478")
    options = parser.parse_args(arguments)
    try:
        with Video(options.source) as video:
            measure(video, fastlm.load(options.model))
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
