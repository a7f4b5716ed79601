"""Neighbourhood graphs, and the bottom of their alignment matrices' spectrum."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from scipy.spatial import cKDTree

from fastlm.kernels.runtime.jit import get_threads
from fastlm.kernels.shape.assembly import sum_blocks

Operator = Callable[[np.ndarray], np.ndarray]
_TREE_DIMENSIONS = 12  # above this, a matrix product beats a k-d tree
_FILTER_DEGREE = 20


def nearest(points: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the (m, count) indices of the (n, d) points nearest to (m, d) queries, in order."""
    if points.shape[1] <= _TREE_DIMENSIONS:
        workers = get_threads() if len(queries) > 2000 else 1
        return cKDTree(points).query(queries, range(1, count + 1), workers=workers)[1]
    halves = np.einsum("ij,ij->i", points, points) / 2
    found = np.empty((len(queries), count), np.intp)
    step = max(16, 2**20 // len(points))
    for start in range(0, len(queries), step):
        scores = halves - queries[start : start + step] @ points.T
        best = np.argpartition(scores, count - 1)[:, :count]
        order = np.take_along_axis(scores, best, 1).argsort(1)
        found[start : start + step] = np.take_along_axis(best, order, 1)
    return found


def find_neighbourhoods(points: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return (n, 1 + n_neighbors) indices: each point, followed by its nearest others."""
    found = nearest(points, points, n_neighbors + 1)
    own = np.arange(len(points))[:, None]
    # Rounding can rank a near twin ahead of the point itself.
    others = np.argsort(found == own, axis=1, kind="stable")[:, :n_neighbors]
    return np.hstack([own, np.take_along_axis(found, others, 1)])


def assemble(neighbourhoods: np.ndarray, blocks: np.ndarray) -> sparse.csr_array:
    """Add up (n, size, size) blocks at the rows and columns of their (n, size) neighbourhoods."""
    count, size = neighbourhoods.shape
    # Transposing is a counting sort, which lists the places where each point occurs.
    places = np.arange(count * size + 1)
    entries = (np.ones(count * size, bool), neighbourhoods.ravel(), places)
    occurrences = sparse.csr_array(entries, (count * size, count)).tocsc()
    firsts, places = occurrences.indptr.astype(np.intp), occurrences.indices.astype(np.intp)
    columns, values = np.zeros(blocks.size, np.intp), np.zeros(blocks.size)
    sum_blocks(count, neighbourhoods, blocks, firsts, places, columns, values)
    matrix = sparse.csr_array((values, columns, firsts * size), (count, count))
    matrix.eliminate_zeros()
    return matrix


def connect(matrix: sparse.csr_array, points: np.ndarray) -> sparse.csr_array:
    """Tie the pieces of a disconnected graph together, each to the piece with the nearest centre.

    Every loose piece would add a null vector, and the embedding would only label the pieces.
    """
    while True:
        count, labels = csgraph.connected_components(matrix, directed=False)
        if count == 1:
            return matrix
        pieces = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        centres = np.array([points[piece].mean(0) for piece in pieces])
        ends = []
        for piece, other in find_neighbourhoods(centres, 1):
            here, there = pieces[piece], pieces[other]
            first = here[np.square(points[here] - centres[other]).sum(1).argmin()]
            ends += [first, there[np.square(points[there] - points[first]).sum(1).argmin()]]
        entries = (np.tile([1.0, -1.0], count), ends, 2 * np.arange(count + 1))
        differences = sparse.csr_array(entries, (count, len(points)))
        matrix = (matrix + differences.T @ differences).tocsr()


def lowest_eigenvectors(matrix: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (count,) lowest eigenvalues and (n, count) eigenvectors, without the constant one.

    The matrix must be positive semidefinite, with rows that add up to zero.
    """
    size = matrix.shape[0]
    if size <= max(200, 8 * count):
        raised = matrix.toarray() + 2 * abs(matrix).sum(1).max() / size
        vectors = linalg.eigh(raised, subset_by_index=(0, count - 1))[1]
    else:
        thin = _factors_cheaply(matrix, count)
        amplify = _inverse(matrix) if thin else _low_pass(matrix, count)

        def apply(vector: np.ndarray) -> np.ndarray:
            result = amplify(vector - vector.mean())
            return result - result.mean()

        operator = LinearOperator(matrix.shape, apply, dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(size)
        room = 2 * count + 8
        vectors = eigsh(operator, count, which="LA", v0=start, ncv=room, tol=1e-8)[1][:, ::-1]
    vectors = vectors * np.sign(vectors[abs(vectors).argmax(0), np.arange(count)])
    return np.einsum("ij,ij->j", vectors, matrix @ vectors), np.ascontiguousarray(vectors)


def _factors_cheaply(matrix: sparse.csr_array, count: int) -> bool:
    """Tell whether the graph is as thin as a curve or a sheet, whose factors stay sparse."""
    steps = csgraph.dijkstra(abs(matrix), indices=0, unweighted=True)
    # Each ring of a breadth-first search cuts the graph, and a cut becomes a dense block.
    # Every solve reads those blocks, so many eigenvectors call for a thinner graph.
    widest = np.unique(steps, return_counts=True)[1].max()
    return bool(widest**2 * (count + 30) < 12_000 * len(steps))


def _inverse(matrix: sparse.csr_array) -> Operator:
    shifted = matrix + 1e-10 * sparse.eye_array(matrix.shape[0], format="csr")
    options = {"SymmetricMode": True}
    return splu(shifted.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve


def _low_pass(matrix: sparse.csr_array, count: int) -> Operator:
    """Return a Chebyshev polynomial of the matrix that lifts its `count + 1` lowest eigenvalues."""
    # By interlacing, they lie below the top eigenvalue of any principal submatrix of that size.
    rows = matrix.diagonal().argsort()[: count + 1]
    low = 1.05 * linalg.eigvalsh(matrix[rows][:, rows].toarray())[-1]
    high = max(abs(matrix).sum(1).max(), 16 * low)
    identity = sparse.eye_array(matrix.shape[0], format="csr")
    doubled = (2 * matrix - (high + low) * identity) * (2 / (low - high))

    def apply(vector: np.ndarray) -> np.ndarray:
        previous, current = vector, doubled @ vector / 2
        for _ in range(_FILTER_DEGREE - 1):
            previous, current = current, doubled @ current - previous
        return current

    return apply
