"""Writing that survives a crash, and a second run."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step once all of it is on the disk."""
    check_path(path)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("r+b") as stream:
            os.fsync(stream.fileno())
        try:
            partial.replace(path)
        except PermissionError as error:
            raise PermissionError(
                f"{path} cannot be replaced. If another program has it open, close it there and try again."
            ) from error
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def check_path(path: Path, *suffixes: str) -> Path:
    """A file to write, in a folder that exists, and with one of the `suffixes` if any are given."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path.name!r}: end its name in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    return path


def write_durably(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def append_durably(path: Path, content: bytes) -> None:
    """Add to a file, new or not, and return once that is on the disk."""
    with path.open("ab") as stream:
        new = stream.tell() == 0
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    if new:
        _sync_folder(path.parent)


def make_subfolder(path: Path) -> None:
    """Make a folder that all who can write to the one above can write to."""
    if not path.is_dir():
        path.mkdir(exist_ok=True)
        with suppress(OSError):
            shutil.copymode(path.parent, path)


def _sync_folder(folder: Path) -> None:
    """A new name outlasts a power cut only once its folder is on the disk. Not every system can do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Make a folder if need be, and keep other programs out. `wait` is for a short job, not a long run."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".lock"
    with ExitStack() as held:
        try:
            if os.access(folder, os.W_OK):
                # A lock in use is open to all, so one that is not was left behind or copied.
                if lock.exists() and not os.access(lock, os.W_OK):
                    lock.unlink(missing_ok=True)
                held.enter_context(FileLock(lock, mode=0o666, blocking=wait))
        except Timeout:
            raise BlockingIOError(f"Another run is writing to {folder}. Let it finish, or stop it.") from None
        except OSError as error:
            # Some network shares have no locks. Each program still writes its own journal, and whole files.
            if error.errno not in (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP):
                raise
        yield
