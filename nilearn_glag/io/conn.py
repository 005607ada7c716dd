"""The ``ROI_Subject*.mat`` files of the CONN toolbox."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nilearn_glag._utils.limits import check_region_count
from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import normalize_text, translate_decoding_errors
from nilearn_glag.io.matlab import list_matlab_variables, read_matlab

NOISE_SOURCES = ("Grey Matter", "Gray Matter", "White Matter", "CSF", "MotionMask")  # Listed among the regions.
DENOISED_FILE_NAME = re.compile(r"ROI_Subject(\d+)_Condition\d+\.mat")


def is_conn_export(path: Path) -> bool:
    """Return whether a file has CONN's two cell arrays, with a name and a time series for each source."""
    variables = list_matlab_variables(path) if path.suffix.lower() == ".mat" else {}
    return "names" in variables and "data" in variables and variables["data"][1] == "cell"


def read_conn(path: Path, atlas: str | None) -> tuple[np.ndarray, list[str]]:
    """Return the signals, shape (volumes, regions), and the names of all regions or of those of one ``atlas``.

    Tissue signals and covariates are left out. The scan spans the file's condition, whose pauses are NaN.
    """
    variables = list_matlab_variables(path)
    source_count = max(variables["data"][0])
    check_region_count(source_count, str(path))
    if "sampledata" in variables:  # Only the files in CONN's directory data/ have it.
        warnings.warn(f"CONN has not denoised {path}. Its denoised signals are in results/preprocessing.", stacklevel=2)
    content = read_matlab(path, ["names", "data", "xyz", "conditionweights"])
    with translate_decoding_errors(path, IndexError, TypeError):
        names = [normalize_text(name).strip() for name in content["names"]]
        positions = content.get("xyz", np.zeros(len(names)))
        regions = [
            (name, _get_mean_signal(signal))
            for name, signal, position in zip(names, content["data"], positions, strict=True)
            if name not in NOISE_SOURCES and not np.isnan(position).any()  # Covariates have no position.
        ]
    atlases = dict.fromkeys(name.partition(".")[0] for name, _ in regions)
    regions = [(name, signal) for name, signal in regions if atlas in (None, name.partition(".")[0])]
    if not regions:
        raise FileFormatError(
            f"{path} has no regions of that atlas. Its atlases are {', '.join(atlases) or 'none'}; "
            "name one of them with variable= or --variable.",
            code="ambiguous_variable",
        )
    with translate_decoding_errors(path, IndexError):
        signals = np.column_stack([signal for _, signal in regions])
        weights = np.array(content.get("conditionweights", np.ones(len(signals))), ndmin=2)[0]
        signals[weights <= 0] = np.nan
    in_condition = np.flatnonzero(weights > 0)
    if not len(in_condition):
        raise FileFormatError(
            f"{path} has no volumes, since this subject lacks its condition. Exclude the file.", code="empty_file"
        )
    return signals[in_condition[0] : in_condition[-1] + 1], [name for name, _ in regions]


def find_conn_project(path: Path) -> Path | None:
    """Return the path of the project's file, "X.mat" for a file in "X/results/preprocessing". It may not exist."""
    directory = path.absolute().parent
    if not DENOISED_FILE_NAME.fullmatch(path.name) or directory.parts[-2:] != ("results", "preprocessing"):
        return None
    return Path(f"{directory.parents[1]}.mat")


def read_conn_denoising(path: Path) -> tuple[DenoisingRecord, float | None] | None:
    """Return the denoising and the repetition time of a file that CONN has denoised, or None for any other file."""
    name = DENOISED_FILE_NAME.fullmatch(path.name)
    if name is None:
        return None
    project = find_conn_project(path)
    if project and project.is_file():
        # The scan is usable without its project, whose layout differs between CONN's versions.
        with suppress(FileFormatError), translate_decoding_errors(project, IndexError, KeyError, TypeError):
            settings = read_matlab(project, ["CONN_x"])["CONN_x"]
            names = _get_field(settings, "Preproc", "confounds", "names").tolist()
            band = [float(edge) if 0 < edge < np.inf else None for edge in _get_field(settings, "Preproc", "filter")]
            high_pass, low_pass = band
            times = _get_field(settings, "Setup", "RT").astype(float)  # One for all subjects, or one for each.
            t_r = float(times[0 if len(times) == 1 else int(name[1]) - 1])
            record = DenoisingRecord("CONN", None, names, is_complete=True, high_pass=high_pass, low_pass=low_pass)
            return record, t_r if t_r > 0 else None
    return DenoisingRecord("CONN"), None


def _get_field(struct: object, *names: str) -> np.ndarray:
    """Return a field of nested structs as a vector. SciPy reads a struct as a record, and pymatreader as a dict."""
    for name in names:
        struct = struct[name] if isinstance(struct, dict) else np.asarray(struct)[name].item()
    return np.atleast_1d(np.asarray(struct))


def _get_mean_signal(components: ArrayLike) -> np.ndarray:
    """Return the first column: CONN stores a region's mean before its principal components."""
    values = np.asarray(components, float)
    return values[:, 0] if values.ndim == 2 else values
