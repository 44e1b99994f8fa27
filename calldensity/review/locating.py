"""Finding a review's recordings after they have moved, without ever taking one for another."""

from collections.abc import Collection
from os import PathLike, path
from pathlib import Path

from calldensity.audio import find_audio
from calldensity.files import write_durably
from calldensity.review.origin import AUDIO_NOTE, veiled
from calldensity.review.review import Review
from calldensity.scores.paths import is_absolute, match_files


def locate_recordings(review: Review, audio: str | PathLike[str] | None = None) -> dict[str, Path]:
    """The recording of each clip's `file`, leaving out those that cannot be found.

    `audio` is searched first, then the folder last given, then wherever the scores said the audio was.
    """
    origin, wanted = review.origin, set(review.drawn["file"].tolist())
    roots = []
    if audio is not None:
        roots.append(Path(audio).expanduser().absolute())
        if not roots[0].is_dir():
            raise FileNotFoundError(f"There is no audio folder at {audio}.")
    if origin.folder is not None and (note := origin.folder / AUDIO_NOTE).is_file():
        roots.append(origin.now(note.read_text("utf-8").strip("\r\n")))
    found: dict[str, Path] = {}
    for root in filter(Path.is_dir, roots):
        found |= _search(root, wanted - found.keys(), review)
    found |= _existing({file: origin.now(file) for file in wanted - found.keys() if is_absolute(file)})
    if origin.audio is not None and (root := origin.now(origin.audio)).is_dir():
        found |= _search(root, wanted - found.keys(), review)
    elif origin.recipe is not None:
        scores = origin.now(origin.recipe["paths"]["source"])
        found |= _directly_in(scores if scores.is_dir() else scores.parent, wanted - found.keys())
    return found


def remember_audio(folder: Path, audio: str | PathLike[str]) -> None:
    write_durably(folder / AUDIO_NOTE, f"{veiled(Path(audio).expanduser().absolute())}\n".encode())


def _search(root: Path, wanted: Collection[str], review: Review) -> dict[str, Path]:
    found = _directly_in(root, wanted)
    if len(found) == len(wanted):
        return found
    # Recordings with no clip take part too, so that none of them is played in place of its namesake.
    names, files = review.blocks["file"].unique().tolist(), find_audio(root)
    places = match_files(
        names, [str(file.relative_to(root)) for file in files], root=str(root), skip_shared=True
    )
    return {
        name: files[at] for name, at in zip(names, places, strict=True) if at >= 0 and name in wanted
    } | found


def _directly_in(root: Path, wanted: Collection[str]) -> dict[str, Path]:
    return _existing({file: root / file.replace("\\", "/") for file in wanted if not is_absolute(file)})


def _existing(paths: dict[str, Path]) -> dict[str, Path]:
    return {file: place for file, place in paths.items() if path.isfile(place)}  # noqa: PTH113 (never raises)
