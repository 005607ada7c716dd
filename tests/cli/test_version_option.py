"""BIDS Apps must answer ``--version`` without their positional arguments."""

import pytest

from nilearn_glag import __version__


@pytest.mark.parametrize("arguments", [["--version"], ["run", "--version"], ["run", "in", "out", "group", "--version"]])
def test_version_option_prints_version(cli, arguments):
    assert cli(*arguments).strip() == f"nilearn_glag {__version__}"
