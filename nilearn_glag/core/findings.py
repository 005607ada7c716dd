"""The results of quality control. A verdict is a list of findings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

MAX_LISTED_ITEMS = 5

type Severity = Literal["passed", "info", "unchecked", "warning"]


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    Parameters
    ----------
    text : str
        Whole sentences for users. The wording may change between releases.
    needs_look : bool
        Whether the finding is a QC warning, which is the same as the severity "warning".
    code : str
        The stable identifier "check.condition", as listed in the manual.
    severity : {"passed", "info", "unchecked", "warning"}
        Whether the check passed, only informs, could not be run, or found a fault.
    values : dict
        The numbers and names that the text reports, as JSON types.

    Examples
    --------
    >>> from nilearn_glag import Finding
    >>> finding = Finding("Scan 2 has 3 spikes.", code="volumes.censored", severity="warning")
    >>> finding.needs_look, finding.check
    (True, 'volumes')
    """

    text: str
    needs_look: bool = False
    code: str = "note.unspecified"
    severity: Severity = "info"
    values: Mapping[str, object] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.needs_look or self.severity == "warning":
            object.__setattr__(self, "needs_look", True)
            object.__setattr__(self, "severity", "warning")

    @property
    def check(self) -> str:
        """The name of the check, which is the first part of ``code``."""
        return self.code.partition(".")[0]


class FindingRecord(TypedDict):
    """The stored form of a `Finding`."""

    code: str
    severity: Severity
    text: str
    values: dict[str, object]


def serialize_findings(findings: Iterable[Finding]) -> list[FindingRecord]:
    """Return the value of the summary key "findings"."""
    return [
        FindingRecord(code=finding.code, severity=finding.severity, text=finding.text, values=dict(finding.values))
        for finding in findings
    ]


def parse_findings(records: Iterable[FindingRecord]) -> list[Finding]:
    """Invert `serialize_findings`."""
    return [Finding(**record) for record in records]


def migrate_findings(verdict: Sequence[str], needs_look: Sequence[str]) -> list[FindingRecord]:
    """Return records for the sentences that formats 1 and 2 stored without codes."""
    texts = [*verdict, *(text for text in needs_look if text not in verdict)]
    return serialize_findings(Finding(text, text in needs_look, "note.legacy") for text in texts)


def format_list(items: Iterable[object]) -> str:
    """Join the first few items with commas."""
    names = [str(item) for item in items]
    return ", ".join(names[:MAX_LISTED_ITEMS]) + (", ..." if len(names) > MAX_LISTED_ITEMS else "")


def format_series(items: Iterable[object]) -> str:
    """Join all items as in "1, 2 and 3"."""
    names = [str(item) for item in items]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_scan_numbers(indices: Iterable[int]) -> str:
    """Number scans from 1: the indices 0 and 2 give "scans 1 and 3"."""
    numbers = [str(index + 1) for index in indices]
    return ("scans " if len(numbers) > 1 else "scan ") + format_series(numbers)
