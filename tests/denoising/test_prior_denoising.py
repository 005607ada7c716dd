"""Denoising that other pipelines report, in the forms of their metadata."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from simulation import simulate_scans

from nilearn_glag import Scan, Settings
from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.denoising.pipeline import denoise
from nilearn_glag.io.sources import Source

SIGNALS = simulate_scans(6, (60,))[0]
DENIAL = "No confounds"


def denoise_file(path, **settings):
    return denoise(Scan(SIGNALS), Source(path), Settings(**settings))


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def test_denoise_giga_connectome_sidecar(tmp_path):
    """One sidecar serves all the atlases of a run."""
    names = ["cosine00", "csf", "rot_x"]
    sidecar = {
        "ConfoundRegressors": names,
        "ICAAROMANoiseComponents": [],
        "NumberOfVolumesDiscardedByMotionScrubbing": 12,
        "NumberOfVolumesDiscardedByNonsteadyStatesDetector": 2,
        "MeanFramewiseDisplacement": 0.107,
        "SamplingFrequency": 0.4,
    }
    write_json(tmp_path / "dataset_description.json", {"GeneratedBy": [{"Name": "giga_connectome"}]})
    path = write_json(tmp_path / "sub-1/func/sub-1_task-rest_desc-denoiseSimple_timeseries.json", sidecar)
    result = denoise_file(path.with_name("sub-1_task-rest_seg-MIST64_desc-denoiseSimple_timeseries.tsv"), low_pass=0.1)
    assert result.denoising == DenoisingRecord("giga_connectome", None, names, True, 3, None, 0.1, 12, 0.107)
    assert (result.scan.t_r, result.scan.n_confounds) == (2.5, 3)
    assert all(value in result.methods for value in ("giga_connectome", "12", *names)) and DENIAL not in result.methods


@pytest.mark.parametrize(
    ("band", "cutoffs"),
    [
        ({"HighPassWidth": 125.0, "Type": "gaussian"}, (0.008, None)),
        ({"Low": 0.01, "High": 0.1, "Type": "frequency_based"}, (0.01, 0.1)),
    ],
)
def test_denoise_halfpipe_sidecar(tmp_path, band, cutoffs):
    setting = {"BandpassFilter": band, "ConfoundsRemoval": ["rot_[xy]", "c_comp_cor_0[0-1]"], "ICAAROMA": True}
    path = tmp_path / "sub-1/func/task-rest/sub-1_task-rest_feature-corr_atlas-A_timeseries.json"
    write_json(path, {"FDMean": 0.16, "SamplingFrequency": 0.8, "Setting": setting})
    result = denoise_file(path.with_suffix(".tsv"))
    names = ["rot_x", "rot_y", "c_comp_cor_00", "c_comp_cor_01", "ICA-AROMA"]
    assert result.denoising == DenoisingRecord("HALFpipe", None, names, True, 4, *cutoffs, mean_fd_mm=0.16)
    assert result.scan.t_r == 0.8


@pytest.mark.parametrize(("times", "t_r"), [(2.0, 2), ([2.0, 0.8], 0.8), (np.nan, None)])
def test_denoise_conn_project(tmp_path, times, t_r):
    path = tmp_path / "conn_study/results/preprocessing/ROI_Subject002_Condition001.mat"
    assert denoise_file(path).denoising == DenoisingRecord("CONN")
    names = ["White Matter", "CSF", "realignment", "scrubbing"]
    preproc = {"confounds": {"names": np.array(names, object)}, "filter": [0.008, np.inf]}
    savemat(tmp_path / "conn_study.mat", {"CONN_x": {"Setup": {"RT": times}, "Preproc": preproc}})
    result = denoise_file(path)
    assert (result.denoising, result.scan.t_r) == (DenoisingRecord("CONN", None, names, True, high_pass=0.008), t_r)


def test_denoise_cpac_image():
    result = denoise_file(Path("sub-1_task-rest_space-template_reg-36Parameter_desc-preproc_bold.nii.gz"))
    assert (result.denoising, result.findings) == (DenoisingRecord("C-PAC", "36Parameter"), [])


@pytest.mark.parametrize("name", ["scan.txt", "bold.nii.gz"])
def test_denoise_without_metadata(tmp_path, name):
    result = denoise_file(tmp_path / name)
    assert result.denoising == DenoisingRecord()
    assert "unknown" in result.methods and DENIAL not in result.methods
