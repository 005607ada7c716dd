"""Errors caused by input. Any other exception is a bug, and never excludes a run or a subject."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy.

    Parameters
    ----------
    message : str
        The explanation for users. Its wording may change between releases.
    code : str
        The stable identifier of the condition, as listed in the manual.
    **values : object
        What the message reports, such as the name of the parameter.

    Examples
    --------
    >>> from nilearn_glag import InputError, PermutedGraphicalLasso
    >>> try:
    ...     PermutedGraphicalLasso().fit([[[0.0, 1.0], [1.0, 0.0], [2.0, 5.0]]])
    ... except InputError as error:
    ...     print(error.code)
    too_few_volumes
    """

    def __init__(self, message: str, code: str = "invalid_parameter", **values: object) -> None:
        super().__init__(message)
        self.code, self.values = code, values


class ParameterError(InputError):
    """An invalid parameter or command-line option; ``values["parameter"]`` names it."""


class FileFormatError(InputError):
    """A file that is damaged, ambiguous, or not in the expected format."""


class UnusableScanError(InputError):
    """A scan from which no connectome can be estimated."""


class RegionMismatchError(InputError):
    """Scans, atlases or tables whose regions do not correspond."""


class CohortError(InputError):
    """A cohort or a design that does not allow the requested analysis."""


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with ``context``, such as a subject's name. Its type and code stay."""
    try:
        yield
    except InputError as error:
        error.args = (f"{context}: {error}",)
        raise
