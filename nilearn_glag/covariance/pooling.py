"""The common regions, sessions and z-scores of a subject's aligned scans."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from nilearn_glag._utils.time_series import scale_to_unit_variance
from nilearn_glag.core.results import group_by_session
from nilearn_glag.core.scan import Scan
from nilearn_glag.exceptions import RegionMismatchError


class ScanMetadata(Protocol):
    """The attributes of a scan that do not require its time series."""

    @property
    def present(self) -> np.ndarray:
        """Which regions have a signal."""

    @property
    def session(self) -> str | None:
        """The session's label."""


def find_common_regions(scans: Sequence[ScanMetadata]) -> np.ndarray:
    """Return the indices of the regions that have a signal in every scan."""
    regions = np.flatnonzero(np.all([scan.present for scan in scans], axis=0))
    if len(regions) < 2:
        raise RegionMismatchError(
            "Fewer than 2 regions have a signal in every scan. Exclude the incomplete scans.",
            code="too_few_common_regions",
        )
    return regions


def get_session_labels(scans: Sequence[ScanMetadata]) -> list[Hashable]:
    """Return the name of each scan's session."""
    names = {k: name for name, members in group_by_session([scan.session for scan in scans]).items() for k in members}
    return [names[k] for k in range(len(scans))]


def zscore_timelines(scans: Sequence[Scan], regions: np.ndarray) -> list[np.ndarray]:
    """Return these regions' z-scores, with a row of zeros for each censored volume."""
    return [scale_to_unit_variance(scan.on_timeline[:, regions]) for scan in scans]
