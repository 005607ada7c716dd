"""The tangent space of covariance matrices (Varoquaux, Baronnet et al., 2010), of shape (regions, regions)."""

from collections.abc import Callable, Sequence

import numpy as np

from nilearn_glag._utils.linalg import compute_eigendecomposition

GRADIENT_TOLERANCE_PER_ENTRY = 1e-6  # One more step follows, which leaves about as much as nilearn's 1e-7.
MAX_STEPS = 50


def map_eigenvalues(function: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray) -> np.ndarray:
    """Apply a function to the eigenvalues of a symmetric matrix."""
    values, vectors = compute_eigendecomposition(matrix)
    return (vectors * function(values)) @ vectors.T


def compute_whitening(mean: np.ndarray) -> np.ndarray:
    """Return the inverse square root."""
    return map_eigenvalues(lambda values: values**-0.5, mean)


def project_to_tangent(covariance: np.ndarray, whitening: np.ndarray, dtype: type = float) -> np.ndarray:
    """Return a covariance's displacement from the mean that has this whitening.

    Only the logarithm is taken in ``dtype``. Before whitening, a global signal would swamp single precision.
    """
    return map_eigenvalues(np.log, (whitening @ covariance @ whitening.T).astype(dtype, copy=False))


def project_from_tangent(displacement: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Undo `project_to_tangent`."""
    root = map_eigenvalues(np.sqrt, mean)
    return root @ map_eigenvalues(np.exp, displacement) @ root


def compute_geometric_mean(covariances: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the matrix from which the displacements sum to zero.

    Each step costs an eigendecomposition of every covariance, so its length is fitted to the curvature that the last
    one met (Barzilai and Borwein's rule).
    """
    whitening = compute_whitening(np.mean(covariances, axis=0))
    step_size, previous_gradient = 1.0, None
    for _ in range(MAX_STEPS):
        total = sum(project_to_tangent(covariance, whitening) for covariance in covariances)
        gradient = np.asarray(total) / len(covariances)
        if previous_gradient is not None:
            # The curvature is never below one.
            step_size /= max(
                np.vdot(previous_gradient, previous_gradient - gradient)
                / np.vdot(previous_gradient, previous_gradient),
                step_size,
            )
        # Left multiplication parallel-transports the frame, so that successive gradients are comparable.
        whitening, previous_gradient = map_eigenvalues(np.exp, -step_size * gradient / 2) @ whitening, gradient
        if np.linalg.norm(gradient) < GRADIENT_TOLERANCE_PER_ENTRY * gradient.size:
            break
    return map_eigenvalues(np.reciprocal, whitening.T @ whitening)
