"""Whether scans are of one subject, and so may be pooled: by their images, or by their deviations from a template."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from nilearn_glag.alignment.aligner import AlignmentSettings, align_regions, get_template_features
from nilearn_glag.alignment.pairwise import MIN_DOF, AlignmentFailure
from nilearn_glag.alignment.region_features import RegionFeatures, compute_region_features
from nilearn_glag.alignment.results import AlignmentResult
from nilearn_glag.core.findings import Finding, format_list, format_scan_numbers
from nilearn_glag.core.registration import ImageIdentity
from nilearn_glag.core.scan import Scan
from nilearn_glag.covariance.settings import LassoSettings

# Of the similarity of two scans' deviations from a template. Between subjects it has a mean of 0 and a standard
# deviation of about 2, because subjects are not equally alike. Tuned.
MIN_IDENTITY_ZSCORE = 4.0
MIN_EXPECTED_ZSCORE = 6.0  # Predicted from the split-half reliability. Below it, one subject's scans may fail. Tuned.
MIN_TEMPLATE_SUBJECTS = 5  # The mean of fewer is too noisy to subtract. Measured.
IMAGE_CONFLICT_CODES = "identity.different_anatomy", "registration.flip_ambiguous"


def align_subject_scans(
    scans: Sequence[Scan],
    settings: AlignmentSettings,
    lasso_settings: LassoSettings | None = None,
    features: Sequence[RegionFeatures] = (),
    images: Sequence[ImageIdentity] = (),
) -> AlignmentResult:
    """Align scans that are to be pooled, as `align_regions` does, and check that they are of one subject.

    Of scans whose ``images`` conflict, only the largest consistent group is aligned and pooled.
    """
    excluded, may_be_flipped = _select_excluded_scans(scans, images, settings)
    result = align_regions(scans, settings, lasso_settings, features, excluded)
    pooled = np.flatnonzero(result.pooled).tolist()
    findings = [
        replace(finding, text=f"{finding.text} The shared connectome is from {format_scan_numbers(pooled)} only.")
        for finding in check_image_identities(images, [scan.name for scan in scans])
    ]
    if may_be_flipped:
        result = replace(result, reliable=np.zeros_like(result.reliable))
    if len(pooled) > 1 and images and all(images[k].anatomy is not None for k in pooled):
        text = f"The images of {format_scan_numbers(pooled)} show the same anatomy."
        findings.append(Finding(text, code="identity.same_anatomy", severity="passed"))
    elif len(pooled) > 1:
        findings.append(_check_connectome_identity(scans, result, settings))
    return replace(result, findings=[*result.findings, *findings])


def check_image_identities(images: Sequence[ImageIdentity], names: Sequence[str]) -> list[Finding]:
    """Warn if images show different heads, or mirror each other without a majority."""
    findings = []
    if len(groups := _group_indices([image.anatomy for image in images])) > 1:
        text = (
            f"The images show different anatomy ({_format_groups(groups, names)}), so they seem to be of different "
            "subjects. Check the files and their spatial normalization."
        )
        findings.append(
            Finding(text, True, code="identity.different_anatomy", values={"groups": _number_scans(groups)})
        )
    if len(groups := _group_indices([image.handedness for image in images])) > 1:
        text = (
            f"The images are left-right mirror images of each other ({_format_groups(groups, names)}). Either side may "
            "be the flipped one, so no flip was corrected. Check the orientation in the headers, or add another run."
        )
        findings.append(Finding(text, True, "registration.flip_ambiguous", values={"groups": _number_scans(groups)}))
    return findings


def compute_identity_zscores(
    first: RegionFeatures, second: RegionFeatures, template: RegionFeatures
) -> tuple[float, float]:
    """Return the z-score of the similarity of two scans beyond the cohort's mean, and its expectation in one subject.

    The similarity is the partial correlation of the scans' edges given that mean. The template only estimates the
    mean, so correlations with it are disattenuated by its split-half reliability. The standard error is that of a sum
    over regions.
    """
    regions = np.flatnonzero(first.present & second.present & template.present)
    matrices = np.array([first.edges, second.edges, template.edges, *template.split_half_edges], float)
    matrices = matrices[:, regions[:, None], regions]
    matrices /= np.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-20
    scans, mean = matrices[:2], matrices[2]
    split_half = max(float(np.vdot(*matrices[3:])), 1e-3)
    loadings = np.tensordot(scans, mean)
    typicality = (loadings * np.sqrt((1 + split_half) / (2 * split_half))).clip(-0.99, 0.99)
    variances = 1 - typicality**2
    similarity = (np.vdot(*scans) - typicality.prod()) / np.sqrt(variances.prod())
    reliabilities = ([first.stability, second.stability] - typicality**2).clip(0) / variances

    deviations = scans - loadings[:, None, None] * mean
    deviations /= np.linalg.norm(deviations, axis=(1, 2), keepdims=True) + 1e-20
    # Each edge counts for two regions.
    standard_error = deviations.prod(axis=0).sum(axis=1).std() * np.sqrt(2 * len(regions)) + 1e-20
    return float(similarity / standard_error), float(np.sqrt(reliabilities.prod()) / standard_error)


def _check_connectome_identity(
    scans: Sequence[Scan], alignment: AlignmentResult, settings: AlignmentSettings
) -> Finding:
    """Test every pair of pooled scans. Scans are of one subject if a chain of similar pairs connects them."""
    unchecked = "Whether the scans are of one subject was not checked"
    template = get_template_features(settings, scans[0], alignment.join)
    subject_count = 0 if settings.template is None else len(settings.template.stabilities)
    if template is None or subject_count < MIN_TEMPLATE_SUBJECTS or not alignment.reliable.any():
        text = f"{unchecked}: that needs images, or a matching template of at least {MIN_TEMPLATE_SUBJECTS} subjects."
        return Finding(text, code="identity.unchecked", severity="unchecked", values={"reason": "no_template"})
    pooled, aligned = np.flatnonzero(alignment.pooled).tolist(), alignment.align_scans(scans)
    features = {k: compute_region_features(aligned[k].on_timeline, aligned[k].n_confounds) for k in pooled}
    template = template.reorder(np.arange(alignment.n_regions))
    labels: list[int | None] = [k if k in pooled else None for k in range(len(scans))]
    testable = {}
    for j, k in combinations(pooled, 2):
        zscore, expected = compute_identity_zscores(features[j], features[k], template)
        if zscore >= MIN_IDENTITY_ZSCORE:
            labels = [labels[j] if label == labels[k] else label for label in labels]
        elif expected >= MIN_EXPECTED_ZSCORE and min(features[j].dof, features[k].dof) >= MIN_DOF:
            testable[j, k] = zscore
    groups = _group_indices(labels)
    if len(groups) == 1:
        text = "The scans deviate from the template in the same way, as those of one subject do."
        return Finding(text, code="identity.similar_connectomes", severity="passed")
    if zscores := [zscore for (j, k), zscore in testable.items() if labels[j] != labels[k]]:
        text = (
            f"The scans may be of different subjects ({' versus '.join(map(format_scan_numbers, groups))}): their "
            f"deviations from the template are no more alike than two subjects' (z = {max(zscores):.1f}, threshold "
            f"{MIN_IDENTITY_ZSCORE}). They were still pooled. Check the files."
        )
        values = {"groups": _number_scans(groups), "zscore": round(max(zscores), 2)}
        return Finding(text, True, "identity.different_connectomes", values=values)
    text = f"{unchecked}: they are too short or too noisy to tell subjects apart."
    return Finding(text, code="identity.unchecked", severity="unchecked", values={"reason": "insufficient_data"})


def _select_excluded_scans(
    scans: Sequence[Scan], images: Sequence[ImageIdentity], settings: AlignmentSettings
) -> tuple[dict[int, AlignmentFailure], bool]:
    """Return the scans that must not be pooled, and whether the others could be the flipped ones.

    The most frequent anatomy is kept and, of its mirror images, the side that a template confirms; in a tie, the first.
    """
    anatomies = sorted(_group_indices([image.anatomy for image in images]), key=len, reverse=True)
    excluded = {k: AlignmentFailure.OTHER_ANATOMY for group in anatomies[1:] for k in group}
    sides = _group_indices([None if k in excluded else image.handedness for k, image in enumerate(images)])
    if len(sides) < 2:
        return excluded, False
    checks = [align_regions([scans[side[0]]], settings) for side in sides]
    confirmed = [check.method != "identity" and check.reliable[0] and not check.swapped_scans for check in checks]
    excluded |= dict.fromkeys(sides[1 - int(np.argmax(confirmed))], AlignmentFailure.MIRROR_IMAGE)
    return excluded, sum(confirmed) != 1


def _group_indices(labels: Sequence[int | None]) -> list[list[int]]:
    """Return the indices of each label but None, in order of appearance."""
    distinct = dict.fromkeys(label for label in labels if label is not None)
    return [[k for k, label in enumerate(labels) if label == value] for value in distinct]


def _number_scans(groups: list[list[int]]) -> list[list[int]]:
    return [[k + 1 for k in group] for group in groups]


def _format_groups(groups: list[list[int]], names: Sequence[str]) -> str:
    return " versus ".join(format_list(names[k] for k in group) for group in groups)
