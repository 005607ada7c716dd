"""The findings and the methods sentences of an alignment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nilearn_glag.alignment.pairwise import IMAGE_FAILURES, MIN_DOF, AlignmentFailure
from nilearn_glag.alignment.results import AlignmentResult
from nilearn_glag.core.findings import Finding, format_list, format_scan_numbers

MIN_CONFIDENCE = 0.9
REASONS = {
    AlignmentFailure.UNSTRUCTURED: "Connectivity has too little split-half reliability to check the labels, as is "
    "typical of noise.",
    AlignmentFailure.UNRELATED: "Connectivity disagrees under the given labels, and no permutation fits clearly "
    "better. Check that one atlas was used throughout.",
    AlignmentFailure.UNCERTAIN: "The given labels appear to be wrong, and too many regions could not be matched.",
    AlignmentFailure.POSSIBLE_HEMISPHERE_SWAP: "The hemispheres may be swapped: exchanging left and right improves the "
    "fit, but not in enough regions of both sides to rule out a real lateralized change or a lesion.",
    AlignmentFailure.POSSIBLE_REAL_CHANGE: "Relabeling some regions would improve the fit, but a task, a lesion or "
    "signal dropout could have the same effect, so the labels were not changed.",
    AlignmentFailure.INSUFFICIENT_DATA: "The given labels were not confirmed, and there is too little data to correct "
    "them.",
}


@dataclass(frozen=True)
class AlignmentDiagnostics:
    """What the findings report besides the `AlignmentResult`."""

    failures: Sequence[AlignmentFailure | None]  # One for each scan.
    dofs: Sequence[float]
    with_template: bool  # Whether the scans are in a template's order.
    template_failure: AlignmentFailure | None  # Why no scan could be aligned to the template.


def build_alignment_findings(result: AlignmentResult, diagnostics: AlignmentDiagnostics) -> list[Finding]:
    """Return the summary, then the findings of each scan, then the limitations of the check."""
    regions, with_template = np.arange(result.n_regions), diagnostics.with_template
    relabeled = (result.union_indices[:, regions] != regions) & result.join.comparable[:, None]
    relabeled &= result.confidence > 0
    findings = [_summarize_alignment(result, relabeled, with_template)]
    if reason := diagnostics.template_failure:
        text = f"The template could not confirm the region labels of any scan. {REASONS[reason]}"
        findings.append(_build_warning(text, code="labels.template_unconfirmed", reason=reason.value))
    for k, failure in enumerate(diagnostics.failures):
        if failure in IMAGE_FAILURES:
            continue
        if failure:
            findings.append(_describe_failure(result, k, failure, with_template))
        elif not diagnostics.template_failure:
            findings += _describe_relabeling(result, k, relabeled, with_template)
    if result.pooled.sum() == 1 and len(result.pooled) > 1:
        number = int(result.pooled.argmax()) + 1
        text = f"The shared connectome is therefore estimated from scan {number} alone."
        findings.append(Finding(text, code="labels.one_scan_pooled", values={"scan": number}))
    for number, dof in enumerate(diagnostics.dofs, 1):
        if dof < MIN_DOF:
            text = (
                f"Scan {number} has about {dof:.0f} temporal degrees of freedom after censoring, filtering and "
                f"confound regression, and {MIN_DOF} are needed to check individual regions. Its labels were checked "
                "only as a whole."
            )
            findings.append(_build_warning(text, code="labels.low_dof", scan=number, dof=round(float(dof))))
    if result.reliable.sum() > 1 and not with_template:
        text = "The scans were compared only with each other, so a labeling error common to all would go undetected."
        findings.append(Finding(text, code="labels.no_template"))
    return findings


def format_alignment_methods(method: str, with_template: bool) -> str:
    """Return the sentences for the methods paragraph."""
    if method == "glag":
        return (
            "Regions were matched across scans by alternating between precision matrix estimation and graph matching "
            "(Fiori et al., 2013)."
        )
    reference = "to a cohort template and across scans" if with_template else "across scans"
    labels = (
        "The atlas labels were not used"
        if method == "blind"
        else "The atlas labels served as a prior, and a left-right swap was tested as a separate hypothesis"
    )
    return (
        f"Regions were matched {reference} by searching for the permutation that maximized the agreement of "
        f"functional connectivity and regional signal features. {labels}."
    )


def _build_warning(text: str, code: str, **values: object) -> Finding:
    return Finding(text, code=code, severity="warning", values=values)


def _summarize_alignment(result: AlignmentResult, relabeled: np.ndarray, with_template: bool) -> Finding:
    if failed := np.flatnonzero(~result.reliable).tolist():
        text = f"Region correspondence could not be established for {format_scan_numbers(failed)}."
        return _build_warning(text, code="labels.unreliable", scans=[k + 1 for k in failed])
    scope = "across scans"
    if with_template:
        scope = "across scans and with the template" if len(relabeled) > 1 else "with the template"
    if swapped := result.swapped_scans:
        others = [k for k in range(len(relabeled)) if k not in swapped]
        is_ambiguous = not with_template and 0 < len(others) <= len(swapped)
        relative = f" relative to {format_scan_numbers(others)}, and either may be wrong" if is_ambiguous else ""
        text = (
            f"The left and right hemispheres were swapped in {format_scan_numbers(swapped)}{relative}. After "
            f"correction, region labels are consistent {scope}."
        )
        return _build_warning(text, code="labels.hemispheres_swapped", scans=[k + 1 for k in swapped])
    if count := int(relabeled.sum()):
        text = f"{_describe_relabeled_count(count)} to make region labels consistent {scope}."
        return _build_warning(text, code="labels.relabeled", n_regions=count)
    if not result.join.comparable.all():
        text = "The scans have no region labels in common, so regions were matched by their signals alone."
        return Finding(text, code="labels.matched_by_signal")
    if (result.confidence.max(axis=1) < MIN_CONFIDENCE).any():
        text = "Region labels agree overall, but the evidence is too weak to confirm individual regions."
        return _build_warning(text, code="labels.weak_evidence")
    text = f"Region labels are consistent {scope}."
    return Finding(text, code="labels.consistent", severity="passed", values={"template": with_template})


def _describe_failure(result: AlignmentResult, k: int, failure: AlignmentFailure, with_template: bool) -> Finding:
    others = [j for j in np.flatnonzero(result.pooled).tolist() if j != k]
    reference = "the template" if with_template else format_scan_numbers(others)
    sentences = [f"Scan {k + 1} could not be aligned to {reference}.", REASONS[failure]]
    ambiguous = len(others) == 1 and not with_template and failure != AlignmentFailure.UNSTRUCTURED
    if ambiguous:
        sentences.append("Either scan may be mislabeled; a template or a third scan would resolve this.")
    pooled = bool(result.pooled[k])
    sentences.append(
        "The selected method nevertheless included it in the shared connectome."
        if pooled
        else "It was fitted separately and excluded from the shared connectome. Do not compare its edges with those "
        "of the other scans."
    )
    return _build_warning(
        " ".join(sentences),
        code="labels.scan_unaligned",
        scan=k + 1,
        reason=failure.value,
        ambiguous=ambiguous,
        pooled=pooled,
    )


def _describe_relabeling(result: AlignmentResult, k: int, relabeled: np.ndarray, with_template: bool) -> list[Finding]:
    """Describe reliable scan ``k`` if its labels were changed or it shares none with the others."""
    confidence = result.confidence[k][result.confidence[k] > 0]
    n_confident = int((confidence >= MIN_CONFIDENCE).sum())
    matched = f"{n_confident} of {len(confidence)} regions were matched with a confidence of at least {MIN_CONFIDENCE}"
    values = {"scan": k + 1, "n_confident": n_confident}
    if not result.join.comparable[k]:
        text = f"In scan {k + 1}, {matched}."
        return [Finding(text, n_confident < len(confidence), code="labels.scan_matched", values=values)]
    if not relabeled[k].any():
        return []
    region_ids = np.array(result.region_ids)[relabeled[k]].tolist()
    change = (
        "the hemispheres were swapped"
        if k in result.swapped_scans
        else f"{_describe_relabeled_count(len(region_ids))} ({format_list(region_ids)})"
    )
    evidence, explanation = _describe_evidence(result, k, relabeled, with_template)
    text = f"In scan {k + 1}, {change}; {matched}. {explanation}"
    return [_build_warning(text, code="labels.scan_relabeled", regions=region_ids, evidence=evidence, **values)]


def _describe_evidence(result: AlignmentResult, k: int, relabeled: np.ndarray, with_template: bool) -> tuple[str, str]:
    """Return what identifies scan ``k`` as the mislabeled one, as an identifier and as a sentence."""
    if with_template:
        return "template", f"The template identifies scan {k + 1} as mislabeled."
    members = np.flatnonzero(result.reliable & result.join.comparable).tolist()
    unchanged = [j for j in members if relabeled[j, relabeled[k]].mean() < 0.5]
    reference = format_scan_numbers(unchanged or members[:1])
    if 2 * len(unchanged) > len(members):
        return "majority", f"The labels of {reference} agree, which identifies scan {k + 1} as mislabeled."
    return "none", (
        f"Without a majority, either scan {k + 1} or {reference} may be mislabeled. The results use the labels of "
        f"{reference}; a template would resolve this."
    )


def _describe_relabeled_count(count: int) -> str:
    return "1 region was relabeled" if count == 1 else f"{count} regions were relabeled"
