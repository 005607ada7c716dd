"""Edgewise tests between the sessions of one subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import Finding
from nilearn_glag.core.results import SessionComparison, group_comparable_scans
from nilearn_glag.core.scan import Scan
from nilearn_glag.exceptions import InputError
from nilearn_glag.stats.comparison.api import compute_scan_differences
from nilearn_glag.stats.comparison.tables import ComparisonConfig
from nilearn_glag.stats.comparison.two_scans import MIN_RELABELING_CONFIDENCE

FALSE_DISCOVERY_RATE = 0.05


def compare_sessions(
    scans: Sequence[Scan],
    original: Sequence[Scan],
    reliable: Sequence[bool],
    pairs: pd.DataFrame,
    is_screened: bool = False,
) -> list[SessionComparison]:
    """Test each later session against the first.

    ``scans`` are aligned, ``original`` are the same scans as labeled, and ``pairs`` is `Results.permutation`.
    """
    relabeled = pairs[pairs["moved"].astype(bool)]
    uncertain = relabeled[relabeled["confidence"] < MIN_RELABELING_CONFIDENCE]
    masked = [_mask_regions(scan, uncertain.loc[uncertain["scan"] == k, "region"]) for k, scan in enumerate(scans, 1)]
    sessions = group_comparable_scans([scan.session for scan in scans], reliable)
    names, comparisons = list(sessions), []
    for name in names[1:]:
        runs = sessions[names[0]], sessions[name]
        is_relabeled = (relabeled["scan"] - 1).isin(runs[0] + runs[1]).any()
        conditions, as_labeled = ([[each[k] for k in side] for side in runs] for each in (masked, original))
        config = ComparisonConfig((names[0], name), is_screened, level=FALSE_DISCOVERY_RATE, alignment="identity")
        comparisons.append(_compare_pair(conditions, as_labeled if is_relabeled else None, config))
    return comparisons


def _mask_regions(scan: Scan, region_ids: pd.Series) -> Scan:
    return scan.reordered(np.where(pd.Index(scan.labels).isin(region_ids), -1, np.arange(scan.n_regions)), scan.ids)


def _compare_pair(
    conditions: list[list[Scan]], original: list[list[Scan]] | None, config: ComparisonConfig
) -> SessionComparison:
    names = config.names
    try:
        differences = compute_scan_differences(conditions[0], conditions[1], config, original=original)
    except InputError as error:
        text = f"{names[1]} could not be compared with {names[0]}. {error}"
        failure = Finding(text, code="comparison.not_tested", severity="unchecked", values={"error": error.code})
        return SessionComparison(names, [failure], "", FALSE_DISCOVERY_RATE, None)
    edges, as_labeled = (
        None if each is None else each.significant.reset_index(drop=True)
        for each in (differences, differences.as_labeled)
    )
    return SessionComparison(names, differences.findings, differences.methods, FALSE_DISCOVERY_RATE, edges, as_labeled)
