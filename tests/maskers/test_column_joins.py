"""Other tools' time series, joined to the regions of an atlas or a lookup table."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from simulation import simulate_scans
from support import get_codes, raises_code
from table_support import format_rows, write_file

from nilearn_glag import Scan, Settings, read_graph, read_timeseries
from nilearn_glag.maskers.parcellation import load_parcellation
from nilearn_glag.workflows.jobs import find_source
from nilearn_glag.workflows.preprocessing import preprocess_scans

LABELS = np.array([2, 3, 5, 6, 9, 10])
IDS = LABELS.astype(str).tolist()
NAMES = [f"G{number} {side} (Gyrus {number})" for number in range(3) for side in "rl"]
SIGNALS = simulate_scans(6, (60,))[0]
ATLAS = nibabel.Nifti1Image(LABELS.astype("i2").reshape(-1, 1, 1), np.eye(4))


def preprocess_file(path, parcellation):
    return preprocess_scans([find_source(path)], parcellation, Settings(detrend=False))[0][0]


@pytest.mark.parametrize(
    ("fill_value", "first_label", "header"),
    [(np.nan, 1, ""), (0, 1, ""), (0, 0, ""), (0, 1, "\t".join(f"Mean_{label}  " for label in range(1, 11)) + "\n")],
)
def test_label_indexed_columns(tmp_path, fill_value, first_label, header):
    values = np.full((60, 11 - first_label), fill_value, float)
    values[:, LABELS - first_label] = SIGNALS
    path = write_file(tmp_path, header + format_rows("\t", values=values))
    scan = preprocess_file(path, load_parcellation(ATLAS)).scan
    assert scan.labels == IDS
    np.testing.assert_allclose(scan.values, SIGNALS)


def test_label_indexed_columns_with_signal_between_labels(tmp_path):
    np.save(tmp_path / "scan.npy", simulate_scans(10, (60,))[0])
    with raises_code("region_count_mismatch", "10 columns"):
        preprocess_file(tmp_path / "scan.npy", load_parcellation(ATLAS))


@pytest.mark.parametrize("first_label", [0, 1])
def test_label_zero_is_a_region_only_with_a_column(tmp_path, first_label):
    labels = write_file(tmp_path, "".join(f"{label},Area_{label}\n" for label in range(6)))
    np.save(tmp_path / "scan.npy", SIGNALS[:, first_label:])
    regions = preprocess_file(tmp_path / "scan.npy", load_parcellation(labels=labels)).regions
    assert regions["name"].to_dict() == {str(label): f"Area_{label}" for label in range(first_label, 6)}


def test_name_list_in_order_of_labels(tmp_path):
    labels, expected = write_file(tmp_path, "\n".join(NAMES)), dict(zip(IDS, NAMES, strict=True))
    assert load_parcellation(ATLAS, labels).regions["name"].to_dict() == expected
    _, regions = load_parcellation(labels=labels).match_scan_regions(Scan(SIGNALS, tuple(IDS[::-1])))
    assert regions["name"].to_dict() == expected


def test_name_list_with_conn_prefix(tmp_path):
    scan = Scan(SIGNALS, tuple(f"atlas.{name}" for name in NAMES[::-1]))
    _, regions = load_parcellation(ATLAS, write_file(tmp_path, "\n".join(NAMES))).match_scan_regions(scan)
    assert (list(regions["name"]), list(regions["x"])) == (NAMES[::-1], [5, 4, 3, 2, 1, 0])


def test_parcellated_cifti_without_medial_wall(tmp_path):
    names = ["V1", "V2", "L_MEDIAL.WALL", "V3", "???", "V4"]
    vertices = cifti2.BrainModelAxis.from_surface(np.arange(6), 6, "CortexLeft")
    parcels = cifti2.ParcelsAxis.from_brain_models([(name, vertices[[k]]) for k, name in enumerate(names)])
    cifti2.Cifti2Image(SIGNALS, (cifti2.SeriesAxis(0, 0.8, 60), parcels)).to_filename(tmp_path / "a.ptseries.nii")
    cifti2.Cifti2Image(np.corrcoef(SIGNALS.T), (parcels, parcels)).to_filename(tmp_path / "a.pconn.nii")
    expected = pd.DataFrame(SIGNALS, columns=names).filter(regex="^V")
    pd.testing.assert_frame_equal(read_timeseries(tmp_path / "a.ptseries.nii"), expected)
    assert read_graph(tmp_path / "a.pconn.nii").shape == (4, 4)


@pytest.mark.parametrize("others", [["Mod", "NZMod"], ["NZcount", "Key"], ["wpc0x", "NZeig2", "FA", "Cl"]])
def test_roistats_statistics(tmp_path, others):
    def write_statistics(statistics):
        header = ["File", "Sub-brick", *(f"{name}_{label}  " for label in IDS for name in statistics)]
        values = np.stack([SIGNALS + index for index in range(len(statistics))], axis=2).reshape(60, -1)
        return write_file(tmp_path, "\t".join(header) + "\n" + format_rows("\t", "bold.nii\t0[?]\t", values=values))

    pd.testing.assert_frame_equal(
        read_timeseries(write_statistics(["Mean", *others])), pd.DataFrame(SIGNALS, None, IDS)
    )
    with raises_code("missing_column", "-nomeanout"):
        read_timeseries(write_statistics(others))


def test_gift_time_courses(tmp_path):
    for name in ("study_sub001_timecourses_ica_s1_.nii", "study_sub001_timecourses_ica_s1_.img", "renamed.nii"):
        nibabel.save(nibabel.Nifti1Image(SIGNALS, np.eye(4)), tmp_path / name)
    for path in tmp_path.glob("study*"):
        np.testing.assert_allclose(preprocess_file(path, load_parcellation()).scan.values, SIGNALS)
    with raises_code("invalid_image", "timecourses_ica"):
        preprocess_file(tmp_path / "renamed.nii", load_parcellation(ATLAS))


@pytest.mark.parametrize("name", ["atlas.nii", "tpl-MNI152NLin6Asym_dseg.nii"])
def test_bilateral_labels(tmp_path, name):
    labels = np.array([1, 2, 3, 4, 0, 5, 0, 6, 0, 2, 1], "i2").reshape(-1, 1, 1)
    affine = nibabel.affines.from_matvec(10 * np.eye(3), [-50, 0, 0])
    nibabel.Nifti1Image(labels, affine).to_filename(tmp_path / name)
    np.save(tmp_path / "scan.npy", SIGNALS)
    result = preprocess_file(tmp_path / "scan.npy", load_parcellation(tmp_path / name))
    np.testing.assert_array_equal(result.regions["x"], [np.nan, np.nan, -30, -20, 0, 20])
    assert get_codes(result.findings, "warning") == ["regions.bilateral"]
    assert result.findings[-1].values == {"regions": ["1", "2"]}


@pytest.mark.parametrize(
    ("pattern", "min_count", "max_count"),
    [
        ("atlases/Yeo*.nii.gz", 7, 7),
        ("atlases/HarvardOxfordcort*.nii.gz", 36, 48),
        ("atlases/HarvardOxfordsub*.nii.gz", 0, 0),
        ("atlases/*Tian*.nii", 0, 0),
        ("cc200_atlas/*.nii.gz", 0, 0),
    ],
)
def test_bilateral_labels_real_atlases(data, pattern, min_count, max_count):
    counts = [len(load_parcellation({"maps": path, "template": "MNI"}).bilateral_ids) for path in data.glob(pattern)]
    assert min_count <= min(counts) <= max(counts) <= max_count
