"""Finding the recordings in a folder."""

import os
from pathlib import Path

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".rf64")


def find_audio(folder: str | os.PathLike[str]) -> list[Path]:
    """List the recordings in a folder and its subfolders, in sorted order.

    Hidden files and folders are skipped, such as the ``._name.wav`` files that macOS leaves on a card.
    Links to folders are followed, and a folder that is reached twice is listed once.

    Parameters
    ----------
    folder
        A folder, or one recording.

    Raises
    ------
    OSError
        If the folder is missing, or some part of it cannot be listed.
    """
    root = Path(folder).expanduser()
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder or recording at {root}.")
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, names in os.walk(root, onerror=_raise, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."]
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error
