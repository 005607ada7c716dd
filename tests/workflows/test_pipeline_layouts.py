"""Finding runs in other pipelines' layouts, and citing them as sources."""

import json

import numpy as np
import pytest
from simulation import make_atlas, simulate_scans
from support import raises_code

from nilearn_glag import Settings
from nilearn_glag.workflows.bids import BidsQuery, find_jobs, run_participants
from nilearn_glag.workflows.jobs import ignore_progress
from nilearn_glag.workflows.parcellations import resolve_parcellation

XCPD_FILES = [
    "run-1_space-fsLR_seg-Tian_stat-mean_timeseries.tsv",
    "run-1_space-fsLR_seg-Glasser_stat-mean_timeseries.tsv",
    "run-1_space-MNI152NLin6Asym_res-2_desc-denoised_bold.nii.gz",
    "run-1_space-MNI152NLin6Asym_res-2_desc-denoisedSmoothed_bold.nii.gz",
    "space-MNI152NLin6Asym_res-2_desc-denoised_bold.nii.gz",
    "run-1_desc-confounds_timeseries.tsv",
    "run-1_design.tsv",
]


def create_files(root, endings, directory="sub-1/func"):
    (root / directory).mkdir(parents=True)
    paths = [root / directory / f"sub-1_task-rest_{ending}" for ending in endings]
    for path in paths:
        path.touch()
    return paths


def find_sources(root, entities=None, **settings):
    (root / "filter.json").write_text(json.dumps({"bold": entities or {}}))
    jobs, results = find_jobs(root, root / "out", BidsQuery(filter_file=root / "filter.json"), Settings(**settings))
    return [source for job in jobs for source in job.sources], [result.error_code for result in results]


def test_find_jobs_atlas_selects_time_series(tmp_path):
    paths = create_files(tmp_path, XCPD_FILES)
    (tmp_path / "atlases/atlas-Tian").mkdir(parents=True)
    (tmp_path / "atlases/atlas-Tian/atlas-Tian_dseg.tsv").write_text("index\tlabel\n1\tHIP-rh\n2\tAMY-rh\n")
    assert len(find_sources(tmp_path)[0]) == 2
    sources, _ = find_sources(tmp_path, atlas="tian")
    assert [source.path for source in sources] == paths[:1]
    assert list(resolve_parcellation(Settings(atlas="tian"), sources).regions["name"]) == ["HIP-rh", "AMY-rh"]
    with raises_code("invalid_parameter", "Gordon", "Glasser, Tian"):
        find_sources(tmp_path, atlas="Gordon")


def test_find_jobs_other_atlas_selects_denoised_images(tmp_path):
    paths = create_files(tmp_path, XCPD_FILES)
    [source], _ = find_sources(tmp_path, atlas=make_atlas())
    assert (source.path, source.confounds, source.expects_confounds) == (paths[2], None, False)


@pytest.mark.parametrize(
    ("directory", "ending", "entity"),
    [
        ("sub-1/func/task-rest", "feature-{}_atlas-A_timeseries.tsv", "feature"),
        ("sub-1/func", "setting-{}_bold.nii.gz", "setting"),
        ("sub-1/func", "atlas-A_space-MNI152NLin6ASym_reg-{}_desc-Mean_timeseries.1D", "reg"),
        ("sub-1/func", "space-MNI152NLin6ASym_reg-{}_desc-preproc_bold.nii.gz", "reg"),
    ],
)
def test_find_jobs_filters_any_entity(tmp_path, directory, ending, entity):
    paths = create_files(tmp_path, [ending.format(variant) for variant in ("36Parameter", "aCompCor")], directory)
    assert find_sources(tmp_path, atlas=make_atlas()) == ([], ["ambiguous_runs"])
    [source], _ = find_sources(tmp_path, {entity: "aCompCor"}, atlas=make_atlas())
    assert (source.path, source.expects_confounds) == (paths[1], False)
    with raises_code("invalid_bids_filter", "regg"):
        find_sources(tmp_path, {"regg": "aCompCor"})


def test_run_participants_sidecars(tmp_path):
    [path] = create_files(tmp_path / "in", ["seg-A_desc-denoiseSimple_timeseries.tsv"])
    np.savetxt(path, simulate_scans(6, (80,))[0], delimiter="\t")
    metadata = {"ConfoundRegressors": ["csf"], "MeanFramewiseDisplacement": 0.25, "SamplingFrequency": 0.5}
    path.with_suffix(".json").write_text(json.dumps(metadata))
    out = tmp_path / "out"
    run_participants(tmp_path / "in", out, BidsQuery(), Settings(alpha=0.2), 1, None, ignore_progress)

    def read_output(pattern):
        return json.loads(next(out.rglob(pattern)).read_text())

    sidecar, [scan] = read_output("*_timeseries.json"), read_output("*_summary.json")["scans"]
    assert (sidecar["SamplingFrequency"], scan["mean_fd_mm"], scan["denoising"]["regressors"]) == (0.5, 0.25, ["csf"])
    scheme, dataset, relative_path = sidecar["Sources"][0].split(":")
    assert scheme == "bids"
    assert (out / read_output("dataset_description.json")["DatasetLinks"][dataset] / relative_path).samefile(path)
    assert read_output("*shared_relmat.json")["Sources"] == sidecar["Sources"]
