"""The atlases that can be requested by name."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import requests
from nilearn import datasets
from sklearn.utils import Bunch

from nilearn_glag._utils.files import compute_sha256
from nilearn_glag.core.settings import AtlasLike
from nilearn_glag.datasets import cc200
from nilearn_glag.datasets.download import DownloadError
from nilearn_glag.exceptions import ParameterError

ATLAS_NAMES = (
    "cc200, schaefer100 to schaefer1000 (add x17 for 17 networks), aal, aal116, harvard-oxford, msdl, "
    "and difumo64 to difumo1024"
)


def _fetch_schaefer(regions: str | None, networks: str | None) -> Bunch:
    return datasets.fetch_atlas_schaefer_2018(int(regions or 400), int(networks or 7), verbose=0)


def _fetch_harvard_oxford(variant: str | None) -> Bunch:
    # nilearn's "cort" atlas gives a region's left and right halves one label; "cortl" separates them.
    return datasets.fetch_atlas_harvard_oxford(variant or "cortl-maxprob-thr25-2mm", verbose=0)


# For each pattern: its fetcher, which takes the pattern's groups, and its title, which takes the name as typed.
FETCHERS: dict[str, tuple[Callable[..., Bunch], str]] = {
    r"schaefer-?([1-9]00|1000)?(?:x(7|17))?": (_fetch_schaefer, "the atlas {} (Schaefer et al., 2018)"),
    r"aal-?3?": (lambda: datasets.fetch_atlas_aal("3v2", verbose=0), "the AAL3 atlas (Rolls et al., 2020)"),
    r"aal-?116": (lambda: datasets.fetch_atlas_aal("SPM12", verbose=0), "the AAL atlas (Tzourio-Mazoyer et al., 2002)"),
    r"harvard-?oxford(?:-(.+))?": (_fetch_harvard_oxford, "the atlas {} (Desikan et al., 2006)"),
    r"msdl": (lambda: datasets.fetch_atlas_msdl(verbose=0), "the MSDL atlas (Varoquaux et al., 2011)"),
    r"difumo-?(64|128|256|512|1024)?": (
        lambda dimension: datasets.fetch_atlas_difumo(int(dimension or 64), verbose=0),
        "the atlas {} (Dadi et al., 2020)",
    ),
}


def is_atlas_name(name: str) -> bool:
    """Return whether `resolve_atlas` can download an atlas of this name."""
    return any(re.fullmatch(pattern, name.lower().replace("_", "-")) for pattern in ("cc200", *FETCHERS))


def resolve_atlas(atlas: AtlasLike | None) -> AtlasLike | None:
    """Return the atlas that a name stands for, downloading it once. Files and other atlases pass through."""
    if not isinstance(atlas, str | PathLike):
        return atlas
    file = Path(atlas).expanduser()
    if file.is_file():
        return (
            cc200.load_cc200(file)
            if file.stat().st_size == cc200.SIZE_BYTES and compute_sha256(file) == cc200.SHA256
            else file
        )
    name = str(atlas).lower().replace("_", "-")
    if name == "cc200":
        return cc200.fetch_atlas_cc200()
    for pattern, (fetch, title) in FETCHERS.items():
        if match := re.fullmatch(pattern, name):
            try:
                return Bunch(**fetch(*match.groups()), title=title.format(name))
            except requests.RequestException as error:
                raise DownloadError(
                    f"The atlas {name} could not be downloaded ({type(error).__name__}). Run once online, or "
                    f"copy nilearn's data directory to {datasets.get_data_dirs()[0]}, or pass the atlas's file."
                ) from error
            except OSError as error:
                raise OSError(
                    f"The atlas {name} could not be stored in {datasets.get_data_dirs()[0]} ({error}). Check the "
                    "disk's space, quota and permissions, or set NILEARN_DATA to another directory."
                ) from error
    if file.suffix or len(file.parts) > 1:
        raise FileNotFoundError(f"{file} is not a file. Check the path.")
    raise ParameterError(
        f"The atlas {str(atlas)!r} is neither a file nor a known name. The names are {ATLAS_NAMES}.", parameter="atlas"
    )
