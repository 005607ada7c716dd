"""A user's subjects, and their rows of a design table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from nilearn_glag._utils.progress import track_progress
from nilearn_glag.core.cohort import ScanRecord, ScanStore
from nilearn_glag.core.findings import format_list
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.typing import SubjectLike
from nilearn_glag.exceptions import ParameterError
from nilearn_glag.qc.cohort import screen_runs

PARTICIPANT_ID = "participant_id"

type GroupLike = Iterable[SubjectLike] | Mapping[str, SubjectLike]


@dataclass(frozen=True)
class SubjectList:
    """Subjects as the user passed them, none of which has been loaded. ``subjects[key]`` is a subject."""

    subjects: Mapping[Hashable, SubjectLike]
    keys: list[Hashable]
    by_id: bool
    suffix: str  # Of the subjects' names, such as " of controls".

    @property
    def ids(self) -> list[str]:
        """The user's IDs or, without them, names that number the subjects from 1."""
        if self.by_id:
            return [str(key) for key in self.keys]
        return [f"subject {number}{self.suffix}" for number in range(1, len(self.keys) + 1)]

    def load_scans(self, store: ScanStore, verbose: int = 0) -> list[list[ScanRecord]]:
        """Access each subject once, and screen and store its runs."""
        return [
            screen_runs(self.subjects[key], f"Subject {key if self.by_id else number}{self.suffix}", store)
            for number, key in enumerate(track_progress(self.keys, "Screening subjects", verbose), 1)
        ]


def list_subjects(subjects: GroupLike, parameter: str, suffix: str = "") -> SubjectList:
    """Index a list, mapping or Series of subjects."""
    if isinstance(subjects, Scan | str) or getattr(subjects, "ndim", None) == 2 or not isinstance(subjects, Iterable):
        raise ParameterError(
            f"{parameter} must be a list or a dict of subjects; got one {type(subjects).__name__}. For two scans of "
            "one subject, use compare_scans.",
            parameter=parameter,
        )
    if isinstance(subjects, pd.Series) and is_string_dtype(subjects.index) and subjects.index.is_unique:
        subjects = subjects.to_dict()
    elif isinstance(subjects, pd.Series) or not hasattr(subjects, "__getitem__"):
        subjects = list(subjects)
    indexed, by_id = cast(Mapping[Hashable, SubjectLike], subjects), isinstance(subjects, Mapping)
    return SubjectList(indexed, list(indexed if by_id else range(len(indexed))), by_id, suffix)


def find_id_column(table: pd.DataFrame, ids: Sequence[str]) -> pd.Index | None:
    """Return the index or column of ``table`` that names its subjects, preferring one that has each of ``ids`` once."""
    declared = [table[PARTICIPANT_ID]] if PARTICIPANT_ID in table else []
    if not table.index.equals(pd.RangeIndex(len(table))) or set(ids) == set(table.index.map(str)):
        declared.append(table.index)
    text_columns = [column for _, column in table.items() if is_string_dtype(column)]
    candidates = [pd.Index([str(key) for key in keys]) for keys in [*declared, *text_columns]]
    matches = (keys for keys in candidates if keys.is_unique and (get_indexer(ids, keys) >= 0).all())
    return next(matches, candidates[0] if declared else None)


def select_subject_rows(
    table: pd.DataFrame, groups: Sequence[Sequence[str]], by_id: bool, parameter: str
) -> pd.DataFrame:
    """Return the rows of each group's subjects, indexed by their names: joined on IDs, or else by position."""
    ids = [name for group in groups for name in group]
    if by_id and (keys := find_id_column(table, ids)) is not None:
        if keys.has_duplicates:
            raise ParameterError(
                f"{parameter} has several rows for {format_list(keys[keys.duplicated()].unique())}. Give it one row "
                "for each key of the dict of subjects, with that key as its index.",
                parameter=parameter,
            )
        if ((rows := get_indexer(ids, keys)) < 0).any():
            raise ParameterError(
                f"{parameter} has no row for {format_list(np.array(ids)[rows < 0])}. Index it by subject ID.",
                parameter=parameter,
            )
        return table.iloc[rows].set_axis(ids)
    if len(table) != len(ids):
        raise ParameterError(
            f"{parameter} has {len(table)} rows for {len(ids)} subjects. Give it a row for each, in their order.",
            parameter=parameter,
        )
    parts = np.split(table.index.to_numpy(), [len(groups[0])])
    if set(table.index) == set(range(len(table))) and any((np.diff(part) < 0).any() for part in parts):
        raise ParameterError(
            f"The index of {parameter} numbers its rows in another order than their position. If their position is "
            "the subjects' order, use reset_index(drop=True); if their numbers are, use sort_index().",
            parameter=parameter,
        )
    return table.set_axis(ids)
