"""Tables of confounds, and fMRIPrep's in particular."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.bids import find_associated_file, match_bids_pattern
from nilearn_glag.io.files import StrPath, read_text, require_file
from nilearn_glag.io.number_parsing import MISSING_VALUE_TOKENS
from nilearn_glag.io.tables import AUTO_GENERATED_HEADING, read_table

# fMRIPrep's file names since 20.2, since 1.2, and before.
FMRIPREP_CONFOUNDS_PATTERNS = (
    "*_desc-confounds_timeseries.tsv",
    "*_desc-confounds_regressors.tsv",
    "*_bold_confounds.tsv",
)
TRANSLATION_COLUMNS = ("trans_x", "trans_y", "trans_z")  # In mm.
ROTATION_COLUMNS = ("rot_x", "rot_y", "rot_z")  # In radians.
MOTION_COLUMNS = (*TRANSLATION_COLUMNS, *ROTATION_COLUMNS)
HEAD_RADIUS_MM = 50  # Turns a rotation into a displacement (Power et al., 2012).
PIPELINE_HEADER = re.compile(r"[a-z]\w*(\t[a-z]\w*)+")
SINGLE_NUMBER = re.compile(r"[-−+]?\d+(,\d+)?([eE][-+]?\d+)?")  # With a decimal comma, it may be two integers.
UNAMBIGUOUS_DECIMAL_COMMA = re.compile(r"^[-−]0,|,0\d")
BINARY_PAIRS = {"0,0", "0,1", "1,0", "1,1"}
_UNNUMBERED_COLUMNS = (*MOTION_COLUMNS, "csf", "white_matter", "global_signal", "framewise_displacement", "std_dvars")
_NUMBERED_COLUMNS = ("cosine", "a_comp_cor_", "c_comp_cor_", "non_steady_state_outlier")
# fMRIPrep's columns by lowercase name without punctuation, which is stable across its versions.
_COLUMNS_BY_NORMALIZED_NAME = {
    name.replace("_", ""): name for name in (*_UNNUMBERED_COLUMNS, *_NUMBERED_COLUMNS)
} | dict(zip("xyz", TRANSLATION_COLUMNS, strict=True))


def read_confounds(path: StrPath) -> pd.DataFrame:
    """Read a table with one row for each volume, with or without a header."""
    file = require_file(path)
    lines = read_text(file).splitlines()
    if (plain := _parse_plain_tsv(lines)) is not None:
        return plain
    table = read_table(file, ";" if _is_one_column_with_decimal_commas(lines, file) else None)
    header, cells = table.split_header()
    names = header or [str(j + 1) for j in range(cells.shape[1])]
    kept = [j for j, name in enumerate(names) if not AUTO_GENERATED_HEADING.fullmatch(name)]
    names = [names[j] for j in kept]
    return pd.DataFrame(table.to_numeric(cells.iloc[:, kept], names), columns=names)


def find_confounds_file(image: Path) -> Path | None:
    """Return the confounds file of an image, from any version of fMRIPrep."""
    return next(filter(None, (find_associated_file(image, pattern) for pattern in FMRIPREP_CONFOUNDS_PATTERNS)), None)


def to_fmriprep_table(table: pd.DataFrame, path: Path) -> pd.DataFrame | None:
    """Return an fMRIPrep table with the current column names, or None for a custom selection of confounds."""
    table = table.rename(columns=_normalize_column_name)
    columns = set(table.columns)
    has_motion = not columns.isdisjoint(MOTION_COLUMNS)
    quality_measure_count = len(columns & {"framewise_displacement", "std_dvars"})
    has_fmriprep_name = any(
        match_bids_pattern(path, pattern) for pattern in FMRIPREP_CONFOUNDS_PATTERNS
    ) and not columns.isdisjoint(_UNNUMBERED_COLUMNS)
    if not (has_fmriprep_name or has_motion + quality_measure_count >= 2):
        return None
    repeated = table.columns[table.columns.duplicated() & table.columns.isin(_UNNUMBERED_COLUMNS)]
    if len(repeated):
        raise FileFormatError(f"{path} has two columns for {repeated[0]!r}. Remove one.", code="duplicate_entry")
    if "framewise_displacement" not in columns and columns >= set(MOTION_COLUMNS):
        table = table.assign(framewise_displacement=compute_framewise_displacement(table))
    return table


def compute_framewise_displacement(table: pd.DataFrame) -> pd.Series:
    """Return each volume's displacement in mm from `MOTION_COLUMNS`; NaN for the first volume."""
    steps = table[list(MOTION_COLUMNS)].diff().abs()
    steps[list(ROTATION_COLUMNS)] *= HEAD_RADIUS_MM
    return steps.sum(axis=1, skipna=False)


def _parse_plain_tsv(lines: list[str]) -> pd.DataFrame | None:
    """Parse a plain header above tab-separated numbers, several times faster than `read_table`; else return None."""
    if len(lines) < 2 or not lines[1] or not PIPELINE_HEADER.fullmatch(lines[0]):
        return None
    names = lines[0].split("\t")
    if any(AUTO_GENERATED_HEADING.fullmatch(name) or name in MISSING_VALUE_TOKENS for name in names):
        return None
    try:
        values = np.loadtxt([line.replace("n/a", "nan") for line in lines[1:]], delimiter="\t", comments=None, ndmin=2)
        return None if np.isinf(values).any() else pd.DataFrame(values, columns=names)
    except ValueError:  # `read_table` reports the invalid cell.
        return None


def _is_one_column_with_decimal_commas(lines: list[str], path: Path) -> bool:
    """Return whether a line such as "0,75" is one number, and not two."""
    nonempty = [line.strip() for line in lines if line.strip().lower() not in MISSING_VALUE_TOKENS]
    headings = list(takewhile(lambda line: not SINGLE_NUMBER.fullmatch(line), nonempty))
    numbers = [line for line in nonempty[len(headings) :] if not line.startswith("#")]
    with_comma = [line for line in numbers if "," in line]
    if not all(map(SINGLE_NUMBER.fullmatch, numbers)) or BINARY_PAIRS.issuperset(with_comma):
        return False
    if any(map(UNAMBIGUOUS_DECIMAL_COMMA.search, with_comma)):
        return True
    if not headings:
        raise FileFormatError(
            f"{path}: {with_comma[0]!r} may be one number with a decimal comma, or two integers. "
            "Add a header that names each column.",
            code="ambiguous_number",
        )
    return "," not in headings[-1]


def _normalize_column_name(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    stem = letters.rstrip("0123456789")
    current, number = _COLUMNS_BY_NORMALIZED_NAME.get(stem), letters.removeprefix(stem)
    if current is None or bool(number) != (current in _NUMBERED_COLUMNS):
        return name.lower()
    return current + number
