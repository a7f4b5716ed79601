"""Learn the coupled dictionaries of sparse reconstruction, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlm.cascade.ridge import (
    SCHEDULE,
    Examples,
    apply,
    count_samples,
    emphasise,
    gather,
    ridge,
)
from fastlm.cascade.sparse import (
    ATOM_BLOCK,
    MAX_ATOMS,
    MAX_NONZERO,
    MAX_SETS,
    MAX_STAGES,
    MAX_STARTS,
    Member,
    SparseCascade,
    SparseStage,
    atoms_of,
)
from fastlm.core.checks import check_count
from fastlm.learning.run import Run
from fastlm.learning.samples import Sampler
from fastlm.network.layers import Layer
from fastlm.sparse import ksvd, omp


class Parameters(NamedTuple):
    """The sparsities and the sizes of a stage's two dictionaries."""

    shape_nonzero: int
    appearance_nonzero: int
    shape_atoms: int
    appearance_atoms: int


SETS = (Parameters(24, 24, 128, 128), Parameters(16, 20, 256, 192), Parameters(32, 32, 128, 128))
# The settings of the paper's Table 2.
PUBLISHED: dict[str, Any] = {
    "sets": ((6, 10, 512, 256), (10, 10, 512, 256), (8, 8, 512, 256)),
    "n_stages": 4,
    "n_starts": 10,
    "projection": 0,
}
_N_FEATURES = 68 * 32
_LENGTH = 6.0  # the RMS length of the signals, which suits 16-bit activations
_ITERATIONS = 8  # of K-SVD
_SIGNALS_PER_ATOM = 32  # K-SVD learns from at most this many
_CODE_PENALTY = 2e-4  # relative to an average atom's energy


def train_sparse(
    sampler: Sampler,
    run: Run,
    sets: Sequence[Sequence[int]] = SETS,
    n_stages: int = 5,
    n_starts: int = 1,
    projection: int = 64,
    n_samples: int | None = None,
) -> SparseCascade:
    """Train one cascade for each parameter set. The model averages their results.

    Parameters
    ----------
    sets : sequence of `Parameters`, or of four numbers in their order
    n_stages : int
    n_starts : int
        Starting shapes for each picture, in training and at run time: the mean shape, then random
        training shapes.
    projection : int
        Code this many supervised projections of the features. 0 codes the features, as published.
    n_samples : int, optional
        For each stage of each cascade, counting every start.
    """
    chosen, mean = check_sets(sets), sampler.mean
    check_count("n_stages", n_stages, MAX_STAGES)
    check_count("n_starts", n_starts, MAX_STARTS)
    check_count("projection", projection, MAX_ATOMS, 0)
    n_samples = count_samples(sampler, n_samples)
    # As published, every stage reads every landmark. Plain codes gain little from coarse stages.
    schedule = (
        SCHEDULE if projection else [(radius, 68) for radius in np.linspace(20, 50, n_stages)]
    )

    def extend(number: int, member: Member | None) -> Member:
        stages, advance = (member.stages, member.advance) if member else ((), None)
        options: dict[str, Any] = {"schedule": schedule, "n_starts": n_starts, "stream": number}
        examples = gather(sampler, run, len(stages), advance, n_samples, _N_FEATURES, **options)
        seed = int(run.random(number, len(stages), 0, 4).integers(1 << 31))
        stage = _learn_stage(examples, chosen[number], projection, len(sampler.crops.shapes), seed)
        others = run.random(number, 0, 0, 5).choice(sampler.shapes, n_starts - 1)
        return Member(mean, (*stages, stage), np.vstack([mean, others]).astype(np.complex64))

    fitter = SparseCascade.from_arrays(run.resumed, mean) if run.resumed else None
    done = len(fitter.members[0].stages) if fitter else 0
    with run.progress(total=n_stages, initial=done, desc="Training", unit="stage") as bar:
        while fitter is None or len(fitter.members[0].stages) < n_stages:
            members = fitter.members if fitter else [None] * len(chosen)
            fitter = SparseCascade(mean, [extend(*each) for each in enumerate(members)])
            run.finish_step(bar, fitter.arrays(), fitter)
    return fitter


def check_sets(sets: Any) -> list[Parameters]:
    """Return valid parameter sets, or raise a ValueError."""
    try:
        chosen = [Parameters(*numbers) for numbers in sets]
    except TypeError:
        raise ValueError(f"sets must be a list of [{', '.join(Parameters._fields)}]") from None
    check_count("the number of sets", len(chosen), MAX_SETS)
    for parameters in chosen:
        for name, value in parameters._asdict().items():
            check_count(name, value, MAX_ATOMS if name.endswith("atoms") else MAX_NONZERO)
    return chosen


def _learn_stage(
    examples: Examples, parameters: Parameters, projection: int, n_objects: int, seed: int
) -> SparseStage:
    signals, increments, emphasis = examples.features, examples.increments, emphasise(examples)
    local, joint = examples.local, []
    if projection or not examples.labelled.all():
        weights, biases = ridge(examples, n_objects)
        predicted = signals @ weights + biases
        increments = np.where(examples.labelled, increments, predicted)
    if projection:
        # Reduced-rank regression: the main directions of what the features can predict.
        centre = predicted.mean(0)
        axes = np.linalg.eigh(np.cov(predicted.T))[1][:, ::-1][:, :projection].astype(np.float32)
        axes *= _gain(predicted - centre)
        joint.append(Layer.quantise((weights @ axes)[None], ((biases - centre) @ axes)[None]))
        signals = apply(joint[0], signals[None])[0]
    else:
        signals[:, examples.n_appearance :] = 0
        gain = _gain(signals)
        local = replace(local, scales=local.scales * gain, biases=local.biases * gain)
        signals *= gain

    def learn(rows: np.ndarray, n_atoms: int, n_nonzero: int) -> np.ndarray:
        sample = rows[: _SIGNALS_PER_ATOM * n_atoms]
        return ksvd(sample, n_atoms, n_nonzero, n_iter=_ITERATIONS, seed=seed).dictionary

    n_nonzero, base = parameters.appearance_nonzero, increments.mean(0)
    joint.append(_atom_layer(learn(signals, parameters.appearance_atoms, n_nonzero)))
    codes = omp(signals, atoms_of(joint[-1]), n_nonzero)
    shape_atoms = learn(increments - base, parameters.shape_atoms, parameters.shape_nonzero)
    shape_codes = omp(increments - base, shape_atoms, parameters.shape_nonzero)
    weighted = codes.multiply(emphasis).T.tocsr()
    gram = (weighted @ codes).toarray().astype(np.float64)
    gram += (_CODE_PENALTY * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
    coupling = np.linalg.solve(gram, (weighted @ shape_codes).toarray())
    moves = np.vstack([base, coupling @ shape_atoms]).clip(-1e4, 1e4).astype(np.float16)
    return SparseStage(examples.radius, examples.landmarks, local, tuple(joint), n_nonzero, moves)


def _gain(signals: np.ndarray) -> np.float32:
    length = np.sqrt(np.einsum("ij,ij->i", signals, signals).mean())
    return np.float32(_LENGTH / max(length, 0.01))


def _atom_layer(atoms: np.ndarray) -> Layer:
    """Round the atoms to 8 bits, and make them unit length again."""
    atoms = np.pad(atoms, ((0, -len(atoms) % ATOM_BLOCK), (0, 0)))
    layer = Layer.quantise(atoms.T[None], np.zeros((1, len(atoms))))
    lengths = np.linalg.norm(layer.weights.astype(np.float32), axis=1)
    return replace(layer, scales=1 / lengths.clip(1))
