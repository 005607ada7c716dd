"""BIDS ``participants.tsv``, and equivalent spreadsheets."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nilearn_glag.core.coded_values import find_missing_value_codes, has_category_codes
from nilearn_glag.core.names import deduplicate_names
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.bids import JsonValue, get_sidecar_path, read_json
from nilearn_glag.io.files import StrPath, report_unknown_format, require_file
from nilearn_glag.io.number_parsing import coerce_numbers, is_missing, is_number, normalize_id
from nilearn_glag.io.tables import AUTO_GENERATED_HEADING, Table, normalize_heading, read_table

# In order of precedence.
PARTICIPANT_ID_HEADINGS = ("participantid", "participant", "subjectid", "subid", "subject", "sub", "id")
MISSING_LEVEL = re.compile(r"(?i)missing( (data|values?))?|n/a|not (available|collected|applicable)|no data")


def read_participants(path: StrPath, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Return one row for each participant, indexed by "sub-X". Numbers are floats, and what is missing is NaN.

    ``columns`` are found in any letter case, and are rejected if they mix numbers with words, hold an undeclared code
    for missing values, or differ between a participant's rows. By default all are returned but those that differ, such
    as a session's. Category codes, known by the sidecar's "Levels" or by the column's name, are categorical text.
    """
    file = require_file(path)
    with report_unknown_format(file, "a table with a column participant_id (.tsv, .csv)"):
        table = read_table(file)
        header, cells = table.split_known_header(PARTICIPANT_ID_HEADINGS)
        keys = [normalize_heading(name) for name in header or []]
        id_column = next((keys.index(key) for key in PARTICIPANT_ID_HEADINGS if key in keys), None)
        if header is None or id_column is None:
            raise FileFormatError(
                f"{file} has no column participant_id. Give the column of subjects that heading.", code="missing_column"
            )
    ids = cells.iloc[:, [id_column]]
    table.reject_invalid_cells(ids.to_numpy() == "", ids, None, "is not a participant")
    subjects = pd.Index([re.sub(r"(?i)^(sub-)?", "sub-", label) for label in ids.iloc[:, 0]], name="participant_id")

    names = deduplicate_names(header)
    others = [name for name in names if name != names[id_column] and not AUTO_GENERATED_HEADING.fullmatch(name)]
    selected = others if columns is None else list(columns)
    sidecar_path = get_sidecar_path(file)
    sidecar = read_json(sidecar_path) if sidecar_path.is_file() else {}
    descriptions = {key.casefold(): value for key, value in sidecar.items() if isinstance(value, dict)}
    participants = pd.DataFrame(index=subjects.unique())
    for name, position in zip(selected, get_indexer(selected, names), strict=True):
        if position < 0:
            raise FileFormatError(
                f"{file} has no column {name!r}. Choose among {', '.join(others) or 'none'}.", code="missing_column"
            )
        description = descriptions.get(name.casefold(), {})
        values = _parse_column(table, cells.iloc[:, [position]], names[position], description, columns is not None)
        by_subject = pd.Series(values, subjects).groupby(level=0)
        disagreeing = by_subject.nunique() > 1
        if not disagreeing.any():
            participants[name] = by_subject.first()
        elif columns is not None:
            raise FileFormatError(
                f"{file} has several rows for {disagreeing.idxmax()}, which differ in {name}. Keep one row for each "
                "participant.",
                code="duplicate_entry",
            )
    return participants


def _parse_column(
    table: Table, column: pd.DataFrame, name: str, description: dict[str, JsonValue], strict: bool
) -> np.ndarray | pd.Categorical:
    """Return numbers, category codes, or text in which "Patient" and "patient" have the more common spelling."""
    levels, missing_levels = _split_levels(description)
    codes = column.iloc[:, 0].map(normalize_id)
    present = ~is_missing(codes.to_numpy()) & ~codes.isin(missing_levels).to_numpy()
    if codes[present].isin(levels).mean() > 0.5 and is_number(codes.to_numpy()).any():  # Not only a scale's anchors.
        return pd.Categorical(codes.where(present))
    text = np.where(present, column.to_numpy()[:, 0], "")
    is_code = find_missing_value_codes(coerce_numbers(text))
    if strict and is_code.any():
        raise FileFormatError(
            f"{table.path}, line {column.index[is_code][0]}: {name} is {text[is_code][0]}, which looks like a code for "
            'a missing value. Replace it with n/a, or describe it as "missing" in the column\'s "Levels" in '
            f"{get_sidecar_path(table.path).name}. If it is a measurement, rescale the column.",
            code="missing_value_code",
            column=name,
        )
    present &= ~is_code
    numeric = is_number(text[present])
    if numeric.all() or (strict and numeric.mean() > 0.5):  # A typing error must not turn ages into categories.
        values = table.to_numeric(column.where(present[:, None], ""), [name])[:, 0]
        if "Units" not in description and has_category_codes(name, values):
            return pd.Categorical([None if np.isnan(value) else f"{value:.0f}" for value in values])
        return values
    spellings = {word.casefold(): word for word, _ in reversed(Counter(text).most_common())}
    words = [spellings[word.casefold()] for word in text]
    return np.where(present, np.array(words, object), np.nan)


def _split_levels(description: dict[str, JsonValue]) -> tuple[set[str], set[str]]:
    """Return a column's levels in the sidecar, and those that it describes as missing."""
    levels = description.get("Levels")
    if not isinstance(levels, dict):
        return set(), set()
    meanings = {
        normalize_id(code): str(level.get("Description") if isinstance(level, dict) else level)
        for code, level in levels.items()
    }
    return set(meanings), {code for code, meaning in meanings.items() if MISSING_LEVEL.fullmatch(meaning)}
