"""The result of an alignment: which column of each scan is which region."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from nilearn_glag._utils.assignment import find_cycles
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.regions import RegionUnion, get_regions, join_regions
from nilearn_glag.core.scan import Scan


@dataclass(frozen=True)
class AlignmentResult:
    """The location of each region of the results in each scan. Those regions are the first entries of ``join``."""

    method: str  # "identity" means that the labels were not checked.
    join: RegionUnion  # The scans' columns, joined by their given labels.
    union_indices: np.ndarray  # (scans, union size): region i is at index [k, i] of scan k's joined columns.
    signs: np.ndarray  # (scans, regions)
    confidence: np.ndarray  # (scans, regions)
    reliable: np.ndarray  # (scans,)
    pooled: np.ndarray  # (scans,): whether the scan contributes to the shared connectome.
    findings: list[Finding]  # The first is the summary.
    methods: str  # Sentences for the methods paragraph.
    coords: np.ndarray | None = None  # (regions, 3)
    swapped_scans: tuple[int, ...] = ()  # The scans whose hemisphere swap was corrected.

    @property
    def n_regions(self) -> int:
        """The number of regions in the results."""
        return int(self.signs.shape[1])

    @property
    def region_ids(self) -> list[str]:
        """The IDs of the regions in the results."""
        return self.join.ids[: self.n_regions]

    @property
    def permutations(self) -> np.ndarray:
        """Each scan's own column for each region, or -1; shape (scans, regions)."""
        return np.take_along_axis(self.join.columns, self.union_indices[:, : self.n_regions], axis=1)

    @property
    def swap_distances(self) -> np.ndarray:
        """The minimum number of transpositions that turn each scan's given labels into the estimated ones."""
        return np.array([sum(len(cycle) - 1 for cycle in find_cycles(indices)) for indices in self.union_indices])

    def exclude_scans(self, indices: Collection[int]) -> Self:
        """Return the result with these scans marked as unreliable and not pooled."""
        is_included = ~np.isin(np.arange(len(self.pooled)), list(indices))
        return replace(self, reliable=self.reliable & is_included, pooled=self.pooled & is_included)

    def align_scans(self, scans: Sequence[Scan]) -> list[Scan]:
        """Return the scans in the order of the results, with corrected signs."""
        ordered = self._reorder_scans(scans, self.permutations)
        return [
            scan if (signs > 0).all() else replace(scan, values=scan.values * signs)
            for scan, signs in zip(ordered, self.signs, strict=True)
        ]

    def join_scans(self, scans: Sequence[Scan]) -> list[Scan]:
        """Return the scans joined on their IDs, without relabeling."""
        return self._reorder_scans(scans, self.join.columns[:, : self.n_regions])

    def to_frame(self, scans: Sequence[Scan]) -> pd.DataFrame:
        """Return the ``pairs_`` of `RegionAligner`. The first scan has no rows if it is the others' reference."""
        regions, aligned = np.arange(self.n_regions), self.align_scans(scans)
        tables = []
        for k, scan in enumerate(scans):
            matched, columns = self.union_indices[k, regions], self.permutations[k]
            labels = scan.ids or [self.join.ids[index] for index in range(scan.n_regions)]
            table = pd.DataFrame({"scan": k + 1, "region": self.region_ids})
            table["matched_region"] = pd.Series(labels).reindex(columns).where(aligned[k].present).to_numpy()
            comparable = aligned[k].present & self.join.comparable[k]
            table["moved"] = comparable & (matched != regions)
            table["confidence"] = self.confidence[k]
            if self.coords is not None:
                matched_coords = pd.DataFrame(self.coords).reindex(matched).to_numpy()
                table["distance_mm"] = np.where(
                    comparable, np.linalg.norm(matched_coords - self.coords, axis=1), np.nan
                )
            is_single_checked = len(scans) == 1 and self.method != "identity"
            is_reference = k == 0 and self.reliable[0] and not table["moved"].any() and not is_single_checked
            tables.append(table[:0] if is_reference else table)
        return pd.concat(tables, ignore_index=True)

    def _reorder_scans(self, scans: Sequence[Scan], columns: np.ndarray) -> list[Scan]:
        ids = tuple(self.region_ids) if scans[0].ids else None
        return [scan.reordered(order, ids) for scan, order in zip(scans, columns, strict=True)]


def build_identity_alignment(scans: Sequence[Scan], coords: np.ndarray | None = None) -> AlignmentResult:
    """Assume that the regions correspond as labeled. This is not checked, so the confidence is NaN."""
    join = join_regions([get_regions(scan) for scan in scans])
    join.check_joined()
    shape = len(scans), scans[0].n_regions
    indices = np.tile(np.arange(len(join.ids)), (len(scans), 1))
    accepted = np.ones(len(scans), bool)
    text = "Region labels were not checked: they were assumed to correspond across scans."
    finding = Finding(text, code="labels.not_checked", severity="unchecked")
    methods = "Regions were assumed to correspond across scans by their atlas labels."
    if len(scans) == 1:
        text = "Region labels were not checked, because that needs a second scan or a template."
        finding, methods = Finding(text, code="labels.single_scan", severity="unchecked"), ""
    signs, confidence = np.ones(shape, int), np.full(shape, np.nan)
    return AlignmentResult("identity", join, indices, signs, confidence, accepted, accepted, [finding], methods, coords)
