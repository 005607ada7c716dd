"""A scan with the findings and provenance of its preprocessing."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from nilearn_glag.core.denoising_record import DenoisingRecord
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.registration import ImageIdentity, Registration
from nilearn_glag.core.scan import Scan


@dataclass(frozen=True)
class PreprocessedScan:
    """The output of every preprocessing step: extraction, screening and denoising."""

    scan: Scan
    findings: list[Finding] = field(default_factory=list)
    methods: str = ""  # Sentences for the methods paragraph.
    displacement: np.ndarray | None = None  # Framewise displacement in mm, shape (volumes,).
    coverage: pd.Series | None = None  # By region ID, for an image.
    registration: Registration | None = None
    image_identity: ImageIdentity = field(default_factory=ImageIdentity)
    regions: pd.DataFrame | None = None  # One row for each column of the scan.
    volumes_screened: bool = False  # Whether the signals are unchanged since their volumes were screened.
    denoising: DenoisingRecord | None = None  # None until the scan has been denoised.

    def append_step(self, step: Self) -> Self:
        """Return the scan of a later ``step``, with the findings and provenance of both."""
        return replace(
            self,
            scan=step.scan,
            findings=[*self.findings, *step.findings],
            methods=self.methods if step.methods in self.methods else f"{self.methods} {step.methods}".strip(),
            volumes_screened=step.volumes_screened,
            displacement=self.displacement if step.displacement is None else step.displacement,
            denoising=step.denoising or self.denoising,
        )
