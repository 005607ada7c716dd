"""The command line turns expected errors into a message, and lets bugs through with their traceback."""

from unittest.mock import Mock

import pytest

from nilearn_glag.exceptions import ParameterError


@pytest.mark.parametrize("error", [ParameterError("planted"), PermissionError("planted")])
def test_open_console_prints_expected_error(cli, monkeypatch, tmp_path, error):
    monkeypatch.setattr("nilearn_glag.workflows.demo.run_demo", Mock(side_effect=error))
    assert cli("demo", tmp_path, code=1) == "Error: planted\n"


def test_open_console_propagates_bug(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("nilearn_glag.workflows.demo.run_demo", Mock(side_effect=ValueError("planted")))
    with pytest.raises(ValueError, match="planted"):
        cli("demo", tmp_path)
