"""Quality control that depends on the design: the groups' region labels, independence, and the design itself."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nilearn_glag._utils.time_series import drop_censored_volumes, scale_to_unit_variance
from nilearn_glag.alignment.aligner import AlignmentSettings, align_regions
from nilearn_glag.core.cohort import ScanRecord
from nilearn_glag.core.findings import Finding, format_list
from nilearn_glag.core.scan import Scan
from nilearn_glag.exceptions import CohortError, RegionMismatchError
from nilearn_glag.qc import confounding
from nilearn_glag.qc.cohort import CohortQC
from nilearn_glag.stats.glm.config import GLMConfig
from nilearn_glag.stats.glm.design import Design

EXCERPT_VOLUMES = 2400  # Of each group, shared among its subjects, to check that the groups' regions correspond.
MIN_EXCERPT_VOLUMES = 30
MIN_COVERED_FRACTION = 0.8  # Of each group, who must have a region for its label to be checked.
MAX_REPEATED_FRACTION = 0.25  # Of a group. Fewer, such as a pair of twins, hardly change a test.
MAX_CONFOUNDED_FRACTION = 0.8  # A variance inflation factor of 5, the usual mark of a collinear design.
SMALL_GROUP = 8  # Below this, a test depends on the subjects' being normally distributed.


def get_cell_codes(design: Design) -> np.ndarray:
    """Number each observation's combination of the tested categorical variables."""
    columns = [np.zeros_like(design.subjects), *(each.values for each in design.tested_variables if each.levels)]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]


def get_subject_cell_codes(design: Design) -> np.ndarray:
    """Return the cell of each subject's first observation."""
    return get_cell_codes(design)[np.unique(design.subjects, return_index=True)[1]]


def check_group_labels(scans: Sequence[Sequence[ScanRecord]], design: Design, config: GLMConfig) -> list[Finding]:
    """Align samples of the groups' volumes, and raise if their regions are in different orders."""
    cells = get_cell_codes(design)
    if config.alignment == "identity" or not cells.any():
        return []
    groups = [[own[0] for own in compress(scans, cells == cell)] for cell in range(cells.max() + 1)]
    fractions = [np.mean([scan.present for scan in group], axis=0) for group in groups]
    covered = np.flatnonzero(np.min(fractions, axis=0) >= MIN_COVERED_FRACTION)
    if len(covered) < 2:
        return []
    samples = [Scan(np.vstack([_load_excerpt(scan, len(group)) for scan in group])[:, covered]) for group in groups]
    alignment = align_regions(samples, AlignmentSettings(random_state=config.random_state))
    if not alignment.reliable.all():
        text = "The groups' regions could not be shown to correspond. Check that all have one atlas, in one order."
        return [Finding(text, True, "labels.unreliable")]
    relabeled = covered[np.ptp(alignment.permutations, axis=0) > 0]
    if len(relabeled):
        raise RegionMismatchError(
            f"The groups seem to be labeled differently: {len(relabeled)} regions of one match other regions of "
            f"another ({format_list(np.array(scans[0][0].header.labels)[relabeled])}). Put all in one order, with the "
            'permutation of RegionAligner; alignment="identity" compares them as they are.',
            code="label_mismatch",
        )
    return []


def _load_excerpt(scan: ScanRecord, group_size: int) -> np.ndarray:
    start = drop_censored_volumes(scan.load().on_timeline)[: max(MIN_EXCERPT_VOLUMES, EXCERPT_VOLUMES // group_size)]
    return scale_to_unit_variance(start - start.mean(axis=0))


def reject_duplicates(qc: CohortQC, design: Design) -> None:
    """Raise if two observations consist of the same data. ``qc`` has the subjects of ``design``, in order."""

    def get_observation(subject: int, scan: int) -> tuple[int, tuple[int, ...]]:
        own = qc.subjects[subject]
        units = own.sessions.values() if design.arguments["groups"] else [range(len(own.scans))]
        return subject, next(tuple(unit) for unit in units if scan in unit)

    counts = Counter(tuple(get_observation(*index) for index in pair) for pair in qc.duplicates)
    for (first, second), count in counts.items():
        if first != second and count >= max(len(first[1]), len(second[1])):
            names = [qc.subjects[subject].scans[scans[0]].name for subject, scans in (first, second)]
            raise CohortError(
                f"The same data occur twice: as “{names[0]}” and “{names[1]}”. Pass each scan once.",
                code="duplicate_scans",
                scans=names,
            )


def check_independence(qc: CohortQC, design: Design) -> tuple[np.ndarray, list[Finding]]:
    """Flag the subjects that repeat an earlier one of their group, if many do, and warn of wrong pairing."""
    count, findings = len(qc.subjects), []
    cells = get_subject_cell_codes(design)
    pairs = np.array(qc.repeated, int).reshape(-1, 2)
    is_within = cells[pairs[:, 0]] == cells[pairs[:, 1]]
    people = connected_components(coo_array((np.ones(is_within.sum()), pairs[is_within].T), (count, count)), False)[1]
    is_repeat = pd.Series(people).duplicated()
    is_repeat = (is_repeat & (is_repeat.groupby(cells).transform("mean") >= MAX_REPEATED_FRACTION)).to_numpy()
    if names := [subject.name for subject in compress(qc.subjects, is_repeat)]:
        text = f"Subjects excluded because they seem to repeat another subject: {len(names)} ({format_list(names)})."
        findings.append(Finding(text, True, "duplicates.repeated_subjects", values={"subjects": names}))
    if (shared_count := len(np.unique(pairs[~is_within, 0]))) >= MAX_REPEATED_FRACTION * np.bincount(cells)[
        cells
    ].min():
        text = (
            f"{shared_count} people seem to be in more than one group. If so, test within subjects, with paired=True "
            "or groups=, which has more power."
        )
        findings.append(Finding(text, True, "design.overlapping_groups"))
    swapped_count = qc.resemblances.loc[qc.resemblances["stands_out"].astype(bool), "participant_id"].nunique()
    if design.arguments["groups"] and swapped_count >= MAX_REPEATED_FRACTION * count:
        text = f"{swapped_count} subjects resemble another subject's sessions, and not their own. Check the pairing."
        findings.append(Finding(text, True, "design.wrong_pairs"))
    return is_repeat, findings


def check_design(design: Design, config: GLMConfig) -> list[Finding]:
    """Return findings on possible category codes, collinearity, sites outside the formula, and small groups."""
    findings = []
    for name, variable in design.matrix.variables.items():
        if variable.may_be_coded:
            text = f"{name} has only {len(set(variable.values))} distinct integers, and was modeled as a slope. "
            # A comparison has no syntax with which to confirm a slope, so it only informs.
            text += (
                "If they are category codes, make the column categorical."
                if config.is_comparison
                else f"Write C({name}) if they are category codes, or I({name}) to confirm the slope."
            )
            findings.append(Finding(text, not config.is_comparison, "design.possible_codes", values={"column": name}))
    if design.confounded_fraction > MAX_CONFOUNDED_FRACTION:
        text = (
            f"The covariates explain {design.confounded_fraction:.0%} of the variance of {config.term}. The test has "
            "little power, and depends on their effects being linear."
        )
        findings.append(Finding(text, True, "design.confounded"))
    site = design.arguments["site"]
    if design.sites is not None and site not in design.matrix.variables and design.stratum == "between":
        indicators = pd.get_dummies(design.sites).to_numpy(float)
        by_site = confounding.Design(indicators, design.model.nuisance, design.model.clusters)
        if min(by_site.measure_association(each)[1] for each in design.model.tested.T) < confounding.CONFOUNDING_LEVEL:
            text = f"{config.term} differs between sites, which may explain the results. Add C({site}) to the formula."
            findings.append(Finding(text, True, "design.site_not_modeled", values={"column": site}))
    if (size := int(pd.Series(design.subjects).groupby(get_cell_codes(design)).nunique().min())) < SMALL_GROUP:
        text = (
            f"With {size} subjects in the smallest group, only very large effects can be detected, and one outlier "
            "has much influence."
        )
        findings.append(Finding(text, True, "design.small_group", values={"subject_count": size}))
    return findings


def check_edge_coverage(edges: pd.DataFrame, subject_count: int) -> list[Finding]:
    """Report the edges of one measure that were tested on fewer subjects, or not tested."""
    is_untested, findings = edges["p_value"].isna(), []
    if count := int(((edges["n_subjects"] < subject_count) & ~is_untested).sum()):
        text = f"{count:,} edges were tested without the subjects who lack their regions."
        findings.append(Finding(text, code="edges.incomplete", values={"edge_count": count}))
    if count := int(is_untested.sum()):
        text = f"{count:,} edges were not tested, because too few subjects have them."
        findings.append(Finding(text, code="edges.untested", values={"edge_count": count}))
    return findings


def condense_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Return the QC warnings, and one finding for all subjects with a few censored volumes."""
    warnings = [finding for finding in findings if finding.needs_look]
    names = list(
        dict.fromkeys(each.values["subject"] for each in findings if each.check == "volumes" and not each.needs_look)
    )
    text = f"A few zeroed or spiking volumes were censored in {format_list(names)}."
    return warnings + ([Finding(text, code="volumes.artifacts", values={"subjects": names})] if names else [])
