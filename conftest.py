"""Run the examples of the docstrings in a temporary directory."""

import pytest


@pytest.fixture(autouse=True)
def isolate_doctest(request, tmp_path, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)
