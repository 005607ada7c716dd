"""Names, hemispheres and networks of regions, from lookup tables and from the names themselves."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from nilearn_glag.core.findings import format_list
from nilearn_glag.core.names import deduplicate_names, parse_hemisphere
from nilearn_glag.core.region_tables import REGION_TABLE_COLUMNS, check_regions_listed, find_best_rows, select_rows
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.exceptions import RegionMismatchError
from nilearn_glag.io.bids import find_files, parse_entities
from nilearn_glag.maskers.anatomy import MIN_LATERAL_OFFSET_MM

# As in Schaefer's 7Networks_LH_Vis_1. Without that prefix, LH_Amygdala is not a network.
YEO_NETWORK = re.compile(
    r"(?:\d+[Nn]etworks_[LR]H_|[LR]H_(?=Vis|SomMot|DorsAttn|SalVentAttn|Limbic|Cont|Default|TempPar))([A-Za-z]+)(?:_|$)"
)
MAX_HEMISPHERE_MISMATCH_FRACTION = 0.1  # Allows for errors in a published table, and an L that means "lateral".
MAX_PARENT_DEPTH = 3  # A table may lie above its atlas, as far up as the root is from sub-1/ses-1/anat.


def find_lookup_table(atlas: Path) -> Path | None:
    """Return the BIDS lookup table of an atlas: the nearest that has only the atlas's entities, and most of them."""
    stem, entities = atlas.name.split(".")[0], parse_entities(atlas)
    suffixes = ("probseg", "dseg") if stem.endswith("_probseg") else ("dseg", "probseg")  # The first wins a tie.

    def is_atlas_table(table: Path) -> bool:
        table_entities = parse_entities(table)
        names_an_atlas = not table_entities.keys().isdisjoint(("atlas", "seg", "desc"))
        return table.stem == stem or (names_an_atlas and table_entities.items() <= entities.items())

    for directory in atlas.absolute().parents[: MAX_PARENT_DEPTH + 1]:
        candidates = [table for suffix in suffixes for table in find_files(directory, f"*_{suffix}.tsv")]
        tables = list(filter(is_atlas_table, candidates))
        if tables:
            return max(tables, key=lambda table: len(parse_entities(table)))
    return None


def extract_fetched_regions(fetched: Bunch, ids: list[str]) -> pd.DataFrame | None:
    """Return the region table in what one of nilearn's fetchers returned, for the atlas's region IDs."""
    if "map_left" in fetched:  # Both hemispheres share its labels, and the regions have their names already.
        return None
    if fetched.get("lut") is not None:
        return _convert_nilearn_lut(fetched["lut"])
    labels = fetched.get("labels")
    if labels is None:
        return None
    if isinstance(labels, pd.DataFrame):  # DiFuMo
        columns = {"difumo_names": "name", "yeo_networks7": "network"}
        table = labels.rename(columns=columns).filter(REGION_TABLE_COLUMNS)
    else:
        names = [name.decode() if isinstance(name, bytes) else str(name) for name in labels]
        table = pd.DataFrame({"name": names[1:] if names and names[0].lower() == "background" else names})
    if len(table) != len(ids):
        raise RegionMismatchError(
            f"The atlas has {len(ids)} regions and {len(table)} labels. Pass a lookup table as labels.",
            code="region_count_mismatch",
        )
    if fetched.get("networks") is not None and len(fetched["networks"]) == len(ids):  # MSDL
        table["network"] = list(fetched["networks"])
    if fetched.get("region_coords") is not None:
        table[list("xyz")] = pd.DataFrame(fetched["region_coords"]).to_numpy(float)
    return table.set_axis(ids)


def _convert_nilearn_lut(lut: pd.DataFrame) -> pd.DataFrame:
    """Return nilearn's lookup table, with its columns "index" and "name", as a region table."""
    table = lut.filter(REGION_TABLE_COLUMNS).set_axis(lut["index"].astype(float).astype(int).astype(str).to_list())
    return table[table["name"].astype(str).str.lower() != "background"]


def match_lookup_rows(
    regions: pd.DataFrame, table: pd.DataFrame, source: str, by_order: bool, has_positional_ids: bool
) -> np.ndarray:
    """Return the row of a lookup table for each of an atlas's regions.

    A table with one row for each region is joined by position if it has no labels or, with ``by_order``, for maps.
    """
    by_label = get_indexer(regions.index, table.index)
    candidates = [by_label]
    if "name" in regions and regions["name"].is_unique:  # The keys of a label file need not be the table's numbers.
        by_name = [get_indexer(regions["name"], table[key]) for key in ("cifti_label", "name") if key in table]
        candidates = [*by_name, by_label]
    if (by_order or has_positional_ids) and len(table) == len(regions):
        candidates.append(np.arange(len(table)))
    rows = find_best_rows(candidates)
    remedy = "Pass this atlas's own lookup table with --labels, or complete it."
    check_regions_listed(rows, list(regions.index), source, remedy)
    if has_positional_ids and rows is by_label:
        check_no_extra_rows(table, rows.max(), source)
    return rows


def merge_lookup_table(regions: pd.DataFrame, table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Return the regions updated by their ``rows`` of a lookup table, followed by the table's other regions."""
    joined = select_rows(table, rows, regions.index)
    if "name" in regions and "cifti_label" not in joined:
        joined = joined.assign(cifti_label=regions["name"])
    others = table.drop(index=[*table.index[rows], *regions.index], errors="ignore")
    return pd.concat([joined.combine_first(regions).loc[regions.index], others])


def check_no_extra_rows(unnumbered: pd.DataFrame, last_row: int, source: str) -> None:
    """Reject an unnumbered list with more rows than regions: an extra first line would shift every name."""
    if last_row < len(unnumbered) - 1:
        first_name = unnumbered["name"].iloc[0] if "name" in unnumbered else ""
        raise RegionMismatchError(
            f"{source} has {len(unnumbered)} rows and no column of labels, but the regions end at {last_row + 1}. "
            f"If its first row ({first_name!r}) is a title or the background, remove it. Otherwise add a column "
            "headed index, with each region's label.",
            code="region_count_mismatch",
        )


def check_hemispheres(regions: pd.DataFrame, rows: pd.DataFrame, in_mni: bool, source: str) -> None:
    """Reject lookup ``rows`` that contradict the hemispheres of many ``regions``, as a finer atlas's table does."""
    named = complete_regions_table(rows).set_axis(regions.index)
    if "hemisphere" not in named:
        return
    if "hemisphere" in regions:
        atlas_hemispheres = regions["hemisphere"].dropna()
    elif in_mni and "x" in regions:
        atlas_hemispheres = (regions["x"][regions["x"].abs() > MIN_LATERAL_OFFSET_MM] > 0).map(
            {False: "left", True: "right"}
        )
    else:
        return
    table_hemispheres = named["hemisphere"][atlas_hemispheres.index].dropna()
    mismatched = table_hemispheres.index[
        table_hemispheres.to_numpy() != atlas_hemispheres[table_hemispheres.index].to_numpy()
    ]
    if len(mismatched) > max(1, MAX_HEMISPHERE_MISMATCH_FRACTION * len(table_hemispheres)):
        raise RegionMismatchError(
            f"{source} assigns {len(mismatched)} regions ({format_list(mismatched)}) to the opposite hemisphere. "
            "Pass this atlas's own table with --labels or, if it is, check the atlas for a left-right flip.",
            code="hemisphere_mismatch",
        )


def complete_regions_table(table: pd.DataFrame) -> pd.DataFrame:
    """Add the hemispheres and networks parsed from the names or IDs, and make the names unique."""
    table = table.dropna(axis=1, how="all").copy()
    names = pd.Series(table.index, table.index, dtype=object)
    if "name" in table:
        names = table["name"].astype(object).fillna(names).astype(str)
    for column, parse in (("hemisphere", parse_hemisphere), ("network", _parse_network)):
        parsed = names.map(parse).astype(object)
        table[column] = table[column].astype(object).fillna(parsed) if column in table else parsed
    if "name" in table:
        needs_side = names.duplicated(keep=False) & table["hemisphere"].notna()
        prefixes = [f"{side[0].upper()}_" for side in table["hemisphere"][needs_side]]
        names[needs_side] = prefixes + names[needs_side]
        table["name"] = deduplicate_names(list(names))
    return table.dropna(axis=1, how="all")


def _parse_network(name: str) -> str | None:
    found = YEO_NETWORK.match(name)
    return found[1] if found else None
