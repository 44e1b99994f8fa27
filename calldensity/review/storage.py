"""The stored form of a review's draw: `review.json` and the Parquet tables that it names.

Tables are named after their content and `review.json` is replaced last, so a crash leaves the old draw or
the new one, never a mixture. Groups are stored by one of their blocks, so that no sort order is relied on.
Tables of a draw are never removed, since another copy of the folder may still name them.
What the answers look like is the business of `journal`: here they are one more table to commit.
"""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from calldensity.advice import call
from calldensity.arrays import Ints
from calldensity.files import make_subfolder, write_durably
from calldensity.review.census import Census, split_counts
from calldensity.review.hints import FeatureSums
from calldensity.review.labels import Answer
from calldensity.review.origin import Origin
from calldensity.review.state import ReviewState, Round, State
from calldensity.review.surroundings import Kinds, Surroundings
from calldensity.scores import group_blocks

FORMAT = 3
MANIFEST = "review.json"
TABLES = "tables"
TABLE_NAME = re.compile(r"[a-z_]+-[0-9a-f]{16}\.parquet")
Manifest = dict[str, Any]


def write_draw(review: ReviewState, folder: Path, earlier: Mapping[Path, Manifest]) -> None:
    """Commit a review's draw, and a table of its answers, in one step. It takes the place of `earlier`."""
    files = as_files(review, folder, 1 + max((one.get("saves", 0) for one in earlier.values()), default=0))
    manifest = files.pop(MANIFEST)
    make_subfolder(folder / TABLES)
    for name, content in files.items():
        if not (path := folder / TABLES / name).is_file() or path.read_bytes() != content:
            write_durably(path, content)
    write_durably(folder / MANIFEST, manifest)
    with suppress(OSError):  # the save has happened, and the next one will tidy up
        # Under a name of its own, it outlasts a sync program that keeps only one review.json.
        write_durably(copy := folder / TABLES / f"review-{_digest(manifest)}.json", manifest)
        for path, old in earlier.items():
            if path.parent == copy.parent and path != copy:
                path.unlink()
            if (table := old.get("answers", {}).get("table")) and table not in files:
                (folder / TABLES / Path(table).name).unlink(missing_ok=True)


def as_files(review: ReviewState, place: Path, saves: int = 1) -> dict[str, bytes]:
    """The manifest and the tables, by their file names, of a review that is to be kept in `place`."""
    files = {}

    def add(name: str, table: pd.DataFrame) -> str:
        content = table.to_parquet(index=False, compression="zstd")
        files[file := f"{name}-{_digest(content)}.parquet"] = content
        return file

    efforts = {id(census.windows): census.windows for census in review.censuses.values()}
    tables = {
        "clips": review.drawn.assign(inclusion=review.clip_chances()),
        "recordings": review.blocks,
        "counts": _by_species(review, map(_listed_counts, review.censuses.values())),
        "windows": pd.DataFrame({str(number): array for number, array in enumerate(efforts.values())}),
        "chances": _chances_table(review),
    }
    if review.times is not None:
        tables["clips"]["time"] = review.times.reindex(review.drawn["clip"]).array
    surroundings = None
    if (kept := review.surroundings) is not None:
        surroundings = {"edges": kept.edges.tolist(), "least": _finite(kept.least)}
        tables["clips"]["kind"] = kept.clip_kind
        if kept.lessons is not None:
            tables["clips"]["lesson"] = kept.lessons
        tables["kinds"] = _by_species(review, (kept.kinds[name]._asdict() for name in review.species))
    if review.features:
        tables["windows"]["features"] = review.features.by_block
    answers = pd.DataFrame(review.answers, columns=list(Answer._fields), dtype=object)
    binned = _members(review, review.rounds[0]).tolist()
    manifest = {
        "format": FORMAT,
        "calldensity": version("calldensity"),
        "saves": saves,
        "answers": {"table": add("answers", answers.astype({"revision": "int64"})), "count": len(answers)},
        "window": _finite(review.window),
        "hop": _finite(review.hop),
        "rounds": [{"design": r.design, "by": r.by, "note": r.note} for r in review.rounds],
        "surroundings": surroundings,
        "tables": {name: add(name, table) for name, table in tables.items()},
        **review.origin.stored(place),
        "species": {
            name: {
                "fingerprint": census.fingerprint,
                "windows": list(efforts).index(id(census.windows)),
                "lowest": _finite(census.lowest),
                "edges": census.edges.tolist(),
                "curve_edges": census.curve_edges.tolist(),
                "study_edges": census.study_edges.tolist(),
                "own_edges": {b: e.tolist() for b, e in zip(binned, census.own_edges, strict=False)},
            }
            for name, census in review.censuses.items()
        },
    }
    return files | {MANIFEST: json.dumps(manifest, indent=1, allow_nan=False).encode()}


def read_manifests(folder: Path) -> dict[Path, Manifest]:
    """`review.json` and every whole copy of it, the latest first."""
    found = []
    for path in (*sorted(folder.glob("*review*.json")), *sorted(folder.glob(f"{TABLES}/*review*.json"))):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = json.loads(path.read_bytes())
            if path.name == MANIFEST or "calldensity" in manifest:
                found.append(((manifest["format"], manifest.get("saves", 0)), path, manifest))
    if not found:
        raise _damaged(folder / MANIFEST)
    found.sort(key=lambda entry: entry[0], reverse=True)
    return {path: manifest for _, path, manifest in found}


def read_draw(place: Path, tables: Traversable, manifest: Manifest, kind: type[State]) -> State:
    """The review that is kept in `place`, without its answers. `tables` is the folder of those."""
    if manifest["format"] not in range(1, FORMAT + 1):
        raise ValueError(
            f"{place} is a review in format {manifest['format']}, and this version of calldensity "
            f"reads formats up to {FORMAT}. Upgrade calldensity."
        )
    try:
        named = {name: _read_table(tables, file) for name, file in manifest["tables"].items()}
        return _assemble(place, manifest, named, kind)
    except (KeyError, TypeError) as error:
        raise _damaged(place / MANIFEST) from error


def read_answers(tables: Traversable, manifest: Manifest) -> tuple[Answer, ...]:
    table = _read_table(tables, manifest["answers"]["table"])
    return tuple(map(Answer, *(table[name].tolist() for name in Answer._fields)))


def _assemble(folder: Path, manifest: Manifest, tables: dict[str, pd.DataFrame], kind: type[State]) -> State:
    blocks = tables["recordings"]
    designs = [(round["design"], tuple(round["by"])) for round in manifest["rounds"]]
    groups = {by: group_blocks(blocks, by) for _, by in designs}
    binned = groups[designs[0][1]].codes
    counts = _of_each_species(tables.pop("counts"), manifest["species"])
    efforts = {name: column.to_numpy() for name, column in tables.get("windows", pd.DataFrame()).items()}
    censuses = {}
    for name, stored in manifest["species"].items():
        rows, edges = counts.pop(name), np.array(stored["edges"])
        shape = len(blocks), len(edges) + 2
        listed = sparse.csc_array((rows["windows"].astype(np.int64), (rows["block"], rows["cell"])), shape)
        # Format 1 counts each species' unlisted windows among the others.
        windows, listed = (efforts[str(stored["windows"])], listed) if efforts else split_counts(listed)
        own = sorted(stored["own_edges"].items(), key=lambda item: binned[int(item[0])])
        censuses[name] = Census(
            edges=edges,
            windows=windows,
            listed=listed,
            lowest=_score(stored.get("lowest")),
            curve_edges=np.array(stored["curve_edges"]),
            study_edges=np.array(stored["study_edges"]),
            own_edges=tuple(np.array(group_edges) for _, group_edges in own),
            fingerprint=stored["fingerprint"],
        )
    rounds = []
    for number, (design, by) in enumerate(designs, 1):
        chance = {}
        for name, drawn in tables["chances"][tables["chances"]["round"] == number].groupby("species"):
            table = chance[str(name)] = np.zeros((len(groups[by].keys), censuses[str(name)].cells))
            table[groups[by].codes[drawn["block"]], drawn["cell"]] = drawn["chance"]
        carried = {}
        if design in ("carried", "checklists"):
            clips = tables["clips"][tables["clips"]["round"] == number]
            carried = dict(zip(clips["clip"].tolist(), clips["inclusion"].tolist(), strict=True))
        rounds.append(Round(design, by, chance, carried, manifest["rounds"][number - 1].get("note", "")))
    surroundings = None
    if stored := manifest.get("surroundings"):
        kinds = {name: Kinds(**rows) for name, rows in _of_each_species(tables["kinds"], censuses).items()}
        edges, clip_kind = np.array(stored["edges"]), tables["clips"]["kind"].to_numpy()
        lessons = tables["clips"]["lesson"].to_numpy() if "lesson" in tables["clips"] else None
        surroundings = Surroundings(edges, _score(stored["least"]), kinds, clip_kind, lessons)
    return kind(
        blocks=blocks,
        censuses=censuses,
        rounds=tuple(rounds),
        drawn=tables["clips"].drop(columns=["inclusion", "kind", "lesson", "time"], errors="ignore"),
        saved_times=tables["clips"].set_index("clip").get("time"),
        answers=(),
        window=np.nan if manifest["window"] is None else manifest["window"],
        origin=Origin.from_stored(manifest, folder),
        hop=manifest.get("hop") or np.nan,
        surroundings=surroundings,
        features=FeatureSums(efforts["features"]) if "features" in efforts else None,
        _groups=groups,
    )


def _members(review: ReviewState, round: Round) -> Ints:
    return np.unique(review.groups(round.by).codes, return_index=True)[1]


def _listed_counts(census: Census) -> dict[str, NDArray[Any]]:
    counts = census.listed.tocoo()
    return {"block": counts.row, "cell": counts.col.astype(np.int16), "windows": counts.data}


def _by_species(review: ReviewState, parts: Iterable[Mapping[str, NDArray[Any]]]) -> pd.DataFrame:
    """One table of each species' columns, species by species."""
    parts = list(parts)
    codes = np.repeat(np.arange(len(parts), dtype=np.int16), [len(part["block"]) for part in parts])
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    species = pd.Categorical.from_codes(codes, pd.Index(review.species))
    return pd.DataFrame({"species": species, **columns}, copy=False)


def _of_each_species(table: pd.DataFrame, species: Iterable[str]) -> dict[str, dict[str, NDArray[Any]]]:
    rows = table.groupby("species", observed=True).indices
    columns = {str(name): column.to_numpy() for name, column in table.items() if name != "species"}
    none = np.empty(0, np.int64)
    return {name: {key: values[rows.get(name, none)] for key, values in columns.items()} for name in species}


def _finite(number: float) -> float | None:
    return number if np.isfinite(number) else None


def _score(stored: float | None) -> float:
    return -np.inf if stored is None else stored


def _chances_table(review: ReviewState) -> pd.DataFrame:
    parts = []
    for number, round in enumerate(review.rounds, 1):
        member = _members(review, round)
        for species, chance in round.chance.items():
            group, cell = np.nonzero(chance)
            columns = {"block": member[group], "cell": cell, "chance": chance[group, cell]}
            parts.append(pd.DataFrame({"round": number, "species": species, **columns}))
    return pd.concat(parts) if parts else pd.DataFrame(columns=["round", "species"])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read_table(tables: Traversable, file: str) -> pd.DataFrame:
    path = tables / Path(file).name
    content = path.read_bytes() if path.is_file() else b""
    if not Path(file).stem.endswith(_digest(content)):
        raise _damaged(path)
    return pd.read_parquet(io.BytesIO(content))


def _damaged(path: Traversable) -> ValueError:
    return ValueError(
        f"{path} is missing, damaged or edited. The answers are still in labels.csv. Copy the review's "
        "folder again, or draw it again with the same scores and seed and give that review the old "
        f"labels.csv through {call('with_labels')}."
    )
