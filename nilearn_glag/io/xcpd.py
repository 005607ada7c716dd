"""XCP-D's records of a denoised run: censoring, motion and regressors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.bids import JsonValue, find_files, get_run_entities, get_sidecar_path, parse_entities, read_json
from nilearn_glag.io.confounds import read_confounds
from nilearn_glag.io.tables import read_table

XCPD_FILE_PATTERNS = {
    "outliers": "*_outliers.tsv",
    "motion": "*_motion.tsv",
    "design": "*_design.tsv",
    "quality": "*_desc-linc_qc.tsv",
    "sidecar": "*_desc-denoised_bold.json",
}
MOTION_DESCRIPTIONS = (None, "filtered")  # Older versions mark filtered motion in the file's name.


@dataclass(frozen=True)
class XcpdRun:
    """What is known of XCP-D's work on one run. Arrays have a value for each volume, censored or not.

    ``metadata`` is from the sidecars. The ``n_dummy_volumes`` that XCP-D cut off at the start are in no array.
    """

    outliers: np.ndarray | None
    displacement: np.ndarray | None
    regressors: list[str] | None
    n_dummy_volumes: int
    metadata: dict[str, JsonValue]

    @property
    def n_outliers(self) -> int:
        """How many volumes XCP-D censored."""
        return 0 if self.outliers is None else int(self.outliers.sum())


def find_xcpd_files(scan: Path) -> dict[str, Path]:
    """Return the files of each kind in `XCPD_FILE_PATTERNS` that describe a scan, or none if it is not XCP-D's."""
    entities = parse_entities(scan)
    if "sub" not in entities or entities.get("desc") == "preproc":
        return {}
    files = {}
    for kind, pattern in XCPD_FILE_PATTERNS.items():
        # These files name the run, but not its atlas, and not always its space or resolution.
        for path in find_files(scan.parent, pattern):
            candidate_entities = parse_entities(path)
            is_other_motion = kind == "motion" and candidate_entities.get("desc") not in MOTION_DESCRIPTIONS
            # The hash identifies XCP-D's settings; one directory may have several.
            if (
                get_run_entities(path) == get_run_entities(scan)
                and candidate_entities.get("hash") == entities.get("hash")
                and not is_other_motion
            ):
                files[kind] = path
    # Many programs write a design or motion parameters, so those alone count only beside a name like XCP-D's.
    has_xcpd_name = "seg" in entities or "atlas" in entities or entities.get("desc", "").startswith("denoised")
    return files if has_xcpd_name or files.keys() - {"motion", "design"} else {}


def read_xcpd_run(scan: Path) -> XcpdRun | None:
    """Read XCP-D's records of a scan, or return None if there are none."""
    files = find_xcpd_files(scan)
    metadata: dict[str, JsonValue] = {}
    for path in (files.get("sidecar"), get_sidecar_path(scan)):
        if path and path.is_file():
            metadata |= read_json(path)
    displacement = _read_displacement(files["motion"]) if "motion" in files else None
    if displacement is None and files.keys() <= {"motion"} and "NuisanceParameters" not in metadata:
        return None
    return XcpdRun(
        read_outlier_mask(scan),
        displacement,
        _list_regressors(files["design"]) if "design" in files else None,
        _count_dummy_volumes(files["quality"]) if "quality" in files else 0,
        metadata,
    )


def read_outlier_mask(scan: Path) -> np.ndarray | None:
    """Return which of a run's volumes XCP-D censored, shape (volumes,), if it left a list of them."""
    path = find_xcpd_files(scan).get("outliers")
    if path is None:
        return None
    # The columns "exact_<n>" drop good volumes at random, for matrices of equal length.
    flags = _read_normalized_table(path).filter(regex=r"^(?!exact_)")
    if not flags.isin([0, 1]).all(axis=None):
        raise FileFormatError(
            f"{path} must hold a 0 or a 1 for each volume. Use the file as XCP-D wrote it.", code="invalid_cell"
        )
    return np.asarray(flags.to_numpy(bool).any(axis=1))


def mask_outlier_volumes(values: np.ndarray, scan: Path) -> np.ndarray:
    """Return a scan's values, shape (volumes, regions), with a row of NaN for each of XCP-D's outliers."""
    return apply_outlier_mask(values, read_outlier_mask(scan), scan)


def apply_outlier_mask(values: np.ndarray, outliers: np.ndarray | None, scan: Path) -> np.ndarray:
    """Set the outliers' rows to NaN. Depending on its mode, XCP-D has either interpolated or removed them."""
    if outliers is None:
        return values
    if len(values) not in (len(outliers), np.count_nonzero(~outliers)):
        raise FileFormatError(
            f"{scan} has {len(values)} volumes, but its *_outliers.tsv has {len(outliers)}. Use files of one run.",
            code="volume_count_mismatch",
        )
    masked = np.full((len(outliers), values.shape[1]), np.nan)
    masked[~outliers] = values[~outliers] if len(values) == len(outliers) else values
    return masked


def _read_normalized_table(path: Path) -> pd.DataFrame:
    return read_confounds(path).rename(columns=lambda name: name.lower().replace(" ", "_"))


def _read_displacement(path: Path) -> np.ndarray | None:
    table = _read_normalized_table(path)
    # XCP-D censors by the displacement from which it has filtered breathing, where there is one.
    for name in ("framewise_displacement_filtered", "framewise_displacement"):
        if name in table:
            return np.asarray(table[name], float)
    return None


def _list_regressors(path: Path) -> list[str]:
    # The design also flags each outlier in a column, although outliers are censored and not regressed out.
    return [name for name in _read_normalized_table(path) if not name.startswith(("outlier", "signal__"))]


def _count_dummy_volumes(path: Path) -> int:
    table = read_table(path)
    header, cells = table.split_header()
    if header is None or "num_dummy_volumes" not in header:
        return 0
    column = cells.iloc[:, [header.index("num_dummy_volumes")]]
    counts = table.to_numeric(column)
    table.reject_invalid_cells(np.isnan(counts[:1]), column, None, "is a missing value")
    return int(counts[0, 0])
