"""Which edges of one subject's connectome the data support."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nilearn_glag.connectome.aligner import RegionAligner, warn_unreliable_scans
from nilearn_glag.connectome.subject_fit import report_duplicate_scans
from nilearn_glag.connectome.template import CohortTemplate
from nilearn_glag.core.edge_support import EdgeSupport
from nilearn_glag.core.typing import RandomState, SubjectLike
from nilearn_glag.core.validation import validate_scans
from nilearn_glag.qc.scan import find_duplicate_scans, screen_scan
from nilearn_glag.stats.edge_support import build_edge_support


def infer_edges(
    scans: SubjectLike,
    *,
    alignment: str = "auto",
    coords: ArrayLike | None = None,
    template: CohortTemplate | None = None,
    random_state: RandomState = 0,
) -> EdgeSupport:
    """Give each edge of one subject an unshrunk partial correlation, a confidence interval and a q-value.

    The scans are screened and aligned as in `PermutedGraphicalLasso`, and one that cannot be aligned is excluded. The
    tests allow for autocorrelation, filtering and censoring.

    Parameters
    ----------
    scans : scan or list of scans
        Each is an array, a DataFrame or a `Scan` of shape (volumes, regions). After confound regression, pass a `Scan`
        with ``n_confounds``, or the tests assume too many degrees of freedom.
    alignment : {"auto", "blind", "identity", "glag"}
        The alignment method, as in `RegionAligner`.
    coords : array-like of shape (regions, 3) or DataFrame, optional
        Region coordinates in mm, as in `RegionAligner`.
    template : CohortTemplate, optional
        A template of other subjects, against which the labels are checked. The tests do not use it.
    random_state : int, RandomState, Generator or None
        Seeds the alignment.

    Returns
    -------
    EdgeSupport
        The table ``edges``, the matrix ``q_values``, the findings and the methods.

    Examples
    --------
    >>> from nilearn_glag import infer_edges
    >>> from nilearn_glag.datasets.simulation import simulate_scans
    >>> list(infer_edges(simulate_scans()).edges.query("significant"))
    ['region_1', 'region_2', 'estimate', 'low', 'high', 'p_value', 'q_value', 'significant']
    """
    screened = [screen_scan(scan, f"Scan {number}") for number, scan in enumerate(validate_scans(scans), 1)]
    labeled = [item.scan for item in screened]
    result = RegionAligner(alignment, coords=coords, template=template, random_state=random_state).pair(labeled)
    aligned = result.align_scans(labeled)
    support = build_edge_support([aligned[k] for k in np.flatnonzero(result.pooled)], result.region_ids)
    findings = [finding for item in screened for finding in item.findings]
    findings += report_duplicate_scans(find_duplicate_scans(aligned))
    warn_unreliable_scans(result)
    for finding in findings:
        warnings.warn(finding.text, stacklevel=2)
    methods = dict.fromkeys([*(item.methods for item in screened), result.methods, support.methods])
    return replace(
        support, findings=[*support.findings, *result.findings, *findings], methods=" ".join(filter(None, methods))
    )
