"""Comparing two scans, or sessions, of one subject."""

from collections.abc import Sequence

import numpy as np

from nilearn_glag import __version__
from nilearn_glag._utils.edge_vectors import expand_edge_vector, vectorize_submatrix_edges
from nilearn_glag._utils.time_series import scale_to_unit_variance
from nilearn_glag.alignment.aligner import AlignmentSettings, align_regions
from nilearn_glag.alignment.results import AlignmentResult
from nilearn_glag.core.findings import Finding, format_list
from nilearn_glag.core.preprocessed_scan import PreprocessedScan
from nilearn_glag.core.regions import Regions, get_regions
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.typing import RandomState, SubjectLike
from nilearn_glag.core.validation import as_scan_list, validate_scan
from nilearn_glag.exceptions import RegionMismatchError, UnusableScanError
from nilearn_glag.qc.scan import find_duplicate_scans, screen_scan
from nilearn_glag.stats.comparison.tables import ComparisonConfig, TestResult
from nilearn_glag.stats.edge_statistics import EdgeStatistics
from nilearn_glag.stats.residual_correlations import (
    RIDGE,
    build_residual_operator,
    compute_fisher_z,
    compute_residuals,
    count_volumes,
    estimate_edge_effective_volumes,
    sum_cross_products,
)
from nilearn_glag.stats.scan_difference import estimate_scan_difference

MIN_RELABELING_CONFIDENCE = 0.95  # A region that was relabeled with less confidence is not tested.
# Factors of the standard errors. One subject's scans reach 1.1 within a run, and 1.55 between days.
NOTABLE_INFLATION, MAX_INFLATION = 1.05, 1.75
MAX_STANDARD_ERROR = 0.27  # In Fisher's z: that of two scans of 30 independent volumes each.
MIN_SIGNAL_TO_NOISE = 2  # The variance of a scan's correlations, over that of sampling noise.
MIN_SCAN_SIMILARITY = 0.15  # The correlation between two scans' correlations. A shuffle leaves about 0.
MEASURE = (
    "Each region's signal was regressed on all other regions by a ridge regression common to all scans (penalty "
    f"{RIDGE:g} on the pooled correlation matrix). Partial correlation was approximated by the Fisher z-transformed "
    "correlation between two regions' residuals, after weighting volumes to a similar amplitude."
)
METHODS = (
    f"The scans were compared with nilearn_glag {__version__}. {MEASURE} The standard error of each edge was derived "
    "from the temporal autocorrelation of its regions over the retained volumes (Bartlett, 1946), and inflated by any "
    "overdispersion of the differences across edges (Efron, 2004)."
)
LABELS_CHECKED = "The correspondence of region labels across scans was first checked by a search over permutations."
CORRECTION_CITATIONS = {"fdr": "Benjamini and Hochberg, 1995", "fwe": "Holm, 1979"}


def run_scan_comparison(
    before: SubjectLike, after: SubjectLike, config: ComparisonConfig, random_state: RandomState
) -> tuple[TestResult, Regions]:
    """Check, align and test the two conditions. Their regions are returned too."""
    conditions = [as_scan_list(before), as_scan_list(after)]
    names = [
        name if len(condition) == 1 else f"{name}, run {number}"
        for name, condition in zip(config.names, conditions, strict=True)
        for number in range(1, len(condition) + 1)
    ]
    screened = [
        PreprocessedScan(validate_scan(scan, f"The scan “{name}”"))
        for scan, name in zip(conditions[0] + conditions[1], names, strict=True)
    ]
    if not config.is_screened:
        screened = [screen_scan(item, f"The scan “{name}”") for item, name in zip(screened, names, strict=True)]
    scans = [item.scan for item in screened]
    alignment = align_regions(scans, AlignmentSettings(config.alignment, random_state=random_state))
    scans, label_findings = _apply_alignment(scans, alignment, names)
    for j, k in find_duplicate_scans(scans):
        raise UnusableScanError(
            f"The scans “{names[j]}” and “{names[k]}” hold the same data, wholly or in part. Pass each run once.",
            code="duplicate_scans",
        )

    n_first, labels = len(conditions[0]), scans[0].labels
    present = np.all([scan.present for scan in scans], axis=0)
    if present.sum() < 2:
        raise RegionMismatchError(
            "Fewer than 2 regions have a signal, and a label that can be trusted, in every scan. Check the masks, the "
            "region IDs and the order of the columns.",
            code="too_few_common_regions",
        )
    _check_not_shuffled(alignment, scans, present)
    sides = [scans[:n_first], scans[n_first:]]
    statistics, inflation, pearson_statistics, pearson = _compute_edge_statistics(sides, present)
    pearson_columns, pearson_finding = _test_pearson_edges(pearson_statistics, config)

    findings = [
        pearson_finding,
        *label_findings,
        *(finding for item in screened for finding in item.findings),
        *_check_repetition_times([{scan.t_r for scan in condition} for condition in sides]),
        *_check_inflation(inflation),
    ]
    if np.nanmedian(statistics.standard_error) > MAX_STANDARD_ERROR:
        findings.append(
            Finding("The scans are too short to detect any but very large differences.", True, "comparison.low_power")
        )
    if not present.all():
        absent = np.array(labels)[~present]
        findings.append(
            Finding(
                f"Regions that are not usable in every scan were not tested: {format_list(absent)}.",
                code="edges.untested",
                values={"regions": absent.tolist()},
            )
        )
    text = "A single-subject test shows whether two scans differ, but not the cause of the difference."
    findings.append(Finding(text, code="comparison.single_subject"))
    methods = f"{METHODS} Tests were two-sided, at {config.threshold} ({CORRECTION_CITATIONS[config.correction]})."
    methods += " Fisher z-transformed Pearson correlations were tested in the same way, as a separate family."
    volumes = [int(scan.kept.sum()) for scan in scans]
    result = TestResult(
        statistics.tabulate_tests(config.level, config.correction),
        columns={"pearson_first": pearson[0], "pearson_second": pearson[1]} | pearson_columns,
        network_columns={},
        findings=findings,
        methods=methods if alignment.method == "identity" else f"{methods} {LABELS_CHECKED}",
        settings={
            "volumes_first": sum(volumes[:n_first]),
            "volumes_second": sum(volumes[n_first:]),
            "widening": inflation,
        },
    )
    return result, get_regions(scans[0])


def _compute_edge_statistics(
    conditions: Sequence[Sequence[Scan]], present: np.ndarray
) -> tuple[EdgeStatistics, float, EdgeStatistics, list[np.ndarray]]:
    """Return the partial correlations' tests and inflation factor, the Pearson tests, and each condition's r."""
    runs = [[scale_to_unit_variance(scan.on_timeline[:, present]) for scan in condition] for condition in conditions]
    sums, volumes = (
        [sum_cross_products(condition) for condition in runs],
        [count_volumes(condition) for condition in runs],
    )
    operator = build_residual_operator((sums[0] + sums[1]) / sum(volumes))
    dof_fractions = [
        1 - sum(scan.n_confounds for scan in condition) / count
        for condition, count in zip(conditions, volumes, strict=True)
    ]

    def test_correlations(signals: Sequence[Sequence[np.ndarray]]) -> tuple[EdgeStatistics, float]:
        statistics, inflation = estimate_scan_difference(
            [compute_fisher_z(sum_cross_products(own)) for own in signals],
            [estimate_edge_effective_volumes(own) * each for own, each in zip(signals, dof_fractions, strict=True)],
        )
        columns = statistics.difference, statistics.standard_error, statistics.dof
        return EdgeStatistics(*(expand_edge_vector(column, present) for column in columns)), inflation

    residuals = [[compute_residuals(run, operator) for run in own] for own in runs]
    pearson = [vectorize_submatrix_edges(total / count, present) for total, count in zip(sums, volumes, strict=True)]
    return *test_correlations(residuals), test_correlations(runs)[0], pearson


def _test_pearson_edges(statistics: EdgeStatistics, config: ComparisonConfig) -> tuple[dict[str, np.ndarray], Finding]:
    """Return the columns and the finding of the Pearson correlations."""
    tests = statistics.tabulate_tests(config.level, config.correction)
    tests["significant"] = tests.get("family_wise_p_value", tests["q_value"]) <= config.level
    count, mean = int(tests["significant"].sum()), float(np.nanmean(statistics.difference))
    text = (
        f"In Pearson correlation, {count:,} {'edge differs' if count == 1 else 'edges differ'} at {config.threshold}. "
        f"The mean difference over all edges, which is not tested, is {mean:+.2f} in Fisher's z."
    )
    finding = Finding(text, code="comparison.pearson_edges", values={"significant_count": count, "mean": mean})
    return {f"pearson_{name}": tests[name] for name in tests if name not in ("t", "df")}, finding


def _apply_alignment(
    scans: list[Scan], alignment: AlignmentResult, names: list[str]
) -> tuple[list[Scan], list[Finding]]:
    """Relabel the regions if the alignment is reliable, and otherwise keep the given labels."""
    if not alignment.reliable.all():
        alignment.join.check_joined()
        text = (
            f"The region labels could not be confirmed ({format_list(np.array(names)[~alignment.reliable])}), "
            "so they were compared as labeled. Check that all come from one subject and one atlas."
        )
        return alignment.join_scans(scans), [Finding(text, True, "labels.unreliable")]
    aligned, findings = alignment.align_scans(scans), []
    for k, relabeled in enumerate(_find_relabeled_regions(alignment)):
        relabeled &= aligned[k].present
        if relabeled.any():
            is_uncertain = relabeled & (alignment.confidence[k] < MIN_RELABELING_CONFIDENCE)
            aligned[k] = aligned[k].reordered(np.where(is_uncertain, -1, np.arange(len(relabeled))), aligned[k].ids)
            text = (
                f"In the scan “{names[k]}”, {relabeled.sum()} regions were relabeled before the test: "
                f"{format_list(np.array(alignment.region_ids)[relabeled])}. Check the labels."
            )
            values = {"scan": names[k], "region_count": int(relabeled.sum())}
            findings.append(Finding(text, True, "labels.relabeled", values=values))
    return aligned, findings


def _find_relabeled_regions(alignment: AlignmentResult) -> np.ndarray:
    """Flag the regions that the alignment relabeled, shape (scans, regions)."""
    return np.asarray(alignment.union_indices[:, : alignment.n_regions] != np.arange(alignment.n_regions))


def _check_not_shuffled(alignment: AlignmentResult, scans: list[Scan], present: np.ndarray) -> None:
    """Raise for a permutation beyond repair: two scans with well-estimated but unrelated connectomes."""
    if alignment.reliable.all():
        return
    runs = [scale_to_unit_variance(scan.on_timeline[:, present]) for scan in scans]
    edges = [compute_fisher_z(sum_cross_products([run])) for run in runs]
    structured = [
        z
        for z, run in zip(edges, runs, strict=True)
        if z.var() * estimate_edge_effective_volumes([run]).mean() > MIN_SIGNAL_TO_NOISE
    ]
    if len(structured) > 1 and np.corrcoef(structured).min() < MIN_SCAN_SIMILARITY:
        raise RegionMismatchError(
            "The scans do not resemble each other as labeled, and their regions could not be paired. Check that "
            'they come from one subject and one atlas; alignment="identity" compares them as they are.',
            code="label_mismatch",
        )


def _check_repetition_times(repetition_times: list[set[float | None]]) -> list[Finding]:
    """Warn if the two conditions have no repetition time in common."""
    known = [{round(seconds, 2) for seconds in side if seconds} for side in repetition_times]
    if not all(known) or known[0] & known[1]:
        return []
    first, second = (format_list(sorted(side)) for side in known)
    text = f"The conditions differ in repetition time ({first} s and {second} s), which can itself change edges."
    return [Finding(text, True, "acquisition.repetition_times_differ")]


def _check_inflation(inflation: float) -> list[Finding]:
    if inflation < NOTABLE_INFLATION:
        return []
    text = (
        f"The differences across all edges are {inflation:.2f} times as dispersed as sampling noise explains, so the "
        "standard errors were inflated by that factor."
    )
    if inflation < MAX_INFLATION:
        return [Finding(text, code="comparison.inflated_errors", values={"factor": inflation})]
    text += " This is unusual within a subject; check that both scans had the same preprocessing."
    return [Finding(text, True, "comparison.inflated_errors", values={"factor": inflation})]
