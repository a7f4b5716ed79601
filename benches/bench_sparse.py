"""Sparse coding and dictionary learning."""

import numpy as np

from fastlm.sparse import ksvd, omp


def random_problem(n_signals, dimension, n_atoms, dtype):
    """Return Gaussian signals and unit atoms."""
    random = np.random.default_rng(0)
    dictionary = random.standard_normal((n_atoms, dimension), dtype=dtype)
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    return random.standard_normal((n_signals, dimension), dtype=dtype), dictionary


class Omp:
    params = (((64, 256, 8), (136, 512, 6), (2176, 256, 10)), ("float32", "float64"))
    param_names = ("dimension, atoms, sparsity", "dtype")

    def setup(self, size, dtype):
        self.signals, self.dictionary = random_problem(4000, *size[:2], dtype)
        omp(self.signals, self.dictionary, 1)

    def time_to_sparsity(self, size, dtype):
        omp(self.signals, self.dictionary, size[2])

    def time_to_residual(self, size, dtype):
        omp(self.signals, self.dictionary, size[2], max_residual=0.9 * size[0] ** 0.5)


class MillionSignals:
    def setup(self):
        signal, self.dictionary = random_problem(1, 64, 256, "float32")
        self.signals = np.broadcast_to(signal, (1_000_000, 64))
        omp(self.signals[:4000], self.dictionary, 1)

    def peakmem_omp(self):
        omp(self.signals, self.dictionary, 8)


class Ksvd:
    params = ("float32", "float64")
    param_names = ("dtype",)

    def setup(self, dtype):
        self.signals, _ = random_problem(5000, 64, 1, dtype)
        ksvd(self.signals, 32, 2, n_iter=5)

    def time_ten_iterations(self, dtype):
        ksvd(self.signals, 256, 8, n_iter=10)
