"""The CC200 atlas."""

from pathlib import Path

from sklearn.utils import Bunch

from nilearn_glag.datasets.download import DownloadError, build_github_url, download_file, get_dataset_directory
from nilearn_glag.io.files import StrPath
from nilearn_glag.io.sources import RemoteFile
from nilearn_glag.maskers.anatomy import load_cc200_regions
from nilearn_glag.maskers.spaces import MNI

SOURCE = (
    "preprocessed-connectomes-project/abide",
    "fda1ec5d3f53eb97d94352e779f37c3ce46caee1",
    "preprocessing/resources/abide_rois/CC200.nii.gz",
)
SIZE_BYTES, SHA256 = 12_338, "dd444ad89dd6b84ab44555eb8b319cb52661612e3f318905fc75466090b8e626"
DESCRIPTION = (
    "CC200 (Craddock et al., 2012), as distributed by ABIDE Preprocessed: 200 regions, 3 mm, MNI space. CC BY-NC-SA."
)


def fetch_atlas_cc200(data_dir: StrPath | None = None) -> Bunch:
    """Download the CC200 atlas, verify it, and cache it.

    Parameters
    ----------
    data_dir : str or path, optional
        By default ``NILEARN_SHARED_DATA``, ``NILEARN_DATA`` or ``~/nilearn_data``. The file is ``cc200/CC200.nii.gz``.

    Returns
    -------
    Bunch
        ``maps``, the image's path; ``region_ids``; ``region_coords``, a DataFrame of centroids in mm; ``regions``,
        the table of `load_cc200_regions`; ``description``. `Settings` accepts it as ``atlas``.

    Examples
    --------
    The first call needs network access, so this example only defines a function.

    >>> from nilearn_glag import Settings, fetch_atlas_cc200, fit_scans
    >>> def fit_with_cc200(images):
    ...     return fit_scans(images, "out", Settings(atlas=fetch_atlas_cc200("atlases")))
    """
    path = get_dataset_directory("cc200", data_dir) / "CC200.nii.gz"
    try:
        download_file(RemoteFile(build_github_url(*SOURCE), SIZE_BYTES, SHA256), path)
    except DownloadError as error:
        raise DownloadError(f"{error} Offline, put a copy at {path}, or pass a label image with --atlas.") from error
    return load_cc200(path)


def load_cc200(path: Path) -> Bunch:
    """Return a copy of CC200 with its region table and description."""
    regions = load_cc200_regions()
    return Bunch(
        maps=str(path),
        region_ids=list(regions.index),
        region_coords=regions[list("xyz")],
        regions=regions,
        description=DESCRIPTION,
        template=MNI,
        title="the CC200 atlas (Craddock et al., 2012; networks from Yeo et al., 2011)",
    )
