"""Nuisance variables between subjects: site effects that are learned from training subjects, and confounds."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nilearn_glag.core.findings import format_list
from nilearn_glag.core.typing import SubjectLike
from nilearn_glag.core.validation import is_one_scan
from nilearn_glag.exceptions import CohortError, ParameterError

MIN_SITE_SUBJECTS = 5  # The error of a site's mean then adds at most a fifth to a new subject's variance.


@dataclass(frozen=True)
class SiteEffects:
    """Each site's mean matrix, and the SD around it relative to the pooled SD.

    A site has one scale for all edges, since a sparse edge's variance cannot be estimated from a site's subjects.
    """

    means: dict[str, np.ndarray]
    scales: dict[str, float]
    grand_mean: np.ndarray

    @classmethod
    def fit(cls, matrices: np.ndarray, sites: np.ndarray) -> Self:
        """Learn the effects from ``matrices`` of shape (subjects, regions, regions)."""
        names, counts = np.unique(sites, return_counts=True)
        if small := names[counts < MIN_SITE_SUBJECTS].tolist():
            raise CohortError(
                f"Site effects need at least {MIN_SITE_SUBJECTS} training subjects at each site, and these have fewer: "
                f"{format_list(small)}. Exclude or merge them, or stratify the folds by site.",
                code="too_few_site_subjects",
                sites=small,
            )
        means = {name: matrices[sites == name].mean(axis=0) for name in names.tolist()}
        variances = np.array([matrices[sites == name].var(axis=0, ddof=1).mean() for name in names])
        pooled = np.average(variances, weights=counts - 1)
        scales = np.sqrt(np.divide(variances, pooled, out=np.ones(len(names)), where=variances > 0))
        return cls(means, dict(zip(means, scales.tolist(), strict=True)), matrices.mean(axis=0))

    def remove(self, matrices: np.ndarray, sites: np.ndarray, allow_unknown: bool) -> np.ndarray:
        """Adjust each matrix, in place and independently of the others."""
        if unknown := sorted(set(sites.tolist()) - set(self.means)):
            text = f"No training subject is from these sites, so their effects are unknown: {format_list(unknown)}."
            if not allow_unknown:
                raise CohortError(
                    f'{text} Stratify the folds by site, or use unknown_sites="warn" to leave them unadjusted.',
                    code="unknown_site",
                    sites=unknown,
                )
            warnings.warn(f"{text} Their subjects were not adjusted.", stacklevel=2)
        for matrix, site in zip(matrices, sites, strict=True):
            if site in self.means:
                matrix[...] = self.grand_mean + (matrix - self.means[site]) / self.scales[site]
        return matrices


def split_subjects_and_sites(
    X: Iterable[SubjectLike], sites: ArrayLike | None
) -> tuple[list[SubjectLike], np.ndarray | None]:
    """Return the subjects and their site labels as strings. ``X`` may be a table with columns "scans" and "site"."""
    if isinstance(X, pd.DataFrame) and {"scans", "site"} <= set(X.columns):
        if sites is not None:
            raise ParameterError('Pass either sites or the column "site" of X; got both.', parameter="sites")
        table = pd.DataFrame(X)
        X, sites = table["scans"].tolist(), table["site"]
    subjects: list[SubjectLike] = [X] if is_one_scan(X) else list(X)
    if sites is None:
        return subjects, None
    labels = np.asarray(sites, object)
    if labels.shape != (len(subjects),) or pd.isna(labels).any():
        raise ParameterError(
            f"sites must have a label for each of the {len(subjects)} subjects; got shape {labels.shape} with "
            f"{np.sum(pd.isna(labels))} missing.",
            parameter="sites",
        )
    return subjects, labels.astype(str)


def encode_confounds(confounds: ArrayLike, subject_count: int) -> np.ndarray:
    """Return a numeric matrix of shape (subjects, regressors), with indicators for text and categorical columns."""
    table = pd.DataFrame(confounds).infer_objects()
    if len(table) != subject_count or table.isna().to_numpy().any():
        raise ParameterError(
            f"confounds must have a complete row for each of the {subject_count} subjects; got {len(table)} rows "
            f"with {table.isna().to_numpy().sum()} missing values.",
            parameter="confounds",
        )
    return np.asarray(pd.get_dummies(table, drop_first=True), float)
