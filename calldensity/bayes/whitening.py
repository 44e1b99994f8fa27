"""Coordinates in which the posterior is nearly a standard normal, so that NUTS needs few steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from calldensity.arrays import Floats, Ints

_STEP = 1e-5
_LEAST_CURVATURE = 0.2


class Whitening(NamedTuple):
    """point = centre + M w, where M is a sparse matrix, and w is z with its `shared` part times `root`."""

    centre: Floats
    shared: Ints
    root: Floats
    row_starts: NDArray[np.uint32]  # unsigned, which spares Numba its check for negative indices
    columns: NDArray[np.uint32]
    entries: Floats

    @classmethod
    def of(
        cls, centre: Floats, shared: Ints, root: Floats, matrix: "sparse.csr_array[np.float64]"
    ) -> "Whitening":
        starts, columns = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        return cls(centre, shared, np.ascontiguousarray(root), starts, columns, matrix.data)

    def points(self, whitened: Floats) -> Floats:
        """(draws, parameters), from the same shape in whitened coordinates."""
        turned = whitened.copy()
        turned[:, self.shared] = whitened[:, self.shared] @ self.root.T
        matrix = sparse.csr_array(
            (self.entries, self.columns, self.row_starts), shape=(len(self.centre),) * 2
        )
        return np.asarray(self.centre + (matrix @ turned.T).T)


def unchanged(centre: Floats) -> Whitening:
    identity = sparse.csr_array(sparse.eye_array(len(centre)))
    return Whitening.of(centre, np.empty(0, dtype=np.int64), np.empty((0, 0)), identity)


def from_curvature(gradient: Callable[[Floats], Floats], points: Floats, blocks: Ints) -> Whitening:
    """Whiten by the Hessian of the log density, averaged over some posterior draws.

    `blocks` is (blocks, size): the places of parameters that depend on no other block once the rest are
    fixed, as each level of one random term does. That keeps the cost linear in the number of blocks.
    """
    size = points.shape[1]
    shared = np.setdiff1d(np.arange(size), blocks)
    before = [gradient(point) for point in points]

    def curvature(places: Ints) -> Floats:
        step = np.bincount(places, minlength=size) * _STEP
        changes = [start - gradient(point + step) for point, start in zip(points, before, strict=True)]
        return np.asarray(np.mean(changes, axis=0) / _STEP)

    local_root = _inverse_root(np.stack([curvature(places)[blocks] for places in blocks.T], axis=-1))
    own = _placed(local_root, blocks, size)
    columns = sparse.csr_array(
        sparse.vstack([sparse.csr_array(curvature(at[None])[None]) for at in shared]).T
    )
    following = own @ (own.T @ columns)
    root = _inverse_root((columns[shared] - columns.T @ following).toarray())
    select = sparse.csr_array(sparse.eye_array(size))[shared]
    matrix = sparse.csr_array(own + (select.T - following) @ select)
    return Whitening.of(points.mean(axis=0), shared, root, matrix)


def _inverse_root(curvature: Floats) -> Floats:
    """Symmetric, so that a whitened coordinate stays near its parameter and NUTS can rescale it."""
    values, vectors = np.linalg.eigh((curvature + curvature.mT) / 2)
    return np.asarray(vectors / np.sqrt(np.abs(values).clip(min=_LEAST_CURVATURE))[..., None, :] @ vectors.mT)


def _placed(matrices: Floats, blocks: Ints, size: int) -> "sparse.csr_array[np.float64]":
    rows, columns = np.broadcast_arrays(blocks[:, :, None], blocks[:, None, :])
    return sparse.csr_array((matrices.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))
