"""The entry point of alignment: from screened scans to an `AlignmentResult` with its findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from nilearn_glag._utils.time_series import scale_to_unit_variance
from nilearn_glag.alignment.block_descent import align_block_descent
from nilearn_glag.alignment.cohort_reference import CohortReference
from nilearn_glag.alignment.consensus import AlignmentPriors, align_scans, align_to_template
from nilearn_glag.alignment.findings import AlignmentDiagnostics, build_alignment_findings, format_alignment_methods
from nilearn_glag.alignment.pairwise import IMAGE_FAILURES, AlignmentFailure, ScanAlignment, is_hemisphere_swapped
from nilearn_glag.alignment.priors import PairPrior, RegionAnatomy, compute_log_prior, parse_region_anatomy
from nilearn_glag.alignment.region_features import RegionFeatures, compute_region_features
from nilearn_glag.alignment.results import AlignmentResult, build_identity_alignment
from nilearn_glag.alignment.signs import estimate_relative_signs
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.parameters import make_generator
from nilearn_glag.core.regions import RegionUnion, get_regions, join_regions
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.typing import RandomState
from nilearn_glag.covariance.settings import LassoSettings
from nilearn_glag.exceptions import ParameterError, RegionMismatchError

ALIGNMENTS = ("auto", "blind", "identity", "glag")
MIN_CHECKED_REGIONS = 10  # Smaller connectomes have too few edges to distinguish agreement from chance.
TOO_FEW_REGIONS = Finding(
    f"Region labels were not checked, because the check needs at least {MIN_CHECKED_REGIONS} regions. They were "
    "assumed to correspond across scans.",
    code="labels.too_few_regions",
    severity="warning",
    values={"min_regions": MIN_CHECKED_REGIONS},
)


@dataclass(frozen=True)
class AlignmentSettings:
    """The validated parameters of `RegionAligner`.

    A template is given by its ``reference_`` and its region IDs, which are None if its regions are unlabeled.
    """

    method: str = "auto"
    coords: ArrayLike | None = None
    seeds: PairPrior = None
    node_cost: PairPrior = None
    flip_signs: bool = False
    random_state: RandomState = 0
    template: CohortReference | None = None
    template_region_ids: list[str] | None = None

    def __post_init__(self) -> None:
        if self.method not in ALIGNMENTS:
            raise ParameterError(
                f"alignment must be one of {', '.join(ALIGNMENTS)}; got {self.method!r}.", parameter="alignment"
            )
        if self.method in ("identity", "glag") and self.has_pair_priors:
            raise ParameterError(
                f'alignment="{self.method}" cannot use seeds or node_cost. Use "auto" or "blind".',
                parameter="alignment",
            )
        if self.template is not None and self.flip_signs:
            raise ParameterError(
                "template and flip_signs cannot be combined, because a template has fixed signs. Omit one of them.",
                parameter="flip_signs",
            )

    @property
    def has_pair_priors(self) -> bool:
        """Whether ``seeds`` or ``node_cost`` is given."""
        return self.seeds is not None or self.node_cost is not None


def align_regions(
    scans: Sequence[Scan],
    settings: AlignmentSettings,
    lasso_settings: LassoSettings | None = None,
    features: Sequence[RegionFeatures] = (),
    excluded: Mapping[int, AlignmentFailure] | None = None,
) -> AlignmentResult:
    """Align validated and screened scans. A failure is reported in the result, without a warning.

    Only the method "glag" uses ``lasso_settings``. Scans on the same regions may come with precomputed ``features``.
    Under any method, the ``excluded`` scans keep their labels and are not pooled.
    """
    excluded = excluded or {}
    union = join_regions([get_regions(scan) for scan in scans])
    anatomy = parse_region_anatomy(settings.coords, scans[0].labels)
    template = get_template_features(settings, scans[0], union)
    if settings.method == "glag":
        template = None
    if settings.method == "identity" or (len(scans) == 1 and template is None):
        return build_identity_alignment(scans, anatomy.coords).exclude_scans(excluded)

    labels_only = settings.method == "auto" and not settings.has_pair_priors and union.comparable.all()
    if labels_only and max(scan.present.sum() for scan in scans) < MIN_CHECKED_REGIONS:
        result = replace(build_identity_alignment(scans, anatomy.coords), findings=[TOO_FEW_REGIONS])
        result = result.exclude_scans(excluded)
    else:
        joined = [scan.reordered(columns, None) for scan, columns in zip(scans, union.columns, strict=True)]
        features = features or [
            compute_region_features(scan.on_timeline, scan.n_confounds, not settings.flip_signs) for scan in joined
        ]
        priors = replace(_build_priors(settings, union, anatomy), excluded=excluded)
        rng = make_generator(settings.random_state)
        alignments = [] if template is None else align_to_template(features, template, priors, rng)
        with_template = any(alignment.reliable for alignment in alignments)
        template_failure = alignments[0].failure if alignments and not with_template else None
        if not with_template:
            alignments = align_scans(features, priors, rng)
        if settings.method == "glag":
            alignments = align_block_descent(joined, alignments, lasso_settings or LassoSettings())
        for k, failure in excluded.items():
            alignments[k] = ScanAlignment.from_failure(failure, len(union.ids))
        diagnostics = AlignmentDiagnostics(
            [each.failure for each in alignments], [each.dof for each in features], with_template, template_failure
        )
        result = _build_result(settings.method, alignments, union, anatomy, diagnostics)
    return _align_signs(result, scans) if settings.flip_signs else result


def get_template_features(settings: AlignmentSettings, first: Scan, union: RegionUnion) -> RegionFeatures | None:
    """Return the template in the order of ``union``. Without IDs on either side, regions are joined by position."""
    if settings.template is None:
        return None
    n_regions = len(settings.template.counts)
    joined = join_regions([union.ids if first.ids else len(union.ids), settings.template_region_ids or n_regions])
    if not joined.comparable[1] or (joined.by_position[1] and first.n_regions != n_regions):
        raise RegionMismatchError(
            f"{first.name or 'Scan 1'} ({first.n_regions} regions) and the template ({n_regions} regions) have no "
            "region IDs in common. Use a template of the same atlas.",
            code="template_mismatch",
        )
    return settings.template.to_region_features().reorder(joined.columns[1, : len(union.ids)])


def _build_priors(settings: AlignmentSettings, union: RegionUnion, anatomy: RegionAnatomy) -> AlignmentPriors:
    n_scans, union_size = union.columns.shape
    log_priors = [None, *(compute_log_prior(union, k, settings.seeds, settings.node_cost) for k in range(1, n_scans))]
    return AlignmentPriors(
        union.comparable,
        settings.method != "blind",
        settings.method == "glag" or any(log_prior is not None for log_prior in log_priors),
        log_priors,
        anatomy.compute_proximity_prior(union_size),
        anatomy.find_homotopic_maps(union_size),
    )


def _build_result(
    method: str,
    alignments: Sequence[ScanAlignment],
    union: RegionUnion,
    anatomy: RegionAnatomy,
    diagnostics: AlignmentDiagnostics,
) -> AlignmentResult:
    aligned = np.array([alignment.reliable for alignment in alignments])
    confirmed = diagnostics.template_failure is None
    confidence = np.array([alignment.confidence[: len(anatomy.names)] for alignment in alignments]) * confirmed
    result = AlignmentResult(
        method,
        union,
        union_indices=np.array([alignment.permutation for alignment in alignments]),
        signs=np.ones(confidence.shape, int),
        confidence=confidence,
        reliable=aligned & confirmed,
        pooled=aligned | (method == "glag"),
        findings=[],
        methods=format_alignment_methods(method, diagnostics.with_template),
        coords=anatomy.coords,
        swapped_scans=_find_swapped_scans(alignments),
    )
    result = result.exclude_scans([k for k, failure in enumerate(diagnostics.failures) if failure in IMAGE_FAILURES])
    return replace(result, findings=build_alignment_findings(result, diagnostics))


def _find_swapped_scans(alignments: Sequence[ScanAlignment]) -> tuple[int, ...]:
    """Return the scans with swapped hemispheres. The majority vote may attribute one scan's swap to another."""
    swaps = [alignment.hemisphere_swap for alignment in alignments if alignment.hemisphere_swap is not None]
    return tuple(
        k
        for k, alignment in enumerate(alignments)
        if alignment.reliable and any(is_hemisphere_swapped(alignment.permutation, swap) for swap in swaps)
    )


def _align_signs(result: AlignmentResult, scans: Sequence[Scan]) -> AlignmentResult:
    """Give each scan the signs of the first pooled scan."""
    signals = [scale_to_unit_variance(scan.signals) for scan in result.align_scans(scans)]
    reference = signals[int(result.pooled.argmax())]
    return replace(result, signs=np.array([estimate_relative_signs(reference, values) for values in signals]))
