"""Writing files so that a crash never leaves a partial one under its final name."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# The command line sets this environment variable to the path of its scratch log, and worker processes inherit it.
SCRATCH_LOG_VARIABLE = "NILEARN_GLAG_SCRATCH_LOG"


@contextmanager
def track_scratch(*paths: Path) -> Iterator[None]:
    """Mark files or directories for removal if the command receives SIGTERM inside this context."""
    _log_scratch(paths, active=True)
    try:
        yield
    finally:
        _log_scratch(paths, active=False)


def _log_scratch(paths: tuple[Path, ...], active: bool) -> None:
    if log_path := os.environ.get(SCRATCH_LOG_VARIABLE):
        line = json.dumps({str(path.absolute()): active for path in paths})
        # A full temporary directory must not fail a write to another file system.
        with suppress(OSError), os.fdopen(os.open(log_path, os.O_WRONLY | os.O_APPEND), "wb") as stream:
            stream.write(f"\n{line}".encode())


def remove_tracked_scratch(log_path: Path) -> None:
    """Remove the paths that are active in the scratch log at ``log_path``, newest first."""
    is_active: dict[str, bool] = {}
    for line in log_path.read_bytes().splitlines():
        with suppress(ValueError):  # The line is empty or truncated.
            is_active |= json.loads(line)
    for path in (Path(name) for name in reversed(is_active) if is_active[name]):
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@contextmanager
def explain_write_errors(target: Path | str) -> Iterator[None]:
    """Re-raise an OSError with ``target``, the cause and the remedy. A failed ``write`` call names no file."""
    try:
        yield
    except OSError as error:
        cause = f"{target} could not be written ({error.strerror or error})"
        raise OSError(f"{cause}. Check the disk's space, quota and permissions, and run again.") from error


def write_scratch_file(path: Path, content: bytes) -> None:
    """Write a file in a scratch directory, which needs neither atomicity nor fsync."""
    with explain_write_errors(path):
        path.write_bytes(content)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file in one step."""
    temporary = stage_file(path, content)
    temporary.replace(path)


def stage_file(path: Path, content: bytes) -> Path:
    """Write the content to a hidden file beside ``path``, and return that file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    _log_scratch((temporary,), active=True)  # The name is unique, so the entry can outlive the caller's rename.
    try:
        with explain_write_errors(path), temporary.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    return temporary


def lock_path(path: Path) -> FileLock:
    """Return a lock that keeps other processes from working on ``path``; it dies with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)


def compute_sha256(path: Path) -> str:
    """Return a file's checksum."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
