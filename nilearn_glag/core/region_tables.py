"""Region tables: DataFrames indexed by region ID, with any of `REGION_TABLE_COLUMNS`. All their joins are here."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import format_list
from nilearn_glag.core.regions import Regions, get_indexer, get_labels, join_regions
from nilearn_glag.exceptions import ParameterError, RegionMismatchError

REGION_TABLE_COLUMNS = ["name", "network", "hemisphere", "x", "y", "z"]
NO_NETWORK = "other"
MIN_SHARED_ID_FRACTION = 0.75  # The fraction of a subject's regions that the most common atlas must have.
CENTROID_TOLERANCE_MM = 1  # The maximum difference in a centroid's coordinates between copies of one atlas.


def find_best_rows(candidates: Iterable[np.ndarray]) -> np.ndarray:
    """Return the indexer that matches the most regions; the first one wins a tie."""
    return max(candidates, key=lambda rows: (rows >= 0).sum())


def select_rows(table: pd.DataFrame, rows: np.ndarray, ids: Iterable[str]) -> pd.DataFrame:
    """Return ``rows`` of a table, indexed by ``ids``. Row -1 is NaN."""
    return table.reset_index(drop=True).reindex(rows).set_axis(list(ids))


def select_region_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return those of `REGION_TABLE_COLUMNS` that have any value."""
    return table.filter(REGION_TABLE_COLUMNS).dropna(axis=1, how="all")


def check_regions_listed(rows: np.ndarray, ids: Sequence[str], source: str, remedy: str) -> None:
    """Raise if the table called ``source`` has no row (-1) for any of ``ids``."""
    if missing := [ids[index] for index in np.flatnonzero(rows < 0).tolist()]:
        raise RegionMismatchError(
            f"{source} lacks {len(missing)} of {len(ids)} regions ({format_list(missing)}). {remedy}",
            code="missing_regions",
            regions=missing,
        )


def join_region_table(
    table: pd.DataFrame | None, regions: Regions, parameter: str = "regions", *, complete: bool = False
) -> pd.DataFrame:
    """Return a user's table with one row for each region: joined on its index, on its names, or by position.

    Regions that the table lacks are NaN or, with ``complete``, an error. ``parameter`` names the table in errors.
    """
    ids, is_positional = get_labels(regions), isinstance(regions, int)
    if table is None or (isinstance(table, pd.DataFrame) and table.columns.empty):
        return pd.DataFrame(index=ids)
    if not isinstance(table, pd.DataFrame):
        raise ParameterError(
            f"{parameter} must be a DataFrame indexed by region ID; got {type(table).__name__}.", parameter=parameter
        )
    rows = get_indexer(ids, table.index)
    has_ids = not table.index.equals(pd.RangeIndex(len(table))) or (len(table) == len(ids) and (rows >= 0).all())
    if not has_ids:
        rows = get_indexer(ids, table.get("name", []))
    # Regions without IDs are numbered from 1, which an atlas with gaps in its labels would match only in part.
    needs_full_match = is_positional or (complete and not has_ids)
    by_position = (rows < 0).any() if needs_full_match else not has_ids and (rows < 0).all()
    if len(table) != len(ids) and (by_position or is_positional):
        raise RegionMismatchError(
            f"{parameter} must have one row for each of the {len(ids)} regions; got {len(table)}. Index it by the "
            "scans' region IDs, or give its rows in the order of the scans' columns.",
            code="region_count_mismatch",
            parameter=parameter,
        )
    if by_position:
        return table.set_axis(ids)
    if complete or (rows < 0).all():
        check_regions_listed(rows, ids, parameter, "Index it by the region IDs of the time series' parcellation.")
    if (rows < 0).any() and "0" not in ids:
        _check_not_row_numbers(table, parameter)
    return select_rows(table, rows, ids)


def tabulate_edge_regions(regions: pd.DataFrame) -> pd.DataFrame:
    """Return the IDs, names and networks of each edge's regions, as far as the regions table has them."""
    known = {"region": regions.index.to_series()} | {key: regions[key] for key in ("name", "network") if key in regions}
    ends = np.triu_indices(len(regions), 1)
    return pd.DataFrame({f"{key}_{end + 1}": known[key].array[ends[end]] for key in known for end in range(2)})


def merge_region_tables(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the union of the subjects' region tables, which must describe one atlas."""
    id_lists = pd.Series({subject: tuple(table.index) for subject, table in tables.items()})
    distinct = list(id_lists.value_counts().index)  # The most common first.
    reference = next(subject for subject, ids in id_lists.items() if ids == distinct[0])
    centroids = tables[reference].reindex(columns=list("xyz")).to_numpy(float)
    for subject, table in tables.items():
        rows = get_indexer(table.index, distinct[0])
        shifts = table.reindex(columns=list("xyz")).to_numpy(float)[rows >= 0] - centroids[rows[rows >= 0]]
        if np.mean(rows >= 0) < MIN_SHARED_ID_FRACTION or (np.abs(shifts) > CENTROID_TOLERANCE_MM).any():
            raise RegionMismatchError(
                f"{reference} and {subject} were fitted with different atlases: their region IDs or centroids differ. "
                "Rerun the participant level for all subjects with one atlas.",
                code="atlas_mismatch",
                subjects=[reference, subject],
            )
    ids = join_regions(distinct).ids
    renamed = [table.set_axis(np.array(ids)[get_indexer(table.index, ids)]) for table in tables.values()]
    return select_region_columns(pd.concat(renamed).groupby(level=0).first().reindex(ids))


def _check_not_row_numbers(table: pd.DataFrame, parameter: str) -> None:
    """Reject an index of row numbers from 0, as a sorted table has: each would match the preceding region."""
    cells = table[table.index.map(str) == "0"].to_numpy().ravel()
    if len(cells) and "background" not in [str(cell).lower() for cell in cells]:
        raise RegionMismatchError(
            f"{parameter} has an entry for 0, which is not a region ID, so it may be indexed by row numbers. Index it "
            "by region ID, or give its entries in the order of the regions.",
            code="ambiguous_index",
            parameter=parameter,
        )
