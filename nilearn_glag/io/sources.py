"""The files of one scan, on disk, in memory or on a server."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from nibabel.spatialimages import SpatialImage
from nilearn.surface import SurfaceImage

from nilearn_glag._utils.files import compute_sha256
from nilearn_glag.core.scan import Scan
from nilearn_glag.io.images import is_image


@dataclass(frozen=True)
class RemoteFile:
    """A published file, with its size in bytes and its checksum."""

    url: str
    size: int
    sha256: str

    def verify_file(self, path: Path) -> bool:
        """Return whether ``path`` has this size and checksum."""
        return path.is_file() and path.stat().st_size == self.size and compute_sha256(path) == self.sha256


@dataclass(frozen=True)
class Source:
    """One scan's files. A ``remote`` image is downloaded on demand, and deleted afterwards unless ``keep_download``.

    For an ``in_memory`` image or ``time_series``, ``path`` is only a name, as ``confounds`` is for a
    ``confounds_table``. With ``expects_confounds``, a missing confounds table is an error unless the preset is "none".
    """

    path: Path
    confounds: Path | None = None
    mask: Path | None = None
    remote: RemoteFile | None = None
    keep_download: bool = False
    in_memory: SpatialImage | SurfaceImage | None = None
    expects_confounds: bool = False
    time_series: Scan | None = None
    confounds_table: pd.DataFrame | None = field(default=None, compare=False)

    @property
    def is_image(self) -> bool:
        """Whether the scan is an image, rather than regional time series."""
        return self.in_memory is not None or is_image(self.path)
