"""The demo replaces an earlier demo, and never a fit of real scans."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

from nilearn_glag.workflows.demo import IMAGE_NAMES, _check_replaceable, _save_image

LEGACY_TITLE = "Demo on simulated scans"  # As stored by release 0.3.0.
SIMULATED = {"code": "dataset.simulated", "severity": "info", "text": "Any wording.", "values": {}}


@pytest.mark.parametrize(
    ("fields", "has_images", "is_replaceable"),
    [
        ({"findings": [SIMULATED]}, False, True),
        ({"title": LEGACY_TITLE}, True, True),
        ({"title": LEGACY_TITLE}, False, False),
        ({"title": "Shared connectome"}, True, False),
    ],
)
def test_check_replaceable(tmp_path, fields, has_images, is_replaceable):
    summary = {"format_version": 2, "files": {}, "verdict": [], "needs_look": []} | fields
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    for name in IMAGE_NAMES if has_images else ():
        _save_image(np.ones((2, 2, 2), np.int16), np.eye(4), tmp_path / "simulated" / name)
    with nullcontext() if is_replaceable else pytest.raises(FileExistsError):
        _check_replaceable(tmp_path)
