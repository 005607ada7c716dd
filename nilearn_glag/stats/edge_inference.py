"""Estimates, confidence intervals and tests for the partial correlations of one subject.

Each edge is tested twice by nodewise regression, given the selected neighbors of either region, and the larger
p-value counts. The test is therefore valid if one of the two neighborhoods is complete.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag._utils.time_series import NORMAL_MAD, compute_correlation
from nilearn_glag.core.scan import Scan
from nilearn_glag.stats.nodewise import fit_nodewise, select_neighbors
from nilearn_glag.stats.prewhitening import estimate_sample_sizes, prewhiten_scan

FDR_LEVEL = 0.05
CRITICAL_Z = float(special.ndtri(0.975))  # Of 95% confidence intervals.
NEGLIGIBLE_CORRELATION = 0.1  # An edge is shown to be weak if its interval lies within plus or minus this value.
RIDGE = 1e-6  # Keeps the regressions defined for collinear regions.
MIN_DOF = 8  # With fewer residual degrees of freedom, an edge is not tested.
MIN_NULL_REGIONS = 30  # With fewer regions, most pairs may be edges, and their median is no estimate of the null.
# The empirical null may remove this fraction of a scan's effective volumes, and this many more, which is a large
# confound model. A wider distribution of z is attributed to a dense network.
MAX_LOST_FRACTION, MAX_UNRECORDED_CONFOUNDS = 0.5, 40
PRIOR_EDGES_PER_REGION = 6  # The hypotheses up to this rank, times the regions, get about half of the weight.
TIE_DECIMALS = 12  # Correlations that differ by rounding error get the same weight.
TEST_QUANTITY_COUNT = 5  # The matrices that `_test_ordered_pairs` stacks.
UNIFORM_WEIGHT = 0.1  # The least weight of a hypothesis, where the mean is 1.


@dataclass(frozen=True)
class EdgeTests:
    """Inference for each edge. Arrays have shape (edges,), with NaN for an edge that could not be tested.

    Attributes
    ----------
    estimates : ndarray
        Partial correlations of the prewhitened signals, without shrinkage.
    lower_limits, upper_limits : ndarray
        The 95% confidence interval, not adjusted for multiple comparisons. It excludes 0 if p < 0.05.
    p_values : ndarray
        Two-sided.
    q_values : ndarray
        Weighted Benjamini-Hochberg adjusted p-values. They are never below ``p_values``.
    sample_sizes : ndarray
        The effective number of independent volumes.
    """

    estimates: np.ndarray
    lower_limits: np.ndarray
    upper_limits: np.ndarray
    p_values: np.ndarray
    q_values: np.ndarray
    sample_sizes: np.ndarray

    @property
    def is_significant(self) -> np.ndarray:
        """Whether q < `FDR_LEVEL`."""
        return self.q_values < FDR_LEVEL

    @property
    def is_inconclusive(self) -> np.ndarray:
        """Whether the data are too few to show either that the edge exists or that it is negligible."""
        is_negligible = np.maximum(-self.lower_limits, self.upper_limits) < NEGLIGIBLE_CORRELATION
        return np.asarray(~self.is_significant & ~is_negligible)


def compute_edge_tests(scans: Sequence[Scan]) -> EdgeTests:
    """Test the edges that one subject's scans share. The scans have the same regions in the same order."""
    region_count = scans[0].n_regions
    is_present = np.array([scan.present for scan in scans])
    timelines = [scan.on_timeline for scan in scans]
    for timeline, present in zip(timelines, is_present, strict=True):
        if present.sum() > 1:
            timeline[:, present] = prewhiten_scan(timeline[:, present])

    tests = np.full((TEST_QUANTITY_COUNT, region_count, region_count), np.nan)
    neighbors = np.zeros((region_count, region_count), bool)
    for subset in _list_scan_subsets(is_present, np.array([scan.kept.sum() for scan in scans])):
        is_common = is_present[subset].all(axis=0)
        block = np.ix_(is_common, is_common)
        new_tests = np.full_like(tests, np.nan)
        new_tests[:, *block], new_neighbors = _test_ordered_pairs(
            [timelines[index][:, is_common] for index in subset], [scans[index].n_confounds for index in subset]
        )
        # Omitting a region would create edges among its neighbors, so these keep the test that controls for it.
        lacks_neighbor = neighbors[:, ~is_common].any(axis=1)
        is_retained = np.outer(lacks_neighbor, lacks_neighbor) & ~np.isnan(tests[0])
        tests = np.where(is_retained | np.isnan(new_tests[0]), tests, new_tests)
        neighbors[block] |= new_neighbors
    return _combine_directions(
        np.array([[vectorize_edges(matrix), vectorize_edges(matrix.T)] for matrix in tests]), region_count
    )


def _list_scan_subsets(is_present: np.ndarray, volume_counts: np.ndarray) -> list[np.ndarray]:
    """Return each distinct set of scans that has some pair of regions, as indices, in order of total volumes."""
    patterns, region_counts = np.unique(is_present.T, axis=0, return_counts=True)
    first, second = np.triu_indices(len(patterns))
    has_pair = (first != second) | (region_counts[first] > 1)
    subsets = np.unique((patterns[first] & patterns[second])[has_pair], axis=0)
    return [np.flatnonzero(subset) for subset in subsets[np.argsort(subsets @ volume_counts)] if subset.any()]


def _test_ordered_pairs(timelines: list[np.ndarray], confound_counts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return what `_combine_directions` unpacks, shape (quantities, regions, regions), and the neighbors."""
    region_count = timelines[0].shape[1]
    scan_sizes = np.array([np.median(estimate_sample_sizes(timeline)) for timeline in timelines])
    scan_sizes = np.maximum(scan_sizes - confound_counts, 1)
    weights = scan_sizes / scan_sizes.sum()
    correlations = RIDGE * np.eye(region_count)
    for weight, timeline in zip(weights, timelines, strict=True):
        correlations += (1 - RIDGE) * weight * compute_correlation(timeline)
    neighbors = select_neighbors(correlations, scan_sizes.sum())
    fit = fit_nodewise(correlations, neighbors)

    variances = np.zeros_like(correlations)
    for weight, timeline, confound_count in zip(weights, timelines, confound_counts, strict=True):
        sizes = estimate_sample_sizes(timeline @ fit.residual_weights)
        variances += weight**2 / np.maximum(sizes - confound_count - 1, 1)
    dof = 1 / variances - fit.control_counts - 2
    is_testable = (np.minimum(dof, dof.T) >= MIN_DOF) & ~np.eye(region_count, dtype=bool)
    errors = 1 / np.sqrt(np.where(is_testable, dof, np.nan))
    # Wallace's (1959) normal approximation to Student's t. Fisher's z is too liberal in the tails at few dof.
    effects = np.copysign(np.sqrt(-np.log1p(-(fit.partial_correlations**2))), fit.partial_correlations)

    null_scale = 1.0
    if region_count >= MIN_NULL_REGIONS and is_testable.any():
        # The empirical null (Efron, 2004) allows for lost degrees of freedom, as from unrecorded confounds.
        min_size = np.maximum((1 - MAX_LOST_FRACTION) * scan_sizes - MAX_UNRECORDED_CONFOUNDS, 1).sum()
        median_scale = np.nanmedian(np.abs(effects) / errors) / NORMAL_MAD
        null_scale = np.clip(median_scale, 1, np.sqrt(scan_sizes.sum() / min_size))
    tests = effects, errors * null_scale, fit.scales, fit.indirect_correlations, 1 / variances / null_scale**2
    return np.where(is_testable, tests, np.nan), neighbors


def _combine_directions(tests: np.ndarray, region_count: int) -> EdgeTests:
    """Combine the two regressions of each edge; ``tests`` has shape (quantities, 2, edges)."""
    effects, errors, scales, indirect_correlations, sample_sizes = tests
    z_scores = effects / errors
    tail_probabilities = special.ndtr([-z_scores, z_scores])  # (signs, directions, edges)
    p_values = np.minimum(2 * tail_probabilities.max(axis=1).min(axis=0), 1)

    q_values, is_tested = np.full_like(p_values, np.nan), ~np.isnan(p_values)
    if is_tested.any():
        weights = _compute_prior_weights(indirect_correlations[:, is_tested], region_count)
        weighted = 2 * (tail_probabilities[..., is_tested] / weights).max(axis=1).min(axis=0)
        q_values[is_tested] = stats.false_discovery_control(np.minimum(weighted, 1))

    # Both invert Wallace's transformation, to t divided by the root of its degrees of freedom.
    centers = scales * np.copysign(np.sqrt(np.expm1(effects**2)), effects)
    margins = scales * np.sqrt(np.expm1((CRITICAL_Z * errors) ** 2))
    return EdgeTests(
        estimates=centers.mean(axis=0).clip(-1, 1),
        lower_limits=(centers - margins).min(axis=0).clip(-1, 1),
        upper_limits=(centers + margins).max(axis=0).clip(-1, 1),
        p_values=p_values,
        q_values=np.maximum(q_values, p_values),
        sample_sizes=sample_sizes[0],
    )


def _compute_prior_weights(indirect_correlations: np.ndarray, region_count: int) -> np.ndarray:
    """Return the weights of the hypotheses that an edge is positive or negative, shape (signs, directions, edges).

    Edges are likelier between regions that share neighbors. Under the null hypothesis, the correlation that the
    controls explain is independent of the test, so weights from it preserve the FDR (Genovese et al., 2006).
    """
    # Midranks of the signed values, largest first. By symmetry one sort of the magnitudes gives both signs.
    values = indirect_correlations.round(TIE_DECIMALS)
    _, inverse, counts = np.unique(np.abs(values), return_inverse=True, return_counts=True)
    offsets = np.sign(values) * (counts.cumsum() - counts / 2)[inverse]
    ranks = (values.size + np.array([-offsets, offsets])) / len(values)
    weights = 1 / (ranks + PRIOR_EDGES_PER_REGION * region_count) ** 2
    return np.asarray(UNIFORM_WEIGHT + (1 - UNIFORM_WEIGHT) * weights / weights.mean())
