"""Slow, obvious references for sparse coding."""

import numpy as np


def unit_rows(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def omp(signals, dictionary, n_nonzero, max_residual=0.0):
    codes = np.zeros((len(signals), len(dictionary)))
    units = unit_rows(dictionary)
    for signal, code in zip(signals, codes, strict=True):
        support, residual = [], signal
        while len(support) < n_nonzero and np.linalg.norm(residual) > max_residual:
            scores = np.abs((units * residual).sum(axis=1))
            if scores.max() <= 1e-11 * np.linalg.norm(signal):
                break
            support.append(scores.argmax())
            code[support] = np.linalg.lstsq(dictionary[support].T, signal, rcond=None)[0]
            residual = signal - code @ dictionary
    return codes


def update_atoms(signals, dictionary, codes):
    """One sweep of approximate K-SVD; return the new dictionary and codes."""
    dictionary, codes = dictionary.copy(), codes.copy()
    for atom in np.flatnonzero(codes.any(axis=0)):
        users = codes[:, atom] != 0
        dictionary[atom] = 0
        missing = signals[users] - codes[users] @ dictionary
        dictionary[atom] = unit_rows(codes[users, atom][None] @ missing)
        codes[users, atom] = missing @ dictionary[atom]
    return dictionary, codes


def planted(seed, snr_db):
    """Return 1,500 noisy 3-sparse signals, and their 50 atoms of dimension 20."""
    random = np.random.default_rng(seed)
    dictionary = unit_rows(random.standard_normal((50, 20)))
    supports = random.random((1500, 50)).argsort(axis=1)[:, :3]
    signals = np.einsum("nk,nkd->nd", random.standard_normal((1500, 3)), dictionary[supports])
    noise = random.standard_normal(signals.shape) * signals.std() * 10 ** (-snr_db / 20)
    return signals + noise, dictionary


def recovered(true, learned):
    """The share of true atoms with a learned one at an absolute cosine above 0.99."""
    return np.mean(np.abs(true @ learned.T).max(axis=1) > 0.99)
