"""The table, the finding and the methods of one subject's edge tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nilearn_glag.core.edge_support import EdgeSupport
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.scan import Scan
from nilearn_glag.qc.scan import find_duplicate_scans
from nilearn_glag.stats.edge_inference import FDR_LEVEL, NEGLIGIBLE_CORRELATION, EdgeTests, compute_edge_tests

# With fewer significant edges per region than this, most regions have none, which no brain's connectome allows.
MIN_EDGES_PER_REGION = 0.25
SUPPORT_METHODS = (
    "Each partial correlation was tested by nodewise regression of the prewhitened signals, given the neighbors of "
    "either region from forward selection, and the larger p-value was used. The degrees of freedom allowed for "
    "temporal autocorrelation, censored volumes and confound regressors. The false discovery rate was controlled at "
    f"{FDR_LEVEL} (Benjamini and Hochberg, 1995), with hypotheses weighted by the correlation that the neighbors "
    "explained."
)


def build_edge_support(scans: Sequence[Scan], region_ids: Sequence[str]) -> EdgeSupport:
    """Test the edges of screened and aligned scans. Of two scans that share data, only the longer counts."""
    repeated = {min(k, j, key=lambda index: scans[index].kept.sum()) for j, k in find_duplicate_scans(scans)}
    tests = compute_edge_tests([scan for index, scan in enumerate(scans) if index not in repeated])
    first, second = np.array(region_ids, object)[np.array(np.triu_indices(len(region_ids), 1))]
    edges = pd.DataFrame(
        {
            "region_1": first,
            "region_2": second,
            "estimate": tests.estimates,
            "low": tests.lower_limits,
            "high": tests.upper_limits,
            "p_value": tests.p_values,
            "q_value": tests.q_values,
            "significant": tests.is_significant,
        }
    )
    region_count = int(np.any([scan.present for scan in scans], axis=0).sum())
    return EdgeSupport(edges, list(region_ids), [_summarize_tests(tests, region_count)], SUPPORT_METHODS)


def _summarize_tests(tests: EdgeTests, region_count: int) -> Finding:
    is_tested = ~np.isnan(tests.q_values)
    tested_count, significant_count = int(is_tested.sum()), int(tests.is_significant.sum())
    inconclusive_count = int(tests.is_inconclusive[is_tested].sum())
    values = {"significant": significant_count, "tested": tested_count, "inconclusive": inconclusive_count}
    if not tested_count:
        text = "The data are too few to test any edge: the scans have too few independent volumes."
        return Finding(text, code="edges.too_few_data", severity="unchecked", values=values)
    margin = np.median((tests.upper_limits - tests.lower_limits)[is_tested]) / 2
    text = (
        f"{significant_count:,} of {tested_count:,} tested edges are significant (q < {FDR_LEVEL}). A typical 95% "
        f"confidence interval is ±{margin:.2f}"
    )
    if significant_count < MIN_EDGES_PER_REGION * region_count and inconclusive_count > tested_count / 2:
        text += ", so the data are too few to tell which edges exist. Longer or further scans would narrow it."
        return Finding(text, code="edges.too_few_data", severity="unchecked", values=values)
    text += f"; for {inconclusive_count:,} other edges it includes both 0 and a magnitude of {NEGLIGIBLE_CORRELATION}."
    return Finding(text, code="edges.significant", values=values)
