"""Alignment of all scans of a subject, to the labels of a template or else to those of the majority."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from nilearn_glag._utils.assignment import solve_assignment
from nilearn_glag.alignment.pairwise import AlignmentFailure, ScanAlignment, align_pair, compute_stability_zscore
from nilearn_glag.alignment.posterior import build_posterior
from nilearn_glag.alignment.region_features import RegionFeatures, average_region_features

MAX_ANCHORS = 3  # Each anchor that is tried can cost a full search for each scan.
MAX_NOISE_ZSCORE = 4  # Of `compute_stability_zscore`, which has mean 0 and standard deviation 2 for noise.
SUPPORT_TOLERANCE = 0.15  # Scans within this fraction of the best support are tied, and keep their order.


@dataclass(frozen=True)
class AlignmentPriors:
    """Prior information on the scans. Arrays of regions are indexed like the scans' `RegionUnion`."""

    comparable: np.ndarray  # Whether each scan has the labels of the results, and so can be the anchor.
    use_order: bool  # Whether the labels of those scans are evidence.
    first_is_reference: bool  # Set when seeds or node costs refer to the first scan.
    log_priors: Sequence[np.ndarray | None]  # For each scan, of the first scan's region i being its region j.
    spatial_prior: np.ndarray | None = None  # As in `Posterior`.
    hemisphere_swaps: Sequence[np.ndarray] = ()  # Suggested by names or coordinates.
    excluded: Mapping[int, AlignmentFailure] = field(default_factory=dict)  # Scans that must not be aligned, and why.


class _ConsensusAligner:
    """Aligns the scans of one subject incrementally."""

    def __init__(self, features: Sequence[RegionFeatures], priors: AlignmentPriors, rng: np.random.Generator) -> None:
        self.scan_features, self.priors, self.rng = features, priors, rng

    def align_scan(
        self, k: int, others: dict[int, ScanAlignment], template: RegionFeatures | None, guess: np.ndarray | None = None
    ) -> ScanAlignment:
        """Align scan k to the consensus of the template, if any, and of the reliable ones among ``others``."""
        if failure := self.priors.excluded.get(k):
            return ScanAlignment.from_failure(failure, len(self.scan_features[k].present))
        members = [self.scan_features[j].reorder(each.permutation) for j, each in others.items() if each.reliable]
        reference = average_region_features(members if template is None else [template, *members])
        log_prior = self.priors.log_priors[k]
        if log_prior is not None:
            log_prior = log_prior[others[0].permutation]
        use_order = self.priors.use_order and bool(self.priors.comparable[k])
        posterior = build_posterior(reference, self.scan_features[k], use_order, log_prior, self.priors.spatial_prior)
        return align_pair(posterior, self.rng, self.priors.hemisphere_swaps, guess)

    def align_from_anchor(
        self, anchor: int, start: ScanAlignment, scans: list[int], template: RegionFeatures | None = None
    ) -> dict[int, ScanAlignment]:
        """Align each of ``scans`` to the consensus of the anchor and of the scans aligned before it.

        A scan that was relabeled or failed is retried if the consensus has grown since.
        """
        alignments, reference_counts = {anchor: start}, {anchor: 0}
        remaining = [k for k in scans if k != anchor]
        for k in self.sort_by_support(remaining, [self.scan_features[anchor]]):
            reference_counts[k] = _count_reliable(alignments)
            alignments[k] = self.align_scan(k, alignments, template)
        # Without a template, the anchor defines the order, and the majority vote corrects it.
        for k in remaining if template is None or self.priors.first_is_reference else [anchor, *remaining]:
            others = {j: alignment for j, alignment in alignments.items() if j != k}
            if k == anchor:  # Scans that were relabeled to match the anchor would repeat its errors.
                others = {j: alignment for j, alignment in others.items() if _is_reliable_identity(alignment)}
            if not _is_reliable_identity(alignments[k]) and _count_reliable(others) > reference_counts[k]:
                retry = self.align_scan(k, others, template, alignments[k].permutation)
                alignments[k] = retry if retry.reliable or not alignments[k].reliable else alignments[k]
        return alignments

    def align_group(self, anchor: int, scans: list[int]) -> tuple[int, dict[int, ScanAlignment]]:
        """Align ``scans`` without a template, and return the anchor that was used too.

        If one scan is swapped relative to ``anchor`` and another may be, the anchor itself is probably the swapped one.
        """

        def align_from(k: int) -> dict[int, ScanAlignment]:
            present = self.scan_features[k].present
            return self.align_from_anchor(k, ScanAlignment(np.arange(len(present)), 1.0 * present), scans)

        alignments = align_from(anchor)
        swapped = [k for k, each in alignments.items() if each.reliable and each.hemisphere_swap is not None]
        is_suspected = any(each.failure is AlignmentFailure.POSSIBLE_HEMISPHERE_SWAP for each in alignments.values())
        if swapped and is_suspected and not self.priors.first_is_reference:
            alternative = align_from(swapped[0])
            if _count_reliable(alternative) >= _count_reliable(alignments):
                return swapped[0], alternative
        return anchor, alignments

    def sort_by_support(self, scans: list[int], references: Sequence[RegionFeatures]) -> list[int]:
        """Sort scans by how well their given order agrees with the references. Noise comes last."""
        support = dict.fromkeys(scans, 0.0)
        if self.priors.use_order and len(scans) > 1:
            total = np.sum([reference.edges for reference in references], axis=0)
            for k in scans:
                candidate = self.scan_features[k]
                is_reference = any(candidate is reference for reference in references)
                support[k] = float(np.vdot(candidate.edges, total - candidate.edges if is_reference else total))
        maximum = max(support.values(), default=0)
        sufficient = maximum - SUPPORT_TOLERANCE * abs(maximum)
        return sorted(
            scans,
            key=lambda k: (
                compute_stability_zscore(self.scan_features[k]) < MAX_NOISE_ZSCORE,
                -min(support[k], sufficient),
            ),
        )

    def rank_anchors(self, references: Sequence[RegionFeatures]) -> list[int]:
        """Return the candidate anchors, best first."""
        if self.priors.first_is_reference:
            return [0]
        scans = [k for k in np.flatnonzero(self.priors.comparable).tolist() if k not in self.priors.excluded]
        return self.sort_by_support(scans, references)


def align_scans(
    features: Sequence[RegionFeatures], priors: AlignmentPriors, rng: np.random.Generator
) -> list[ScanAlignment]:
    """Find the largest group of scans that align with each other, and put it in the order of its majority."""
    aligner, scans = _ConsensusAligner(features, priors, rng), list(range(len(features)))
    anchors = aligner.rank_anchors(features)
    best: dict[int, ScanAlignment] = {}
    unaligned = scans
    for _ in range(MAX_ANCHORS):
        candidates = [k for k in anchors if k in unaligned]
        if not candidates or len(unaligned) <= _count_reliable(best):
            break
        candidate, alignments = aligner.align_group(candidates[0], unaligned)
        unaligned = [k for k in unaligned if not alignments[k].reliable]
        if _count_reliable(alignments) > _count_reliable(best):
            best, anchor = alignments, candidate
    for k in scans:
        if k not in best:  # It belongs to a smaller group.
            best[k] = aligner.align_scan(k, best, None)
    return _reorder_by_majority([best[k] for k in scans], anchor, priors)


def align_to_template(
    features: Sequence[RegionFeatures], template: RegionFeatures, priors: AlignmentPriors, rng: np.random.Generator
) -> list[ScanAlignment]:
    """Align the scans to a template. If no anchor can be aligned, every scan gets the first anchor's failure."""
    aligner, scans = _ConsensusAligner(features, priors, rng), list(range(len(features)))
    failures = []
    for anchor in aligner.rank_anchors([template])[:MAX_ANCHORS]:
        start = aligner.align_scan(anchor, {}, template)
        if start.reliable:
            break
        failures.append(start)
    else:
        return failures[:1] * len(scans)
    alignments = aligner.align_from_anchor(anchor, start, scans, template)
    # The other scans were aligned through the anchor, so its confidence bounds theirs.
    maximum = np.where(alignments[anchor].confidence > 0, alignments[anchor].confidence, 1)
    return [replace(alignments[k], confidence=np.minimum(alignments[k].confidence, maximum)) for k in scans]


def _reorder_by_majority(alignments: list[ScanAlignment], anchor: int, priors: AlignmentPriors) -> list[ScanAlignment]:
    """Give each region the label that most scans give it; in a tie, that of the earliest."""
    size = len(alignments[0].permutation)
    regions = np.arange(size)
    members = [k for k, alignment in enumerate(alignments) if alignment.reliable and priors.comparable[k]]
    # Scans that agree with no other on most labels would only add coincidences.
    voters = {
        voter
        for j, k in combinations(members, 2)
        if priors.use_order and np.mean(alignments[j].permutation == alignments[k].permutation) > 0.5
        for voter in (j, k)
    }
    votes = np.zeros((size, size))  # For label i, and the anchor's region j.
    for rank, k in enumerate(members[:1] if priors.first_is_reference or not voters else sorted(voters), 1):
        votes[alignments[k].permutation, regions] += 1 + 0.5**rank / size
    consensus = solve_assignment(votes)
    if np.array_equal(consensus, regions):
        return alignments

    # The anchor was outvoted. Its confidence is the mean confidence of the scans aligned to it.
    others = [alignments[k].confidence for k in members if k != anchor]
    alignments = list(alignments)
    alignments[anchor] = replace(alignments[anchor], confidence=np.mean(others, axis=0))
    return [
        replace(each, permutation=each.permutation[consensus], confidence=each.confidence[consensus])
        if each.confidence.any()
        else each
        for each in alignments
    ]


def _is_reliable_identity(alignment: ScanAlignment) -> bool:
    return alignment.reliable and np.array_equal(alignment.permutation, np.arange(len(alignment.permutation)))


def _count_reliable(alignments: dict[int, ScanAlignment]) -> int:
    return sum(alignment.reliable for alignment in alignments.values())
