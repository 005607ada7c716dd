"""`run` takes real NKI test-retest time series, as raw intensities, to a group report."""

import numpy as np
import pandas as pd

from nilearn_glag import load_results

SUBJECT_COUNT = 4
HEMISPHERE_REGION_COUNT = 35  # Region i and region i + 35 are homotopic.


def write_nki_time_series(cohort_directory, bids_directory):
    """Write the last SUBJECT_COUNT subjects under XCP-D's file names, and return their participant IDs."""
    paths = sorted(cohort_directory.glob("*.npz"))[-SUBJECT_COUNT:]
    for path in paths:
        with np.load(path) as archive:
            for session in (1, 2):
                directory = bids_directory / path.stem / f"ses-{session}" / "func"
                directory.mkdir(parents=True)
                name = f"{path.stem}_ses-{session}_task-rest_seg-Desikan_stat-mean_timeseries.tsv"
                signals = pd.DataFrame(archive[f"scan{session}"]).add_prefix("region")
                signals.to_csv(directory / name, sep="\t", index=False)
    return [path.stem for path in paths]


def test_run_reports_intact_nki_time_series_without_false_alarms(data, cli, tmp_path):
    bids_directory, output_directory = tmp_path / "bids", tmp_path / "output"
    participant_ids = write_nki_time_series(data / "cohorts" / "nki_desikan70", bids_directory)
    cli("run", bids_directory, output_directory, "participant", "--t-r", 0.645, "--denoise", "none")  # They are raw.
    cli("run", bids_directory, output_directory, "group")

    def read_group_table(suffix):
        return pd.read_table(output_directory / "group" / f"task-rest_seg-Desikan_{suffix}.tsv", index_col=0)

    summary = load_results(output_directory / "group").summary
    assert summary["subjects"] == participant_ids
    assert summary["needs_look"] == []
    report = (output_directory / "group" / "task-rest_seg-Desikan_report.html").read_text(encoding="utf-8")
    assert all(participant_id in report for participant_id in participant_ids)

    participants = read_group_table("participants")
    assert participants["alignment_reliable"].all()
    assert not participants[["regions_moved", "regions_left_out", "needs_look"]].to_numpy().any()
    assert participants["volumes_removed"].max() < 18  # 1% of a subject's volumes.
    assert read_group_table("resemblances").empty

    # Two established effects: connectomes identify individuals, and the strongest edges are homotopic.
    assert summary["reliability"]["fingerprint_accuracy"] > 0.8
    connectome = read_group_table("stat-partialcorrelation_desc-mean_relmat").to_numpy()
    strongest_indices = np.argsort(np.triu(connectome, 1), axis=None)[-10:]
    rows, columns = np.unravel_index(strongest_indices, connectome.shape)
    assert np.count_nonzero(columns - rows == HEMISPHERE_REGION_COUNT) >= 8
