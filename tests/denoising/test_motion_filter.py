"""The band-stop filter of the motion parameters, on simulated head motion with planted respiration."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulation import simulate_fmriprep_confounds, simulate_scans
from support import raises_code
from typer.testing import CliRunner

from nilearn_glag import load_results
from nilearn_glag.cli import app
from nilearn_glag.core.scan import Scan
from nilearn_glag.core.settings import Settings
from nilearn_glag.denoising.motion_filter import compute_aliased_band
from nilearn_glag.denoising.pipeline import check_denoising, denoise
from nilearn_glag.io.confounds import MOTION_COLUMNS
from nilearn_glag.io.sources import Source

VOLUME_COUNT = 400
STEP_INDEX = 200
SIGNALS = simulate_scans(12, (VOLUME_COUNT,))[0]
TABLE = Path("desc-confounds_timeseries.tsv")
BAND = {"band_stop_min": 15, "band_stop_max": 25}
MM_PER_UNIT = np.array([1, 1, 1, 50, 50, 50])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_confounds(t_r, breaths_per_minute, amplitude_mm=0.6, step_mm=0.0):
    """Write a table of slow motion plus respiration, and return the motion without the respiration."""
    seconds = t_r * np.arange(VOLUME_COUNT)
    motion = 0.3 * np.sin(2 * np.pi * np.outer(seconds, np.linspace(0.011, 0.023, 6))) / MM_PER_UNIT
    motion[STEP_INDEX:, 2] += step_mm
    measured = motion.copy()
    measured[:, 1] += amplitude_mm * np.sin(2 * np.pi * seconds * breaths_per_minute / 60)
    table = simulate_fmriprep_confounds(VOLUME_COUNT)
    table[list(MOTION_COLUMNS)] = measured
    table.loc[1:, "framewise_displacement"] = np.abs(np.diff(measured, axis=0)) @ MM_PER_UNIT
    table.to_csv(TABLE, sep="\t", index=False, na_rep="n/a")
    return motion


def run_denoising(values=SIGNALS, confounds=TABLE, **settings):
    return denoise(Scan(values), Source(Path("bold.nii.gz"), confounds), Settings(**settings))


@pytest.mark.parametrize(
    ("t_r", "breaths_per_minute", "band", "expected_text"),
    [
        (0.645, 19, (15, 25), "15 to 25 breaths per minute was removed"),
        (2, 19, (17, 21), "aliased to 9.0 to 13.0"),
        (2, 14.5, (12, 18), "low-pass"),
    ],
)
def test_filter_recovers_displacement(t_r, breaths_per_minute, band, expected_text):
    expected = np.abs(np.diff(write_confounds(t_r, breaths_per_minute), axis=0)) @ MM_PER_UNIT
    settings = {"t_r": t_r, "denoise": "none"}
    assert np.nanmean(run_denoising(**settings).displacement) > 3 * expected.mean()
    result = run_denoising(**settings, band_stop_min=band[0], band_stop_max=band[1])
    np.testing.assert_allclose(result.displacement[1:][15:-15], expected[15:-15], atol=0.03)
    assert expected_text in result.methods
    assert "No confounds were regressed out" in result.methods


def test_filter_scrubs_only_real_movement():
    write_confounds(0.645, 19, step_mm=2)
    with raises_code("run_too_short"):
        run_denoising(t_r=0.645)
    scrubbed_indices = np.flatnonzero(~run_denoising(t_r=0.645, **BAND).scan.kept)
    assert STEP_INDEX in scrubbed_indices
    assert np.abs(scrubbed_indices - STEP_INDEX).max() <= 4


def test_regressors_use_filtered_parameters():
    position = write_confounds(0.645, 20)[:, 1]
    artifacts = np.column_stack([position, position**2, np.gradient(position), np.gradient(position) ** 2])
    artifacts = (artifacts - artifacts.mean(axis=0)) / artifacts.std(axis=0)
    values = np.column_stack([artifacts + 0.05 * SIGNALS[:, :4], SIGNALS[:, 4:]])
    breathing = pd.read_table(TABLE)["trans_y"] - position
    values[:, 4] = breathing / breathing.std()
    residual_sd = np.nanstd(run_denoising(values, t_r=0.645, denoise="simple", **BAND).scan.values, axis=0)
    assert (residual_sd[:4] < 0.25).all()
    assert residual_sd[4] > 0.8  # Respiration is no longer among the regressors.


def test_aliased_band_matches_sampled_sinusoids(rng):
    for lower, width, sampling_rate in rng.uniform([6, 1, 15], [40, 30, 150], (50, 3)):
        phase_steps = 2 * np.pi * np.linspace(lower, lower + width, 5000) / sampling_rate
        aliases = np.arccos(np.cos(phase_steps)) * sampling_rate / (2 * np.pi)
        actual = compute_aliased_band(lower, lower + width, sampling_rate)
        np.testing.assert_allclose(actual, [aliases.min(), aliases.max()], atol=0.01)


@pytest.mark.parametrize("band", [(12, None), (None, 20), (20, 12), (0.2, 0.4), (12, np.inf), (np.nan, 20)])
def test_invalid_band_is_refused(band):
    with raises_code("invalid_parameter", f"band_stop_min={band[0]}"):
        check_denoising(Settings(band_stop_min=band[0], band_stop_max=band[1]))


@pytest.mark.parametrize(
    ("settings", "code"),
    [({}, "missing_repetition_time"), ({"t_r": 2.5}, "invalid_filter"), ({"confounds": None}, "missing_confounds")],
)
def test_inapplicable_filter_is_refused(settings, code):
    write_confounds(0.645, 19)
    with raises_code(code, "--band-stop-min"):
        run_denoising(**settings, **BAND)


def test_missing_motion_value_is_refused():
    simulate_fmriprep_confounds(VOLUME_COUNT).drop(columns="rot_x").to_csv(TABLE, sep="\t", index=False, na_rep="n/a")
    with raises_code("missing_confounds", "rot_x"):
        run_denoising(t_r=0.645, **BAND)


def test_band_options_invalidate_cached_fit():
    write_confounds(0.645, 19, amplitude_mm=0.3)
    np.save("scan.npy", SIGNALS)
    command = f"fit scan.npy --confounds {TABLE} --out out --t-r 0.645 --alpha 0.1"
    summaries = []
    for options in ("", "--band-stop-min 15 --band-stop-max 25"):
        result = CliRunner().invoke(app, f"{command} {options}")
        assert result.exit_code == 0, result.output
        summaries.append(load_results("out").summary)
    unfiltered, filtered = summaries
    assert filtered["scans"][0]["mean_fd_mm"] < unfiltered["scans"][0]["mean_fd_mm"] / 2
    assert "15 to 25 breaths per minute" in filtered["methods"]
    assert "respiratory artifacts" in Path("out/report.html").read_text(encoding="utf-8")
