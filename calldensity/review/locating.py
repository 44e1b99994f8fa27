"""Finding a review's recordings after they have moved, without ever taking one for another."""

from collections import Counter, defaultdict
from collections.abc import Collection
from os import PathLike, path
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from calldensity.audio.files import SUFFIXES, find_audio
from calldensity.review.review import Review

# In a review's folder: where the audio was last said to be.
AUDIO_NOTE = "audio-folder.txt"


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
    found |= _existing({file: origin.now(file) for file in wanted - found.keys() if _is_absolute(file)})
    if origin.audio is not None and (root := origin.now(origin.audio)).is_dir():
        found |= _search(root, wanted - found.keys(), review)
    elif origin.recipe is not None:
        scores = origin.now(origin.recipe["paths"]["source"])
        found |= _directly_in(scores if scores.is_dir() else scores.parent, wanted - found.keys())
    return found


def remember_audio(folder: Path, audio: str | PathLike[str]) -> None:
    (folder / AUDIO_NOTE).write_text(f"{Path(audio).expanduser().absolute()}\n", "utf-8")


def _search(root: Path, wanted: Collection[str], review: Review) -> dict[str, Path]:
    found = _directly_in(root, wanted)
    if len(found) == len(wanted):
        return found
    files, stems = find_audio(root), {_parts(name, False)[-1:] for name in wanted}
    # Recordings with no clip take part too, so that none of them is played in place of its namesake.
    names = [name for name in review.blocks["file"].unique().tolist() if _parts(name, False)[-1:] in stems]
    files = [file for file in files if _parts(file.name, False) in stems]
    for extension in (True, False):
        found = _match(names, files, root, extension) | found
    return {name: found[name] for name in wanted if name in found}


def _match(names: list[str], files: list[Path], root: Path, extension: bool) -> dict[str, Path]:
    """Pair a name and a file if one's path ends with all of the other's, and no rival comes as close."""
    by_ending = defaultdict(list)
    for file in files:
        for ending in _endings(_parts(str(file), extension)):
            by_ending[ending].append(file)
    rivals = Counter(ending for name in names for ending in _endings(_parts(name, extension)))
    found = {}
    for name in names:
        parts = _parts(name, extension)
        longest = next((ending for ending in _endings(parts) if ending in by_ending), ())
        if rivals[longest] == len(by_ending.get(longest, ())) == 1:
            [file] = by_ending[longest]
            if longest == parts or len(longest) >= len(file.relative_to(root).parts):
                found[name] = file
    return found


def _parts(name: str, extension: bool) -> tuple[str, ...]:
    """A path's parts, in letters and slashes that every system spells alike."""
    place = PureWindowsPath(normalize("NFC", name.strip()).casefold())
    return (place if extension or place.suffix not in SUFFIXES else place.with_suffix("")).parts


def _endings(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Longest first."""
    return [parts[first:] for first in range(len(parts))]


def _directly_in(root: Path, wanted: Collection[str]) -> dict[str, Path]:
    return _existing({file: root / file.replace("\\", "/") for file in wanted if not _is_absolute(file)})


def _existing(paths: dict[str, Path]) -> dict[str, Path]:
    return {file: place for file, place in paths.items() if path.isfile(place)}  # noqa: PTH113 (never raises)


def _is_absolute(file: str) -> bool:
    return bool(PureWindowsPath(file).anchor)
