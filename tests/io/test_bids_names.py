from nilearn_glag.io.bids import find_associated_file, find_files, find_inherited_sidecars, read_repetition_time


def test_find_associated_file_ignores_entity_order(tmp_path):
    names = [
        "sub-1_run-01_task-rest_desc-preproc_space-MNI_bold.nii.gz",
        "desc-confounds_task-rest_sub-1_run-1_timeseries.tsv",
        "sub-1_task-rest_run-2_desc-confounds_timeseries.tsv",
        "._sub-1_task-rest_run-1_desc-preproc_bold.nii.gz",
    ]
    for name in names:
        (tmp_path / name).touch()
    assert find_files(tmp_path, "*_desc-preproc_bold.nii*") == [tmp_path / names[0]]
    assert find_associated_file(tmp_path / names[0], "*_desc-confounds_timeseries.tsv") == tmp_path / names[1]


def test_read_repetition_time_inherited_sidecars(tmp_path):
    scan = tmp_path / "sub-1/ses-1/func/sub-1_ses-1_task-rest_desc-preproc_bold.nii.gz"
    scan.parent.mkdir(parents=True)
    for name in ("task-other_bold.json", "task-rest_sbref.json", "old_bold.json", "sub-1/sub-1_ses-2_bold.json"):
        (tmp_path / name).write_text('{"RepetitionTime": 9}')
    assert read_repetition_time(scan) is None
    sidecars = [tmp_path / "task-rest_bold.json", tmp_path / "sub-1/task-rest_sub-1_bold.json"]
    for seconds, path in enumerate(sidecars, 1):
        path.write_text(f'{{"RepetitionTime": {seconds}}}')
        assert read_repetition_time(scan) == seconds
    sidecars.append(scan.with_name(scan.name.replace(".nii.gz", ".json")))
    sidecars[-1].write_text('{"SkullStripped": false}')
    assert (read_repetition_time(scan), find_inherited_sidecars(scan)) == (2, sidecars)
