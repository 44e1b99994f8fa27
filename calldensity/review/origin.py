"""Where a review's scores and audio are, also after the project has moved."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Origin:
    """Paths as they were when the review was first saved, in `first_folder`; it is now in `folder`.

    `recipe` reads the scores again, and is None if they came from memory.
    """

    recipe: dict[str, Any] | None
    audio: str | None
    first_folder: str | None = None
    folder: Path | None = None

    def now(self, path: str | Path) -> Path:
        """A recorded path, followed along with the review's folder if it has moved with it."""
        if self.first_folder is not None and self.folder is not None:
            old, start = ("/" + str(part).replace("\\", "/") for part in (path, self.first_folder))
            beside = (self.folder / posixpath.relpath(old, start)).resolve()
            if beside.exists():
                return beside
        return Path(path)
