"""Identifying the columns of a table of regions by their headings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.io.number_parsing import is_number
from nilearn_glag.io.tables import AUTO_GENERATED_HEADING, Table, normalize_heading

# Headings as `normalize_heading` spells them, in order of precedence.
REGION_NOUNS = ("roi", "region", "parcel", "label", "node", "area", "structure")
ID_HEADINGS = (
    *(noun + word for word in ("index", "id", "idx", "number", "no", "label") for noun in ("", *REGION_NOUNS)),
    *("value", "key", "intensity", "component", *REGION_NOUNS),
)
NAME_HEADINGS = (
    *(noun + word for word in ("name", "names", "label", "labels") for noun in ("", *REGION_NOUNS)),
    *REGION_NOUNS,
)
NETWORK_HEADINGS = (
    *("network", "networklabel", "networkname", "netname", "networks", "community", "communityyeo"),
    *("yeonetworks7", "yeo7", "yeo7network", "yeonetwork", "yeonetworks17", "yeo17", "system"),
)
HEMISPHERE_HEADINGS = ("hemisphere", "hemi", "side", "lr")
COORDINATE_HEADINGS = (("x", "y", "z"), ("r", "a", "s"))
AXIS_QUALIFIER = re.compile(r"mni|centroid|coord(inate)?s?|cog|mm")  # As in "x.mni" and "centroid_x".
HEMISPHERE_ALIASES = {"l": "left", "lh": "left", "left": "left", "r": "right", "rh": "right", "right": "right"}
MISSING_TEXT_TOKENS = ("", "-", "n/a", "N/A")  # Not "NA", which is the nucleus accumbens.


@dataclass(frozen=True)
class RegionColumns:
    """A table's cells below its header, and the position of each column, from 1, by the key of its heading."""

    table: Table
    cells: pd.DataFrame
    column_numbers: dict[str, int]

    @classmethod
    def from_header(cls, header: list[str] | None, cells: pd.DataFrame, table: Table) -> RegionColumns:
        """Key the columns by their headings; one without a heading is "column 1", and so on."""
        keys = [
            f"column {number}" if AUTO_GENERATED_HEADING.fullmatch(heading) else normalize_heading(heading)
            for heading, number in zip(header or [""] * cells.shape[1], cells.columns, strict=True)
        ]
        return cls(table, cells, dict(zip(deduplicate_names(keys), cells.columns, strict=True)))

    def __getitem__(self, key: str) -> pd.Series:
        return self.cells[self.column_numbers[key]]

    def select_cells(self, keys: Iterable[str]) -> pd.DataFrame:
        """Return the cells of these columns."""
        return self.cells[[self.column_numbers[key] for key in keys]]

    def is_text_column(self, key: str) -> bool:
        """Return whether most of a column's cells are not numbers."""
        return bool(2 * is_number(self[key].to_numpy()).sum() < len(self.cells))

    def is_row_counter(self, key: str, start: int) -> bool:
        """Return whether a column numbers the rows."""
        return list(self[key]) == [str(start + row) for row in range(len(self.cells))]

    def find_column(self, headings: Iterable[str], is_text: bool | None = None) -> str | None:
        """Return the first of the keys that the table has; ``is_text`` restricts it to text or numeric columns."""
        present = (key for key in headings if key in self.column_numbers)
        return next((key for key in present if is_text is None or is_text == self.is_text_column(key)), None)

    @property
    def coordinate_keys(self) -> list[str]:
        """The keys of the three columns of coordinates, or none."""
        plain = {AXIS_QUALIFIER.sub("", key): key for key in self.column_numbers} | {
            key: key for key in self.column_numbers
        }
        return next(([plain[axis] for axis in axes] for axes in COORDINATE_HEADINGS if plain.keys() >= set(axes)), [])

    def to_regions_table(self, name: str | None) -> pd.DataFrame:
        """Return the columns of a region table that the file has, row by row; ``name`` is the key of the names."""
        keys = {
            "name": name,
            "network": self.find_column(NETWORK_HEADINGS),
            "hemisphere": self.find_column(HEMISPHERE_HEADINGS, is_text=True),
            "cifti_label": self.find_column(["ciftilabel"]),
        }
        regions = pd.DataFrame({field: self[key] for field, key in keys.items() if key}, self.cells.index)
        if "hemisphere" in regions:
            regions["hemisphere"] = regions["hemisphere"].str.lower().map(HEMISPHERE_ALIASES)
        regions = regions.mask(regions.isin(MISSING_TEXT_TOKENS)).dropna(axis=1, how="all").infer_objects()
        if self.coordinate_keys:
            regions[["x", "y", "z"]] = self.table.to_numeric(self.select_cells(self.coordinate_keys))
        return regions.reset_index(drop=True)
