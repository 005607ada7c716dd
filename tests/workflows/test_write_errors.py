"""A failed write names its file and its cause. A file size limit makes the kernel fail writes as a full disk does."""

import re
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
from cohort_support import fit, write_cohort
from simulation import simulate_scans

from nilearn_glag import CohortTemplate
from nilearn_glag.datasets.atlases import resolve_atlas
from nilearn_glag.plotting import plot_matrices
from nilearn_glag.workflows.group.run import run_group

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_template_error_names_temporary_directory():
    subjects = simulate_scans(12, (100, 100, 100))
    expected = rf"{re.escape(tempfile.gettempdir())}.*File too large"
    with pytest.raises(OSError, match=expected), limit_file_size(1000):
        CohortTemplate().fit(subjects)


def test_group_error_names_scratch_file(tmp_path):
    write_cohort(tmp_path, ["ab", "ab"])
    output_directory = fit(tmp_path)
    expected = r"sub-1\S+\.pkl.*File too large"
    with pytest.raises(OSError, match=expected), limit_file_size(1000):
        run_group(output_directory)
    assert not list(output_directory.glob("group/.*scratch"))


def test_plot_error_names_output_file(tmp_path):
    correlations = np.corrcoef(simulate_scans(12, (100,))[0].T)
    with pytest.raises(OSError, match=r"matrix\.png.*File too large"), limit_file_size(1000):
        plot_matrices([correlations], output_file=tmp_path / "matrix.png")


def test_atlas_error_names_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NILEARN_DATA", str(tmp_path))
    monkeypatch.delenv("NILEARN_SHARED_DATA", raising=False)
    monkeypatch.setattr("nilearn.datasets.fetch_atlas_msdl", lambda **_: (tmp_path / "atlas").write_bytes(bytes(2000)))
    with pytest.raises(OSError, match=rf"{re.escape(str(tmp_path))} .*File too large"), limit_file_size(1000):
        resolve_atlas("msdl")
