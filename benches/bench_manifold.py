"""LSSA, the shape priors, and their kernels."""

import numpy as np

from fastlm import LSSA
from fastlm.core import geometry
from fastlm.kernels.runtime.jit import kernel
from fastlm.kernels.runtime.rows import WIDTH
from fastlm.kernels.shape.local_maps import local_costs
from fastlm.kernels.shape.nearest import TILE, scan, tile
from fastlm.kernels.sparse.lasso import descend
from fastlm.manifold import spectral
from fastlm.priors import KINDS, ShapePrior


def swiss_roll(count):
    turn, height = np.random.default_rng(0).uniform((4.7, 0), (14.1, 21), (count, 2)).T
    return np.c_[turn * np.cos(turn), height, turn * np.sin(turn)]


def random_shapes(count):
    """Return (count, 68, 2) shapes whose variances fall off roughly as those of faces do."""
    random = np.random.default_rng(0)
    mean = geometry.mean_shape(random.standard_normal((1, 68, 2)))
    codes = random.standard_normal((count, 136)) / np.arange(1, 137)
    return 100 * (mean + (codes @ random.normal(0, 0.1, (136, 136))).reshape(count, 68, 2))


def lasso_problem(seed):
    """Return atoms that cluster around a target, as adjacent shapes do, and a penalty."""
    random = np.random.default_rng(seed)
    rows = random.standard_normal(WIDTH) + 0.7 * random.standard_normal((141, WIDTH))
    rows = (rows / np.arange(1, WIDTH + 1)).astype(np.float32)
    return rows[1:], rows[0], 0.03


class Embedding:
    params = (800, 20_000)
    param_names = ("points",)

    def setup(self, count):
        self.points = swiss_roll(count)
        self.lssa = LSSA(n_components=2).fit(self.points)
        self.lssa.transform(self.points[:2000])

    def time_fit(self, count):
        LSSA(n_components=2).fit(self.points)

    def peakmem_fit(self, count):
        LSSA(n_components=2).fit(self.points)

    def time_transform(self, count):
        self.lssa.transform(self.points)


class Alignment:
    params = (3, 136)
    param_names = ("dimensions",)

    def setup(self, dimensions):
        self.points = np.random.default_rng(0).standard_normal((3000, dimensions))
        self.members = spectral.find_neighbourhoods(self.points, 8)
        self.costs = np.empty((3000, 9, 9))
        self.time_local_costs(dimensions)
        self.time_assembly(dimensions)

    def time_local_costs(self, dimensions):
        local_costs(3000, self.points, self.members, self.costs)

    def time_assembly(self, dimensions):
        spectral.assemble(self.members, self.costs)


class Lasso:
    def setup(self):
        self.problem = lasso_problem(0)
        self.time_to_convergence()

    def time_to_convergence(self):
        lasso(*self.problem, 1e-3)


@kernel
def lasso(atoms, target, penalty, tolerance):
    codes, scratch = np.empty(len(atoms), np.float32), np.empty(len(atoms), np.float32)
    active = np.empty(len(atoms), np.uint32)
    descend(atoms, target, penalty, tolerance, 1000, codes, scratch, active)
    return codes


@kernel
def scan_each(tiles, count, queries, found, scratch):
    for query in queries:
        scan(tiles, count, query, found, scratch)


class Nearest:
    params = (1, 20)
    param_names = ("neighbours",)

    def setup(self, wanted):
        points = np.random.default_rng(0).standard_normal((6000, 12), np.float32)
        scratch = np.empty(6000 + 2 * TILE, np.float32)
        self.arguments = tile(points), 6000, points[:200], np.empty(wanted, np.uint32), scratch
        self.time_scan(wanted)

    def time_scan(self, wanted):
        scan_each(*self.arguments)


class Priors:
    params = KINDS
    param_names = ("kind",)

    def setup(self, kind):
        shapes = random_shapes(2200)
        self.prior = ShapePrior.learn(shapes[200:], kind)
        self.noisy = shapes[:200] + np.random.default_rng(1).normal(0, 5, (200, 68, 2))
        self.prior.fit(self.noisy[:8])

    def time_batch(self, kind):
        self.prior.fit(self.noisy)


class OneShape:
    def setup(self):
        shapes = random_shapes(2001)
        self.prior, self.shape = ShapePrior.learn(shapes[1:]), shapes[0]
        self.time_fit()

    def time_fit(self):
        self.prior.fit(self.shape)
