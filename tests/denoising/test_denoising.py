"""Scrubbing, filters and regression, against nilearn, least squares and planted noise."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_support import fit, write_cohort
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds, load_confounds_strategy
from simulation import simulate_fmriprep_confounds, simulate_scans
from support import get_codes, raises_code

from nilearn_glag.core.scan import Scan
from nilearn_glag.core.settings import Settings
from nilearn_glag.denoising.cleaning import clean_signals
from nilearn_glag.denoising.pipeline import check_denoising, denoise, list_denoising_files
from nilearn_glag.io.confounds import MOTION_COLUMNS, find_confounds_file
from nilearn_glag.io.sources import Source
from nilearn_glag.io.xcpd import mask_outlier_volumes
from nilearn_glag.workflows.group.run import run_group

SIGNALS = simulate_scans(12, (260,))[0]
IMAGE = "sub-1_task-rest_desc-preproc_bold.nii.gz"
TABLE = "sub-1_task-rest_desc-confounds_timeseries.tsv"
BAND = {"high_pass": 0.01, "low_pass": 0.08, "t_r": 0.72}
SCRUBBING = {"denoise_strategy": "scrubbing", "std_dvars_threshold": 3}
NILEARN_OPTIONS = {
    "scrubbing": SCRUBBING,
    "scrubbing-gsr": SCRUBBING | {"global_signal": "basic"},
    "simple": {"denoise_strategy": "simple"},
    "compcor": {"denoise_strategy": "compcor"},
}
COLUMN_COUNTS = {"scrubbing": 39, "scrubbing-gsr": 40, "simple": 33, "compcor": 72}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_table(data):
    for path in (data / "fmriprep_confounds").iterdir():
        shutil.copyfile(path, f"sub-1_task-rest_{path.name}")
    return pd.read_table(TABLE)


def write_table(table, name=TABLE):
    pd.DataFrame(table).to_csv(name, sep="\t", index=False, na_rep="n/a")
    return Path(name)


def run_denoising(values=SIGNALS, confounds=None, name=IMAGE, **settings):
    return denoise(Scan(values), Source(Path(name), confounds and Path(confounds)), Settings(**settings))


def compute_residuals(values, regressors, kept):
    """Return the kept volumes' least-squares residuals on an intercept, a trend and the regressors."""
    design = np.column_stack([np.ones(len(values)), np.arange(len(values)), regressors])[kept]
    design /= np.abs(design).max(axis=0)
    return values[kept] - design @ np.linalg.lstsq(design, values[kept], rcond=None)[0]


def write_motion_table(volumes, n_volumes=260, displacement=2.0):
    table = simulate_fmriprep_confounds(n_volumes)
    table.loc[list(volumes), "framewise_displacement"] = displacement
    return write_table(table)


@pytest.mark.parametrize("preset", NILEARN_OPTIONS)
def test_denoise_presets_match_nilearn(real_table, preset):
    regressors, kept = load_confounds_strategy(IMAGE, **NILEARN_OPTIONS[preset])
    result = run_denoising(confounds=TABLE, denoise=preset)
    np.testing.assert_array_equal(np.flatnonzero(result.scan.kept), kept)
    np.testing.assert_allclose(result.scan.values[kept], compute_residuals(SIGNALS, regressors, kept), atol=1e-5)
    assert result.scan.n_confounds == regressors.shape[1] == COLUMN_COUNTS[preset]
    np.testing.assert_allclose(result.displacement, real_table["framewise_displacement"])


def test_run_group_refuses_fits_with_earlier_presets(tmp_path, monkeypatch):
    def list_earlier_fields(settings):
        return [field for field in fields(settings) if not field.name.startswith("band_stop")]

    write_cohort(tmp_path, ["ab", "ab"])
    with monkeypatch.context() as patch:
        patch.setattr("nilearn_glag.workflows.settings.fields", list_earlier_fields)
        fit(tmp_path, ["1"])
    with raises_code("incompatible_fits", "sub-1", "sub-2"):
        run_group(fit(tmp_path, ["2"]))
    assert run_group(fit(tmp_path))[0].is_file()


@pytest.mark.parametrize("seed", range(4))
def test_denoise_thresholds_match_nilearn(seed):
    rng, table = np.random.default_rng(seed), simulate_fmriprep_confounds(260)
    table.loc[1:, ["framewise_displacement", "std_dvars"]] = rng.exponential([0.1, 0.5], (259, 2))
    result = run_denoising(confounds=write_table(table), fd_threshold=0.3, dvars_threshold=1.5)
    _, kept = load_confounds(IMAGE, strategy=("motion", "scrub"), fd_threshold=0.3, std_dvars_threshold=1.5)
    np.testing.assert_array_equal(np.flatnonzero(result.scan.kept), kept)
    assert "above 0.3 mm or a standardized DVARS above 1.5" in result.methods


@pytest.mark.parametrize("preset", NILEARN_OPTIONS)
@pytest.mark.parametrize("version", ["1.1", "1.3"])
def test_denoise_legacy_confounds_tables(real_table, preset, version):
    combined = load_confounds(IMAGE, strategy=("high_pass", "compcor"), n_compcor=6)[0].filter(like="a_comp_cor")
    old = real_table.filter(regex=r"^((trans|rot)_.|csf|white_matter|global_signal|std_dvars|frame.*|(cos|non_).*)$")
    old = old.assign(**{f"a_comp_cor_0{k}": real_table[name] for k, name in enumerate(combined)})
    if version == "1.1":
        irregular = {"csf": "CSF", "std_dvars": "stdDVARS", "trans_x": "X", "trans_y": "Y", "trans_z": "Z"}
        old = old.rename(columns=lambda name: irregular.get(name, name.title().replace("_", "").replace("ACo", "aCo")))
    Path("old").mkdir()
    write_table(
        old, "old/sub-1_task-rest_" + {"1.1": "bold_confounds.tsv", "1.3": "desc-confounds_regressors.tsv"}[version]
    )
    found = find_confounds_file(Path("old/sub-1_task-rest_bold_space-MNI152NLin2009cAsym_preproc.nii.gz"))
    unavailable = real_table.filter(like="a_comp_cor").columns.difference(combined.columns)  # Old tables have six.
    expected = run_denoising(confounds=write_table(real_table.drop(columns=unavailable)), denoise=preset).scan.values
    np.testing.assert_allclose(run_denoising(confounds=found, denoise=preset).scan.values, expected, atol=1e-8)


def test_denoise_computes_missing_displacement_and_cosines(real_table):
    result = run_denoising(confounds=write_table(real_table.drop(columns="framewise_displacement")))
    np.testing.assert_allclose(result.displacement, real_table["framewise_displacement"], atol=1e-5)
    without_cosines = write_table(real_table.filter(regex="^(?!cosine)"))
    assert "cosine" not in run_denoising(confounds=without_cosines).methods
    assert run_denoising(confounds=without_cosines, t_r=2).scan.n_confounds == 24 + 8 + 8


@pytest.mark.parametrize("column", ["csf", "rot_z", "std_dvars"])
def test_denoise_missing_preset_column(column):
    with raises_code("missing_confounds", TABLE, "--denoise scrubbing", column):
        run_denoising(confounds=write_table(simulate_fmriprep_confounds(260).drop(columns=column)))


def test_denoise_compcor_without_sidecar(real_table):
    Path(TABLE).with_suffix(".json").unlink()
    with raises_code("missing_confounds", Path(TABLE).with_suffix(".json")):
        run_denoising(confounds=write_table(real_table.filter(regex="^(?![cw]_comp)")), denoise="compcor")


def test_denoise_regresses_all_user_confounds():
    user_table = simulate_fmriprep_confounds(260)[list(MOTION_COLUMNS)]
    result = run_denoising(confounds=write_table(user_table, "own.tsv"))
    np.testing.assert_allclose(result.scan.values, compute_residuals(SIGNALS, user_table, slice(None)), atol=1e-9)
    assert not result.findings
    findings = run_denoising(confounds="own.tsv", denoise="compcor").findings
    assert get_codes(findings, "warning") == ["denoising.preset_not_applied"]


@pytest.mark.parametrize("filters", [{}, BAND | {"t_r": 2}])
def test_denoise_drops_region_among_confounds(filters):
    table = pd.DataFrame(SIGNALS).add_prefix("region").round(5)
    result = run_denoising(1000 + SIGNALS, write_table(table[["region0"]], "own.tsv"), **filters)
    assert result.scan.present.tolist() == [False] + [True] * 11
    with raises_code("no_signal", IMAGE):
        run_denoising(1000 + SIGNALS, write_table(table, "own.tsv"), **filters)


def test_denoise_confounds_of_another_run():
    image, table = "sub-1_ses-a_run-1_bold.nii", simulate_fmriprep_confounds(260)
    for other in ("sub-2_ses-a_run-1", "sub-1_ses-b_run-1", "sub-1_run-2"):
        with raises_code("confounds_mismatch", other):
            run_denoising(confounds=write_table(table, f"{other}_confounds.tsv"), name=image)
    assert (
        run_denoising(confounds=write_table(table, "sub-1_task-a_run-01_confounds.tsv"), name=image).scan.n_confounds
        == 33
    )


@pytest.mark.parametrize("label", ["smoothAROMAnonaggr", "nonaggrDenoised"])
def test_denoise_aroma_image_omits_motion(real_table, label):
    aroma = "sub-1_task-rest_space-MNI152NLin6Asym_desc-{}_bold.nii.gz"
    regressors, kept = load_confounds(aroma.format("smoothAROMAnonaggr"), ("high_pass", "wm_csf", "ica_aroma"))
    result = run_denoising(confounds=TABLE, name=aroma.format(label), denoise="simple")
    np.testing.assert_allclose(result.scan.values[kept], compute_residuals(SIGNALS, regressors, kept), atol=1e-8)
    assert "AROMA" in result.methods
    assert "motion parameters" not in result.methods


def test_denoise_missing_confounds_table():
    source = Source(Path(IMAGE), expects_confounds=True)
    with raises_code("missing_confounds", IMAGE):
        denoise(Scan(SIGNALS), source, Settings())
    assert get_codes(denoise(Scan(SIGNALS), source, Settings(denoise="none")).findings) == ["denoising.no_confounds"]


@pytest.mark.parametrize(
    ("settings", "parameter", "named_value"),
    [
        ({"denoise": "none"}, "denoise", "--confounds"),
        ({"denoise": "all"}, "denoise", "'all'"),
        ({"high_pass": 0.1, "low_pass": 0.01}, "high_pass", "low_pass"),
        ({"t_r": 720}, "t_r", 720),
        ({"fd_threshold": 0}, "fd_threshold", "got 0"),
        ({"dvars_threshold": float("nan")}, "dvars_threshold", "nan"),
        ({"min_seconds": -1}, "min_seconds", -1),
    ],
)
def test_check_denoising_invalid_settings(settings, parameter, named_value):
    with raises_code("invalid_parameter", parameter, named_value) as caught:
        check_denoising(Settings(**settings), confounds_given=True)
    assert caught.value.values["parameter"] == parameter


@pytest.mark.parametrize(
    ("settings", "code", "named_value"),
    [
        ({"high_pass": 128, "t_r": 2}, "invalid_filter", "0.00781 Hz"),
        ({"low_pass": 0.3, "t_r": 2}, "invalid_filter", "0.25 Hz"),
        ({"high_pass": 0.25, "t_r": 2}, "invalid_filter", "520 s"),
        ({"low_pass": 0.001, "t_r": 2}, "invalid_filter", "520 s"),
        ({"low_pass": 0.1}, "missing_repetition_time", "--t-r"),
        ({"fd_threshold": 0.2}, "missing_confounds", "--fd-threshold"),
        ({"min_seconds": 60}, "missing_repetition_time", "--min-seconds"),
    ],
)
def test_denoise_inapplicable_settings(settings, code, named_value):
    with raises_code(code, IMAGE, named_value):
        run_denoising(**settings)


def test_denoise_low_pass_at_nyquist():
    np.testing.assert_allclose(run_denoising(low_pass=0.25, t_r=2).scan.values, run_denoising().scan.values, atol=1e-12)


def test_denoise_warns_of_low_dof():
    table = write_motion_table([])
    assert get_codes(run_denoising(confounds=table, **BAND).findings, "warning") == ["denoising.low_dof"]
    assert not run_denoising(confounds=table, **BAND | {"t_r": 2}).findings


@pytest.mark.parametrize("start", [60, 300, 420])
def test_clean_signals_long_gap_does_not_ring(data, start):
    signals = np.load(data / "hcp_dk68" / "sub-100307_REST1-LR.npy")[:900].astype(float)
    kept = np.r_[:start, start + 60 : 900]
    edges = [
        np.corrcoef(signals.T)[np.triu_indices(68, 1)]
        for signals in (clean_signals(signals, **BAND)[kept], clean_signals(signals, None, kept, **BAND))
    ]
    assert np.corrcoef(edges)[0, 1] > 0.98


@pytest.mark.parametrize("standardize", [None, "zscore_sample", "psc"])
@pytest.mark.parametrize("options", [BAND, BAND | {"low_pass": None, "filter": "cosine"}])
def test_clean_signals_matches_nilearn_without_gaps(rng, standardize, options):
    confounds, options = rng.standard_normal((260, 3)), options | {"standardize": standardize}
    expected = signal.clean(100 + SIGNALS, confounds=confounds, **options)
    np.testing.assert_allclose(clean_signals(100 + SIGNALS, confounds, **options), expected, atol=1e-8)


@pytest.mark.parametrize("filters", [{}, BAND])
def test_denoise_removes_drift_across_gap(filters):
    gapped = np.where(np.arange(260)[:, None] // 60 == 1, np.nan, SIGNALS)
    drifting = gapped + 1000 + np.arange(260)[:, None]
    expected = run_denoising(gapped, **filters).scan.values
    np.testing.assert_allclose(run_denoising(drifting, **filters).scan.values, expected, atol=1e-8)


def test_clean_signals_ignores_censored_confounds(rng):
    confounds, kept = rng.standard_normal((260, 2)), np.r_[:100, 103:260]
    expected = clean_signals(SIGNALS, confounds, kept, **BAND)
    confounds[101] = np.nan
    spike = np.arange(260) == 102
    np.testing.assert_allclose(clean_signals(SIGNALS, [confounds, spike], kept, **BAND), expected)


@pytest.mark.parametrize(
    ("scrubbed_count", "settings", "is_used"),
    [
        (140, {"t_r": 2}, True),
        (141, {"t_r": 2}, False),
        (141, {"t_r": 2, "min_seconds": 0}, True),
        (141, {}, True),
        (0, {"t_r": 0.5}, True),
        (80, {"t_r": 0.5}, True),
        (90, {"t_r": 0.5}, False),
        (0, {"t_r": 0.5, "min_seconds": 180}, False),
    ],
)
def test_denoise_minimum_duration(scrubbed_count, settings, is_used):
    table = write_motion_table(range(10, 10 + scrubbed_count))
    if is_used:
        assert run_denoising(confounds=table, **settings).scan.kept.sum() == 260 - scrubbed_count
    else:
        with raises_code("run_too_short", f"{260 - scrubbed_count} of 260", "--min-seconds"):
            run_denoising(confounds=table, **settings)


OUTLIERS = np.arange(260) // 50 == 1
SERIES = Path("sub-1_task-rest_space-fsLR_seg-Glasser_stat-mean_timeseries.tsv")


@pytest.fixture(params=["", "desc-filtered_"])
def xcpd(request):
    """One run's files, in the forms of XCP-D's documentation. Older versions describe the motion as filtered."""
    motion = simulate_fmriprep_confounds(260)[list(MOTION_COLUMNS)]
    motion["framewise_displacement"] = np.where(OUTLIERS, 0.9, 0.1)
    motion.loc[200, "framewise_displacement"] = 0.25
    if not request.param:
        motion = pd.concat([motion * 9, motion.add_suffix("_filtered")], axis=1)
    write_table(motion, f"sub-1_task-rest_{request.param}motion.tsv")
    write_table(
        {"framewise_displacement": OUTLIERS * 1, "exact_100": np.arange(260) // 150}, "sub-1_task-rest_outliers.tsv"
    )
    spikes = pd.DataFrame(np.eye(260, dtype=int)[:, OUTLIERS]).add_prefix("outlier")
    write_table(
        pd.concat([simulate_fmriprep_confounds(260).iloc[:, :36], spikes], axis=1), "sub-1_task-rest_design.tsv"
    )
    quality = {"sub": ["1"], "task": ["rest"], "mean_fd": [0.25], "num_dummy_volumes": [4]}
    write_table(quality, "sub-1_task-rest_space-fsLR_den-91k_desc-linc_qc.tsv")
    band = {"Filter order": 2, "High-pass cutoff (Hz)": 0.01, "Low-pass cutoff (Hz)": 0.08}
    sidecar = {"NuisanceParameters": "36P", "RepetitionTime": 0.8, "SoftwareFilters": {"Bandpass filter": band}}
    Path("sub-1_task-rest_space-fsLR_den-91k_desc-denoised_bold.json").write_text(json.dumps(sidecar))
    write_table({"framewise_displacement": np.ones(260, int)}, "sub-1_task-rest_run-2_outliers.tsv")
    return mask_outlier_volumes(SIGNALS, SERIES)


def test_denoise_xcpd_run(xcpd):
    np.testing.assert_array_equal(mask_outlier_volumes(SIGNALS[~OUTLIERS], SERIES), xcpd)
    result = run_denoising(xcpd, name=SERIES)
    np.testing.assert_array_equal(result.scan.kept, ~OUTLIERS)
    assert (result.scan.t_r, result.scan.n_confounds, result.displacement.max()) == (0.8, 36, 0.9)
    assert "regressed out 36 confounds (36P)" in result.methods
    assert result.denoising.regressors == list(simulate_fmriprep_confounds(260).columns[:36])
    assert (result.denoising.high_pass, result.denoising.low_pass) == (0.01, 0.08)
    assert "No confounds" not in result.methods
    assert sum(path.is_file() for path in list_denoising_files(Source(SERIES))) == 5
    assert run_denoising(xcpd, name=SERIES, fd_threshold=0.2).scan.kept.sum() == 209
    image = run_denoising(SIGNALS, name="sub-1_task-rest_space-MNI152NLin6Asym_desc-denoised_bold.nii.gz")
    np.testing.assert_array_equal(image.scan.values, result.scan.values)
    assert not image.findings


def test_denoise_xcpd_outliers_count_as_scrubbed(xcpd):
    write_table({"framewise_displacement": 1 * (np.arange(260) >= 60)}, "sub-1_task-rest_outliers.tsv")
    remnant = mask_outlier_volumes(SIGNALS, SERIES)
    with raises_code("run_too_short", " 60 of 260"):
        run_denoising(remnant, name=SERIES)
    assert run_denoising(remnant, name=SERIES, min_seconds=0).scan.kept.sum() == 60


def test_denoise_xcpd_confounds_lengths(xcpd, rng):
    acquired = rng.standard_normal((264, 2))
    expected = compute_residuals(SIGNALS, acquired[4:], ~OUTLIERS)
    for rows in (acquired, acquired[4:], acquired[4:][~OUTLIERS]):
        result = run_denoising(xcpd, write_table({"pulse": rows[:, 0], "breath": rows[:, 1]}, "own.tsv"), SERIES)
        np.testing.assert_allclose(result.scan.values[~OUTLIERS], expected, atol=1e-9)
    with raises_code("confounds_mismatch", "own.tsv", 261, 260):
        run_denoising(xcpd, write_table({"pulse": acquired[3:, 0]}, "own.tsv"), SERIES)


@pytest.mark.parametrize(
    ("series", "motion", "column"),
    [
        ("seg-A_desc-scan1_timeseries.tsv", "seg-A_desc-scan2_motion.tsv", "framewise_displacement"),
        ("timeseries.tsv", "motion.tsv", "framewise_displacement"),
        ("atlas-A_timeseries.tsv", "motion.tsv", "trans_x"),
    ],
)
def test_denoise_ignores_non_xcpd_motion_files(series, motion, column):
    write_table({column: np.full(300, 0.1)}, f"sub-1_task-rest_{motion}")
    result = run_denoising(name=f"sub-1_task-rest_{series}")
    assert result.displacement is None
    assert "XCP-D" not in result.methods
