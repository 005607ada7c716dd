"""Aliases for the types that public functions accept."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nilearn_glag.core.scan import Scan

type ScanLike = Scan | pd.DataFrame | np.ndarray  # Of shape (volumes, regions).
type SubjectLike = ScanLike | Sequence[ScanLike]  # One scan, or several of one person.
type RandomState = int | np.random.RandomState | np.random.Generator | None
