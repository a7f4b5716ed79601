"""Train on 300-W repeated some times; print the seconds and the peak memory (on Linux).

Usage: python -m benches.peers.training_scale TIMES [METHOD]
"""

import resource
import sys
import time

import numpy as np

import fastlm
from benches.peers.faces import data_folder


def main():
    times, method = int(sys.argv[1]), (*sys.argv[2:], "fast")[0]
    folder = data_folder() / "300w"
    data = fastlm.read_dataset(folder / "train", boxes=folder / "train_boxes_official.csv")
    data = data[np.tile(np.arange(len(data)), times)]
    start = time.perf_counter()
    fastlm.train(data, method, progress=False, **({"epochs": 20} if method == "fast" else {}))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(data):,} faces: {time.perf_counter() - start:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    main()
