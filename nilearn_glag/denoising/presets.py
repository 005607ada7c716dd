"""Denoising presets, which select the same fMRIPrep confounds as nilearn's strategies."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nilearn_glag.core.findings import format_series
from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.bids import get_sidecar_path, read_json
from nilearn_glag.io.confounds import MOTION_COLUMNS

LEGACY_COMPCOR_COUNT = 6  # All that fMRIPrep wrote before version 1.4.
TISSUE_MEANS = ("white_matter", "csf")
DRIFT_PERIOD_S = 128  # The cutoff period of fMRIPrep's cosine basis.


@dataclass(frozen=True)
class Preset:
    """The confounds in addition to drifts and motion, and whether volumes are scrubbed.

    With ``expands_tissue_means``, the white matter and CSF means get derivatives and squares, as motion does.
    """

    means: tuple[str, ...] = TISSUE_MEANS
    expands_tissue_means: bool = False
    compcor: bool = False
    scrubs: bool = False


PRESETS = {
    "scrubbing": Preset(expands_tissue_means=True, scrubs=True),
    "scrubbing-gsr": Preset(means=(*TISSUE_MEANS, "global_signal"), expands_tissue_means=True, scrubs=True),
    "simple": Preset(),
    "compcor": Preset(means=(), compcor=True),
}


def select_preset_confounds(
    table: pd.DataFrame, path: Path, name: str, t_r: float | None, after_aroma: bool = False
) -> tuple[pd.DataFrame, str]:
    """Return a preset's regressors from the fMRIPrep table at ``path``, and a sentence for the methods.

    Motion parameters are omitted ``after_aroma``, since regressing them would reintroduce the removed artifacts.
    """
    preset = PRESETS[name]
    require_columns(table, [*(() if after_aroma else MOTION_COLUMNS), *preset.means], path, name)
    groups = {"discrete cosine drift terms": _get_drift_regressors(table, t_r)}
    if not after_aroma:
        groups["24 motion parameters"] = _expand_regressors(table[list(MOTION_COLUMNS)])
    if "global_signal" in preset.means:
        groups["the global signal"] = table[["global_signal"]]
    if preset.expands_tissue_means:
        description = "the mean white matter and CSF signals with their temporal derivatives and quadratic terms"
        groups[description] = _expand_regressors(table[list(TISSUE_MEANS)])
    elif preset.means:
        groups["the mean white matter and CSF signals"] = table[list(TISSUE_MEANS)]
    if preset.compcor:
        components = _select_acompcor_columns(table, path)
        groups[f"{len(components)} anatomical CompCor components"] = table[components]

    listing = format_series(description for description, columns in groups.items() if columns.size)
    sentence = f"Nuisance regression included {listing}."
    if after_aroma:
        sentence = f"Motion artifacts had been removed with ICA-AROMA (Pruim et al., 2015). {sentence}"
    return pd.concat(groups.values(), axis=1), sentence


def require_columns(table: pd.DataFrame, columns: list[str], path: Path, name: str) -> None:
    """Raise a FileFormatError if ``table`` lacks any of the ``columns`` that the preset ``name`` requires."""
    missing = [column for column in columns if column not in table]
    if missing:
        raise FileFormatError(
            f"{path} lacks columns that --denoise {name} requires: {', '.join(missing)}. Choose another preset, or "
            "give the complete table.",
            code="missing_confounds",
        )


def _get_drift_regressors(table: pd.DataFrame, t_r: float | None) -> pd.DataFrame:
    """Return the table's cosines or, since the first versions of fMRIPrep wrote none, the same basis."""
    cosines = table.filter(regex=r"^cosine\d+$")
    if cosines.size or t_r is None:
        return cosines
    half_cycles = np.arange(1, int(2 * len(table) * t_r / DRIFT_PERIOD_S) + 1)
    phases = np.pi * (np.arange(len(table)) + 0.5) / len(table)
    return pd.DataFrame(np.cos(np.outer(phases, half_cycles))).add_prefix("cosine")


def _expand_regressors(signals: pd.DataFrame) -> pd.DataFrame:
    """Add the backward differences, and the squares of both, which older tables lack."""
    linear = pd.concat([signals, signals.diff().add_suffix("_derivative1")], axis=1)
    return pd.concat([linear, (linear**2).add_suffix("_power2")], axis=1)


def _select_acompcor_columns(table: pd.DataFrame, path: Path) -> list[str]:
    """Return all retained components from the mask that combines white matter and CSF."""
    components = sorted(table.filter(regex=r"^a_comp_cor_\d+$"), key=lambda name: int(name.rpartition("_")[2]))
    sidecar = get_sidecar_path(path)
    # From version 1.4, the components of three masks shared one prefix, until those of CSF got their own.
    if len(components) > LEGACY_COMPCOR_COUNT and "c_comp_cor_00" not in table:
        if not sidecar.is_file():
            raise FileFormatError(
                f"--denoise compcor needs {sidecar}, which gives the mask of each component.",
                code="missing_confounds",
            )
        masks = {name: entry.get("Mask") for name, entry in read_json(sidecar).items() if isinstance(entry, dict)}
        components = [name for name in components if masks.get(name) == "combined"]
    if not components:
        raise FileFormatError(
            f"{path} lacks a_comp_cor_00, which --denoise compcor requires. Choose another preset.",
            code="missing_confounds",
        )
    return components
