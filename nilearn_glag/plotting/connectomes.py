"""Conversion of the plots' input to named matrices on common regions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag.core.edge_support import EdgeSupport
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.group import GroupResults
from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.core.region_tables import join_region_table
from nilearn_glag.core.regions import Regions, get_indexer, join_regions
from nilearn_glag.core.results import Results
from nilearn_glag.exceptions import InputError, ParameterError, RegionMismatchError
from nilearn_glag.maskers.region_names import complete_regions_table
from nilearn_glag.plotting.sessions import (
    FittedEstimator,
    as_results,
    average_by_session,
    get_comparable_sessions,
    get_joint_connectome,
    get_session_connectomes,
)

SHARED_LABEL, INFORMED_LABEL = "Shared", "Informed by the cohort"
SIGNIFICANT_LABEL = "Significant edges"
# Matrices whose typical edges differ by more than this factor are taken to be different measures. Two scans of one
# measure are well within it, and Pearson's correlations are several times the size of partial ones.
MAX_SAME_SCALE_RATIO = 3
DEFAULT_EDGE_COUNT = 200
SYMMETRY_TOLERANCE = 1e-3  # Of the strongest edge: how far the halves of a symmetric matrix may differ in a text file.


@dataclass(frozen=True)
class Connectomes:
    """Matrices on common regions.

    Attributes
    ----------
    matrices : dict of ndarray of shape (regions, regions)
        By name, with 0 on the diagonal, and NaN for missing regions.
    regions : DataFrame
        The regions table, in the matrices' order.
    measure : str
        The axis label of the values.
    same_scale : bool
        False if the matrices differ so much in scale that each needs its own colors.
    """

    matrices: dict[str, np.ndarray]
    regions: pd.DataFrame
    measure: str
    same_scale: bool = True

    @property
    def ids(self) -> list[str]:
        """The regions' IDs."""
        return list(self.regions.index)

    def select(self, *names: str) -> Self:
        """Return some of the matrices."""
        return replace(self, matrices={name: self.matrices[name] for name in names})

    def describe_regions(self, regions: pd.DataFrame | None) -> Self:
        """Update the regions table by the user's, and by the hemispheres and networks that names spell out."""
        table = join_region_table(regions, self.ids).combine_first(self.regions).loc[self.ids]
        return replace(self, regions=complete_regions_table(table))

    def add_difference(self) -> Self:
        """Add the difference of two matrices, if just two of one measure are compared."""
        compared = [name for name in self.matrices if name not in (SHARED_LABEL, INFORMED_LABEL)]
        if len(compared) != 2 or not self.same_scale:
            return self
        first, second = compared
        difference = self.matrices[second] - self.matrices[first]
        return replace(self, matrices=self.matrices | {f"{second} − {first}": difference})

    def pair_with_first(self) -> list[Self]:
        """Return each later matrix with the first."""
        first, *later = self.matrices
        if not later:
            raise ParameterError(
                "connectomes must hold at least two matrices or sessions to compare; got one.",
                code="too_few_connectomes",
                parameter="connectomes",
            )
        return [self.select(first, name) for name in later]

    def symmetrize(self) -> Self:
        """Return symmetric matrices, for plots that draw an edge once. A triangle is mirrored."""
        matrices = {}
        for name, matrix in self.matrices.items():
            filled = np.nan_to_num(matrix)
            if np.allclose(filled, filled.T, rtol=0, atol=SYMMETRY_TOLERANCE * np.abs(filled).max()):
                matrices[name] = matrix
            elif not np.tril(filled).any():
                matrices[name] = np.triu(matrix) + np.triu(matrix, 1).T
            elif not np.triu(filled).any():
                matrices[name] = np.tril(matrix) + np.tril(matrix, -1).T
            else:
                raise InputError(
                    f"{name} is not symmetric, and this plot would show only half of it. Average it with its "
                    "transpose, or use plot_matrices.",
                    code="asymmetric_matrix",
                )
        return replace(self, matrices=matrices)


type ConnectomesLike = (
    Connectomes | Results | EdgeSupport | FittedEstimator | GroupResults | Mapping[str, ArrayLike] | ArrayLike
)


def as_connectomes(source: ConnectomesLike, separately: bool = False, joint: bool = False) -> Connectomes:
    """Read a subject's or a group's results, a fitted estimator, or matrices: one, a list, or a dict by name.

    A subject's results give each session fitted alone, or its part of the ``joint`` fit. Unless ``separately``, the
    shared and the informed connectome follow.
    """
    if isinstance(source, Results | FittedEstimator):
        return _extract_connectomes(as_results(source), separately, joint)
    if joint:
        raise ParameterError(
            f"joint=True requires one subject's Results or a fitted estimator; got {type(source).__name__}.",
            parameter="joint",
        )
    if isinstance(source, Connectomes):
        return source
    if isinstance(source, EdgeSupport):
        matrices = {SIGNIFICANT_LABEL: source.significant_estimates}
        return build_connectomes(matrices, pd.DataFrame(index=source.region_ids), "Partial correlation")
    if isinstance(source, GroupResults):
        regions = source.regions.reindex(source.mean_shared.index)
        return build_connectomes({"Mean shared network": source.mean_shared}, regions, "Partial correlation")
    if isinstance(source, Mapping):
        return _join_connectomes({str(name): matrix for name, matrix in source.items()})
    items = list(source) if np.iterable(source) and not isinstance(source, pd.DataFrame) else []
    if not items or np.ndim(items[0]) < 2:
        return _join_connectomes({"Connectome": source})
    return _join_connectomes({f"Connectome {number}": matrix for number, matrix in enumerate(items, 1)})


def mask_nonsignificant_edges(data: Connectomes, source: ConnectomesLike) -> tuple[Connectomes, dict[str, Finding]]:
    """Keep the significant edges of a subject's shared connectome, and return the tests' finding by its name.

    Sessions are left whole, since selecting their edges on the pooled data would inflate their agreement.
    """
    support = as_results(source).support if isinstance(source, Results | FittedEstimator) else None
    if support is None:
        return data, {}
    name = SHARED_LABEL if SHARED_LABEL in data.matrices else next(iter(data.matrices))
    weights, estimates = data.matrices[name], np.nan_to_num(support.significant_estimates.to_numpy())
    # A significant edge that the penalty removed is drawn with its unshrunk estimate.
    masked = np.where(weights == 0, estimates, weights * (estimates != 0))
    return replace(data, matrices=data.matrices | {name: masked}), {name: support.findings[0]}


def clear_diagonal(matrix: ArrayLike) -> np.ndarray:
    """Return a copy with zeros on the diagonal, except for missing regions."""
    values = np.array(matrix, float)
    values[~np.isfinite(values)] = np.nan
    np.fill_diagonal(values, np.nan)
    missing = np.isnan(values).all(axis=1) & np.isnan(values).all(axis=0)
    np.fill_diagonal(values, np.where(missing, np.nan, 0))
    return values


def select_strongest_edges(
    matrix: np.ndarray, count: int | None = None, threshold: float | str | None = None
) -> np.ndarray:
    """Return the region pairs to draw, shape (edges, 2), weakest first: up to ``count`` of those above ``threshold``.

    ``threshold`` is nilearn's ``edge_threshold``. Without either limit, the count is `DEFAULT_EDGE_COUNT`.
    """
    if count is not None and (not isinstance(count, int | np.integer) or count < 1):
        raise ParameterError(f"n_edges must be an integer of at least 1; got {count!r}.", parameter="n_edges")
    pairs = np.argwhere(np.triu(np.abs(matrix) > 0, 1))
    sizes = np.abs(matrix[pairs[:, 0], pairs[:, 1]])
    order = np.argsort(sizes, kind="stable")
    if threshold is None:
        return pairs[order[-(count or DEFAULT_EDGE_COUNT) :]]
    if isinstance(threshold, str) and re.fullmatch(r"(100|\d?\d(\.\d*)?)%", threshold):
        is_kept = sizes > np.nanpercentile(np.abs(vectorize_edges(matrix)), float(threshold[:-1]))
    elif not isinstance(threshold, str) and threshold >= 0:
        is_kept = sizes >= threshold
    else:
        raise ParameterError(
            f'edge_threshold must be a non-negative number, or a percentile such as "99%"; got {threshold!r}.',
            parameter="edge_threshold",
        )
    return pairs[order[is_kept[order]][-(count or 0) :]]


def describe_edge_selection(matrix: np.ndarray, drawn_count: int, finding: Finding | None = None) -> str:
    """Return a note on how many edges are drawn; "" if they are all of a matrix that is not masked by a test."""
    total = np.count_nonzero(np.abs(matrix) > 0) // 2
    noun = "significant edges" if finding else "edges"
    if total > drawn_count:
        return f"Strongest {drawn_count:,} of {total:,} {noun}"
    if finding and finding.code == "edges.too_few_data":
        return f"{total:,} {noun}; too few data to tell"
    return f"No {noun}" if not total else f"{total:,} {noun}" if finding else ""


def _extract_connectomes(results: Results, separately: bool, joint: bool) -> Connectomes:
    if joint:
        fitted_jointly = get_comparable_sessions(results)
        matrices = {
            f"{name} (joint fit)" if name in fitted_jointly else name: matrix
            for name, matrix in average_by_session(results, get_joint_connectome, unreliable=True).items()
        }
    else:
        matrices = get_session_connectomes(results, unreliable=True)
    if not separately:
        if len(results.scans) > 1:
            matrices[SHARED_LABEL] = results.shared.to_numpy()
        if results.informed is not None:
            matrices[INFORMED_LABEL] = results.informed.to_numpy()
    return build_connectomes(matrices, get_regions_table(results), "Partial correlation")


def get_regions_table(results: Results) -> pd.DataFrame:
    """Return the regions table, in the order of the matrices."""
    return results.regions.reindex(results.shared.index)


def build_connectomes(matrices: Mapping[str, ArrayLike], regions: pd.DataFrame, measure: str) -> Connectomes:
    """Return matrices that are in the order of a regions table already."""
    return Connectomes({name: clear_diagonal(matrix) for name, matrix in matrices.items()}, regions, measure)


def _join_connectomes(tables: dict[str, ArrayLike]) -> Connectomes:
    """Lay matrices out on the union of their regions."""
    if not tables:
        raise ParameterError(
            "connectomes is empty. Pass at least one matrix.", code="too_few_connectomes", parameter="connectomes"
        )
    validated = {name: _validate_square_matrix(table, name) for name, table in tables.items()}
    # Matrices without IDs take those of the first that has some.
    names = sorted(validated, key=lambda name: isinstance(validated[name][1], int))
    join = join_regions([validated[name][1] for name in names])
    sizes = {len(values) for values, _ in validated.values()}
    if not join.comparable.all() or (join.by_position.any() and len(sizes) > 1):
        raise RegionMismatchError(
            "The connectomes differ in size or have no region IDs in common, so they cannot be joined. Pass DataFrames "
            "with the IDs of one atlas, or arrays of one size.",
            code="region_mismatch",
        )
    joined = {}
    for name, columns in zip(names, join.columns, strict=True):
        padded = np.pad(validated[name][0], (0, 1), constant_values=np.nan)  # So that position -1 is NaN.
        joined[name] = padded[np.ix_(columns, columns)]
    data = build_connectomes({name: joined[name] for name in tables}, pd.DataFrame(index=join.ids), "Connectivity")
    rms_weights = [np.sqrt(np.nanmean(matrix**2)) for matrix in data.matrices.values() if (np.abs(matrix) > 0).any()]
    return replace(data, same_scale=not rms_weights or max(rms_weights) <= MAX_SAME_SCALE_RATIO * min(rms_weights))


def _validate_square_matrix(table: ArrayLike, name: str) -> tuple[np.ndarray, Regions]:
    """Return a matrix with its rows in the order of its columns, and its regions."""
    shape = np.shape(table)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise InputError(
            f"A connectome must be a square matrix, a subject's or a group's results, or a fitted graphical lasso; "
            f"{name} is {type(table).__name__} of shape {shape}.",
            code="not_square_matrix",
        )
    values = np.asarray(table, float)
    if not isinstance(table, pd.DataFrame) or table.columns.equals(pd.RangeIndex(len(table))):
        return values, len(values)
    ids = deduplicate_names([str(column) for column in table.columns])
    if table.index.equals(pd.RangeIndex(len(table))):
        return values, ids
    rows = get_indexer(ids, deduplicate_names([str(row) for row in table.index]))
    if (rows < 0).any():
        raise RegionMismatchError(
            f"{name} has a column {ids[rows.argmin()]!r}, but no such row. Give both the same region IDs.",
            code="region_mismatch",
        )
    return values[rows], ids
