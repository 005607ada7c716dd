"""The mean region features of a cohort, as an external reference for alignment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nilearn_glag._utils.time_series import zscore_columns
from nilearn_glag.alignment.edge_features import normalize_mean_row_norm
from nilearn_glag.alignment.region_features import RegionFeatures, average_region_features
from nilearn_glag.exceptions import CohortError

# Subjects whose signatures are stored, to estimate each feature's reliability between subjects.
MAX_EXAMPLE_SUBJECTS = 12


@dataclass(frozen=True)
class CohortReference:
    """The mean features of a cohort. The field names are keys of the stored template format.

    Attributes
    ----------
    edges : ndarray of shape (regions, regions)
    halves : ndarray of shape (2, regions, regions)
        The edges of the even and of the odd subjects.
    signatures : ndarray of shape (regions, features)
    examples : ndarray of shape (some subjects, regions, features)
        The signatures of the first few subjects.
    counts : ndarray of shape (regions,)
        How many subjects have a signal in each region.
    stabilities, freedoms : ndarray of shape (subjects,)
        The ``stability`` and ``dof`` of each subject's `RegionFeatures`.
    """

    edges: np.ndarray
    halves: np.ndarray
    signatures: np.ndarray
    examples: np.ndarray
    counts: np.ndarray
    stabilities: np.ndarray
    freedoms: np.ndarray

    def to_region_features(self) -> RegionFeatures:
        """Return the features to align to. Their replicates are different subjects."""
        replicates = np.array([self.examples, np.roll(self.examples, 1, axis=0)])
        stability, dof = float(self.stabilities.mean()), float(self.freedoms.sum())
        return RegionFeatures(self.edges, self.signatures, replicates, self.halves, self.counts > 0, stability, dof)


def build_cohort_reference(subjects: Iterable[Sequence[RegionFeatures]]) -> CohortReference:
    """Average the subjects with equal weights. Each has one `RegionFeatures` for each scan."""
    signatures = counts = np.zeros((), np.float32)
    halves: list[np.ndarray] = [np.zeros((), np.float32)] * 2
    examples: list[np.ndarray] = []
    stabilities, dofs = [], []
    for index, features in enumerate(subjects):
        subject = average_region_features(features)
        halves[index % 2] = halves[index % 2] + subject.edges
        signatures, counts = signatures + subject.signatures, counts + subject.present
        stabilities.append(subject.stability)
        dofs.append(subject.dof)
        if len(examples) < MAX_EXAMPLE_SUBJECTS:
            examples.append(subject.signatures)
    if not examples:
        raise CohortError("A template needs at least one subject; got none.", code="too_few_subjects")
    # Rescale, so that a region that few subjects have is not attenuated.
    scales = np.maximum(counts, 1)
    halves = [half / np.minimum.outer(scales, scales) for half in halves]
    return CohortReference(
        normalize_mean_row_norm(halves[0] + halves[1]),
        np.array([normalize_mean_row_norm(half) for half in halves]),
        zscore_columns(signatures / scales[:, None]),
        np.array(examples, np.float32),
        counts,
        np.array(stabilities),
        np.array(dofs),
    )
