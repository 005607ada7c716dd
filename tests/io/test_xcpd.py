import numpy as np
import pandas as pd
from table_support import TABLE, VALUES

from nilearn_glag import read_timeseries
from nilearn_glag.io.timeseries import read_scan
from nilearn_glag.io.xcpd import read_xcpd_run


def test_read_timeseries_drops_xcpd_outliers(tmp_path):
    path = tmp_path / "sub-1_task-rest_space-fsLR_seg-A_stat-mean_timeseries.tsv"
    TABLE.to_csv(path, sep="\t", index=False)
    flags = np.arange(12) % 5 == 0
    for stem, outliers in (("sub-1_task-rest", flags), ("sub-1_task-rest_run-2", ~flags)):
        pd.DataFrame({"framewise_displacement": outliers * 1}).to_csv(tmp_path / f"{stem}_outliers.tsv", index=False)
    for stored in (TABLE, TABLE[~flags]):
        stored.to_csv(path, sep="\t", index=False)
        pd.testing.assert_frame_equal(read_timeseries(path), TABLE[~flags])
        np.testing.assert_array_equal(read_scan(path).values, np.where(flags[:, None], np.nan, VALUES))


def test_read_xcpd_run_multiverse_layout(tmp_path):
    """Each set of XCP-D's settings has a hash, which is in its files' names and in their headings."""
    for number, suffix in enumerate(["_hash-ab12+cd34", "_hash-ef56+cd34"]):
        tables = {
            "outliers": pd.DataFrame({"framewise_displacement": 1 * (np.arange(12) == number), "exact_8": 1}),
            "motion": pd.DataFrame({"framewise_displacement": np.full(12, 0.25 + number)}),
            "desc-linc_qc": pd.DataFrame({"task": ["rest"], "num_dummy_volumes": 3 + number}),
            "atlas-A_stat-mean_timeseries": TABLE,
        }
        for ending, table in tables.items():
            table.add_suffix(suffix).to_csv(tmp_path / f"sub-1{suffix}_task-rest_{ending}.tsv", sep="\t", index=False)
    for number, path in enumerate(sorted(tmp_path.glob("*_timeseries.tsv"))):
        pd.testing.assert_frame_equal(read_timeseries(path), TABLE.drop(index=number))
        run = read_xcpd_run(path)
        assert (run.displacement[0], run.n_dummy_volumes) == (0.25 + number, 3 + number)
