"""Downloads that resume, retry and are verified, against a local server."""

import hashlib
import io
import re
import time
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest
from mirror import (
    list_file_names,
    serve_mirror,
)
from rich.console import Console
from support import raises_code

from nilearn_glag import fetch_atlas_cc200
from nilearn_glag.cli import console
from nilearn_glag.datasets.download import DownloadError, NotPublishedError, download_file, download_temporarily
from nilearn_glag.io.sources import RemoteFile
from nilearn_glag.workflows.jobs import ignore_progress

CONTENT = np.random.default_rng(0).bytes(1_000_000)


@pytest.fixture
def server():
    with serve_mirror() as mirror:
        mirror.files["/file"] = CONTENT
        mirror.remote = RemoteFile(f"{mirror.url}/file", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
        yield mirror


@pytest.fixture
def sleep_seconds(monkeypatch):
    seconds = []
    monkeypatch.setattr("nilearn_glag.datasets.download.INITIAL_BACKOFF_SECONDS", 0.5)
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("faults", [[503, 429], ["drop", "drop"], ["wrong"], ["drop", "wrong", 500]])
def test_download_file_retries_transient_faults(server, tmp_path, faults, ranges):
    server.faults, server.ranges = list(faults), ranges
    assert download_file(server.remote, tmp_path / "file").read_bytes() == CONTENT
    assert len(server.requests) == len(faults) + 1


def test_download_file_resumes_after_repeated_drops(server, tmp_path):
    server.faults = ["drop"] * 8
    download_file(server.remote, tmp_path / "file")
    starts = [int(header[6:-1]) for _, header in server.requests[1:]]
    assert len(starts) == 8
    assert starts == sorted(set(starts))


@pytest.mark.parametrize(
    ("fault", "cause", "request_count"),
    [("wrong", "sha256", 5), (503, "HTTP 503", 5), (429, "HTTP 429", 5), (403, "HTTP 403", 1), (407, "HTTP 407", 1)],
)
def test_download_file_persistent_fault(server, tmp_path, fault, cause, request_count):
    server.faults = [fault] * 50
    with pytest.raises(DownloadError, match=cause) as caught:
        download_file(server.remote, tmp_path / "file")
    assert not isinstance(caught.value, NotPublishedError)
    assert (list_file_names(tmp_path), len(server.requests)) == ([], request_count)


def test_download_file_does_not_retry_404(server, tmp_path):
    server.files.clear()
    with pytest.raises(NotPublishedError):
        download_file(server.remote, tmp_path / "file")
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [403, 429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_download_file_honors_retry_after(server, tmp_path, sleep_seconds, status, as_date):
    server.faults, server.retry_after = [status], formatdate(time.time() + 90, usegmt=True) if as_date else "90"
    download_file(server.remote, tmp_path / "file")
    assert sleep_seconds == [pytest.approx(90, abs=5)]


def test_download_file_rate_limit_backoff(server, tmp_path, sleep_seconds):
    server.faults, server.retry_after = [429], "86400"
    with pytest.raises(DownloadError, match="86400 s"):
        download_file(server.remote, tmp_path / "file")
    assert not sleep_seconds
    server.faults, server.retry_after = [429] * 4, "soon"
    download_file(server.remote, tmp_path / "file")
    assert sum(sleep_seconds) > 60


def test_download_temporarily_removes_file_after_exception(server, tmp_path):
    with (
        pytest.raises(MemoryError),
        download_temporarily(server.remote, tmp_path / "file", False, ignore_progress) as path,
    ):
        assert path.read_bytes() == CONTENT
        raise MemoryError
    assert not list_file_names(tmp_path)


@pytest.mark.parametrize("keep", [False, True])
def test_download_temporarily_reuses_leftover_file(server, tmp_path, keep):
    (tmp_path / "temporary_file").write_bytes(CONTENT)
    with download_temporarily(server.remote, tmp_path / "file", keep, ignore_progress) as path:
        assert path.read_bytes() == CONTENT
    assert (list_file_names(tmp_path), server.requests) == (["file"] * keep, [])


@pytest.mark.parametrize("keep", [False, True])
def test_download_temporarily_preserves_modified_file(server, tmp_path, keep):
    (tmp_path / "file").write_text("mine")
    with (
        raises_code("would_overwrite", tmp_path / "file"),
        download_temporarily(server.remote, tmp_path / "file", keep, ignore_progress),
    ):
        pass
    assert (tmp_path / "file").read_text() == "mine"


def test_download_progress_fits_80_columns(server, tmp_path, monkeypatch):
    terminal = Console(file=io.StringIO(), width=80)
    bars = console.create_progress_bars(terminal)
    monkeypatch.setattr(console, "create_progress_bars", lambda _: bars)
    name = "sub-A00018030_ses-FLU1_task-rest_acq-645_space-MNI152NLin6Asym_res-2_desc-preproc_bold.nii.gz"
    with console.open_console() as progress:

        def render_progress(*arguments):
            progress(*arguments)
            terminal.print(bars)

        download_file(server.remote, tmp_path / name, render_progress)
    line = terminal.file.getvalue().splitlines()[-2]
    assert len(line) <= 80
    assert re.fullmatch(r"Downloading sub-A00018030_ses-FLU1.*… ━{10,}.* \d+% +[\d.]+ \w+/s \d:\d\d:\d\d *", line)


def test_fetch_atlas_cc200_caches_and_repairs(server, data, tmp_path):
    server.publish_index(data)
    path = Path(fetch_atlas_cc200().maps)
    assert path == tmp_path / "nilearn_data" / "cc200" / "CC200.nii.gz"
    assert fetch_atlas_cc200().region_coords.shape == (200, 3)
    assert len(server.requests) == 1
    path.write_bytes(bytes(12_338))
    assert len(fetch_atlas_cc200().region_ids) == 200
    assert fetch_atlas_cc200(tmp_path / "other").maps.startswith(str(tmp_path / "other"))
