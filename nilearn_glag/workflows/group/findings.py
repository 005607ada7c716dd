"""The findings of the group level."""

from collections.abc import Mapping, Sequence

import pandas as pd

from nilearn_glag.core.findings import Finding, format_list
from nilearn_glag.core.group import MEASURES, STATISTICS, Reliability
from nilearn_glag.qc.mislabeled_scans import MIN_TEMPLATE_SUBJECTS, LabelOutcome
from nilearn_glag.workflows.group.selection import Exclusion, Scope

MIN_COMMON_EDGE_FRACTION = 0.5
LABEL_WARNINGS = {
    LabelOutcome.SWAPPED: ("template.hemispheres_swapped", "Hemispheres swapped relative to the other subjects"),
    LabelOutcome.RELABELED: ("template.labels_differ", "Region labels that differ from the other subjects'"),
    LabelOutcome.UNCONFIRMED: ("template.labels_unconfirmed", "Included, but with unconfirmed region labels"),
}


def summarize_inclusion(included_count: int, exclusions: Sequence[Exclusion]) -> list[Finding]:
    """Report the subjects and runs that are excluded from all analyses."""
    excluded = [each for each in exclusions if each.left_out_of is Scope.EVERYTHING]
    subjects = [each for each in excluded if each.part is None]
    total = included_count + len(subjects)
    text = f"{included_count} of {total} subjects are included."
    findings = [Finding(text, code="cohort.included", values={"subject_count": included_count, "total": total})]
    if names := [each.participant_id for each in subjects]:
        text = f"Excluded, for the reasons in the table below: {format_list(names)}."
        is_warning = any(each.needs_look for each in subjects)
        findings.append(Finding(text, is_warning, "cohort.subjects_excluded", values={"subjects": names}))
    if runs := [each.participant_id for each in excluded if each.part]:
        text = f"Excluded runs: {len(runs)}, of {format_list(dict.fromkeys(runs))}."
        findings.append(Finding(text, code="cohort.runs_excluded", values={"run_count": len(runs)}))
    return findings


def summarize_reliability(reliability: Reliability, sessions_are_runs: bool) -> list[Finding]:
    """Report which sessions were compared, and the main statistics."""
    if reliability.table.empty:
        text = "Reliability was not measured, because fewer than two subjects have two usable sessions."
        return [Finding(text, code="reliability.not_measured", severity="unchecked")]
    table, compared = reliability.paper_table(), reliability.sessions.dropna(subset="compared_as")
    count, names = compared["participant_id"].nunique(), compared["compared_as"].unique().tolist()
    sessions = " against ".join(names) if len(names) == 2 else f"{'; '.join(names)} with each other"
    text = f"Reliability compares {sessions}, in {count} subjects."
    findings = [Finding(text, code="reliability.sessions", values={"sessions": names, "subject_count": count})]
    for statistic in ("i2c2", "fingerprint_accuracy"):
        partial, pearson, tangent = table.loc[STATISTICS[statistic], list(MEASURES.values())]
        text = (
            f"{STATISTICS[statistic]}: {partial} for sparse partial correlations, {pearson} for Pearson correlations, "
            f"{tangent} for the tangent space."
        )
        findings.append(Finding(text, code="reliability.estimate", values={"statistic": statistic}))
    if sessions_are_runs:
        text = (
            "No subject has two labeled sessions, so runs were compared. Runs of one session agree better than "
            "sessions do: unless they were acquired on different days, this is not test-retest reliability."
        )
        findings.append(Finding(text, code="reliability.within_session"))
    edge_count, region_count = int(reliability.table["edges"].iloc[0]), len(reliability.regions)
    if edge_count < MIN_COMMON_EDGE_FRACTION * region_count * (region_count - 1) / 2:
        text = (
            f"Only {edge_count} edges are in every session, as subjects lack different regions. Check their coverage."
        )
        findings.append(Finding(text, True, "reliability.few_common_edges", values={"edge_count": edge_count}))
    return findings


def summarize_subjects(subjects: pd.DataFrame, is_aligned: bool) -> list[Finding]:
    """Report the participant level's alignments and duplicate scans."""
    findings = []
    retested = subjects[subjects["runs"] > 1]
    if not is_aligned:
        text = "Region labels were not checked across each subject's scans."
        findings.append(Finding(text, code="labels.not_checked", severity="unchecked"))
    elif len(retested):
        reliable = retested[retested["alignment_reliable"].astype(bool)]
        relabeled = list(reliable.loc[reliable["regions_moved"] > 0, "participant_id"])
        text = f"The alignment was reliable in {len(reliable)} of {len(retested)} subjects with several scans"
        if relabeled:
            text += (
                f"; regions were relabeled in {len(relabeled)} of them ({format_list(relabeled)}). Reliability uses "
                "the labels as given, so correct their files."
            )
        else:
            text += ", and no region was relabeled."
        values = {"reliable_count": len(reliable), "subject_count": len(retested), "relabeled": relabeled}
        findings.append(Finding(text, len(reliable) < len(retested), "cohort.alignment", values=values))
    if names := list(subjects.loc[subjects["repeated_scans"], "participant_id"]):
        text = f"Excluded from reliability, because two scans contain the same data: {format_list(names)}."
        findings.append(Finding(text, True, "duplicates.subjects_excluded", values={"subjects": names}))
    return findings


def summarize_subject_warnings(warnings: Mapping[str, Sequence[str]]) -> list[Finding]:
    """Repeat the QC warnings that all subjects have, and name the subjects that have others."""
    first, *others = warnings.values()
    common = [text for text in first if all(text in texts for texts in others)]
    findings = [Finding(f"For every subject: {text}", True, "cohort.common_warning") for text in common]
    if names := [name for name, texts in warnings.items() if set(texts) - set(common)]:
        text = f"Subjects with a QC warning in their own report: {len(names)} ({format_list(names)})."
        findings.append(Finding(text, True, "cohort.subject_warnings", values={"subjects": names}))
    return findings


def summarize_template_checks(checks: pd.DataFrame, mislabeled: Sequence[str]) -> list[Finding]:
    """Report the checks of the scans against templates of other subjects."""
    if checks.empty:
        text = (
            "Region labels were not checked against other subjects, which needs at least "
            f"{MIN_TEMPLATE_SUBJECTS + 2} subjects and 10 regions."
        )
        return [Finding(text, code="template.not_checked", severity="unchecked"), *_summarize_mislabeled(mislabeled)]
    count = int((checks["outcome"] == LabelOutcome.CONFIRMED).sum())
    text = f"A template of other subjects confirms the region labels of {count} of {len(checks)} scans."
    findings = [Finding(text, code="template.labels_confirmed", values={"scan_count": count, "total": len(checks)})]
    for outcome, (code, description) in LABEL_WARNINGS.items():
        if names := list(checks.loc[checks["outcome"] == outcome, "participant_id"]):
            subjects = list(dict.fromkeys(names))
            text = f"{description}: {len(names)} scan{'s' * (len(names) > 1)}, of {format_list(subjects)}."
            findings.append(Finding(text, True, code, values={"subjects": subjects}))
    return findings + _summarize_mislabeled(mislabeled)


def _summarize_mislabeled(names: Sequence[str]) -> list[Finding]:
    text = (
        f"Excluded from reliability, the mean connectome, the template and comparisons: {format_list(names)}. "
        "Correct their files, or rerun the participant level with a copy of this group's template as --template."
    )
    return [Finding(text, True, "template.subjects_excluded", values={"subjects": list(names)})] if names else []
