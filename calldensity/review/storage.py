"""The stored form of a review's draw: `review.json` and the Parquet tables that it names.

Tables are named after their content and `review.json` is replaced last, so a crash leaves the old draw or
the new one, never a mixture. Groups are stored by one of their blocks, so that no sort order is relied on.
What the answers look like is the business of `journal`: here they are one more table to commit.
"""

import hashlib
import io
import json
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.files import make_subfolder, write_durably
from calldensity.review.census import Census
from calldensity.review.origin import Origin
from calldensity.review.review import Review, Round
from calldensity.review.sample import member_of
from calldensity.scores import group_blocks

FORMAT = 2
MANIFEST = "review.json"
TABLES = "tables"
TABLE_NAME = re.compile(r"[a-z_]+-[0-9a-f]{16}\.parquet")
Manifest = dict[str, Any]


def write_draw(review: Review, folder: Path, answers: pd.DataFrame, earlier: Manifest | None) -> None:
    """Commit a review's draw, and a table of its answers, in one step."""
    make_subfolder(folder / TABLES)
    tables = {
        "clips": review.clips().drop(columns="label"),
        "recordings": review.blocks,
        "counts": _counts_table(review),
        "chances": _chances_table(review),
    }
    files = {name: _write(folder, name, table) for name, table in tables.items()}
    answers_file = _write(folder, "answers", answers)
    binned = member_of(review.groups(review.rounds[0].by)).tolist()
    manifest = {
        "format": FORMAT,
        "calldensity": version("calldensity"),
        "saves": 1 + (earlier or {}).get("saves", 0),
        "answers": {"table": answers_file, "count": len(answers)},
        "window": None if np.isnan(review.window) else review.window,
        "rounds": [{"design": round.design, "by": round.by} for round in review.rounds],
        "tables": files,
        **review.origin.stored(folder),
        "species": {
            name: {
                "fingerprint": census.fingerprint,
                "edges": census.edges.tolist(),
                "curve_edges": census.curve_edges.tolist(),
                "study_edges": census.study_edges.tolist(),
                "own_edges": {b: e.tolist() for b, e in zip(binned, census.own_edges, strict=False)},
            }
            for name, census in review.censuses.items()
        },
    }
    content = json.dumps(manifest, indent=1, allow_nan=False).encode()
    write_durably(folder / MANIFEST, content)
    with suppress(OSError):  # the save has happened, and the next one will tidy up
        write_durably(folder / TABLES / MANIFEST, content)
        for path in (folder / TABLES).iterdir():
            if TABLE_NAME.fullmatch(path.name) and path.name not in (*files.values(), answers_file):
                path.unlink()


def read_manifest(folder: Path) -> Manifest:
    """`review.json`, or its copy among the tables if it is damaged or an older one was put back."""
    found = []
    for path in (folder / MANIFEST, folder / TABLES / MANIFEST):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = json.loads(path.read_bytes())
            found.append((manifest["format"], manifest.get("saves", 0), manifest))
    if not found:
        raise _damaged(folder / MANIFEST)
    format, _, manifest = max(found, key=lambda entry: entry[:2])
    if format not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} is a review in format {format}, and this version of calldensity "
            f"reads formats up to {FORMAT}. Upgrade calldensity."
        )
    return dict(manifest)


def read_draw(folder: Path, manifest: Manifest) -> Review:
    """The stored review, without its answers."""
    try:
        return _assemble(folder, manifest)
    except (KeyError, TypeError) as error:
        raise _damaged(folder / MANIFEST) from error


def _assemble(folder: Path, manifest: Manifest) -> Review:
    tables = {name: read_stored_table(folder, file) for name, file in manifest["tables"].items()}
    blocks = tables["recordings"]
    designs = [(round["design"], tuple(round["by"])) for round in manifest["rounds"]]
    groups = {by: group_blocks(blocks, by) for _, by in designs}
    binned = groups[designs[0][1]].codes
    counts = dict(list(tables["counts"].groupby("species", observed=True)))
    censuses = {}
    for name, stored in manifest["species"].items():
        rows, edges = counts[name], np.array(stored["edges"])
        own = sorted(stored["own_edges"].items(), key=lambda item: binned[int(item[0])])
        censuses[name] = Census(
            edges=edges,
            counts=sparse.csc_array(
                (rows["windows"].to_numpy(), (rows["block"].to_numpy(), rows["cell"].to_numpy())),
                shape=(len(blocks), len(edges) + 2),
            ),
            curve_edges=np.array(stored["curve_edges"]),
            study_edges=np.array(stored["study_edges"]),
            own_edges=tuple(np.array(group_edges) for _, group_edges in own),
            fingerprint=stored["fingerprint"],
        )
    rounds = []
    for number, (design, by) in enumerate(designs, 1):
        chance = {}
        for name, rows in tables["chances"][tables["chances"]["round"] == number].groupby("species"):
            table = chance[str(name)] = np.zeros((len(groups[by].keys), censuses[str(name)].cells))
            table[groups[by].codes[rows["block"]], rows["cell"]] = rows["chance"]
        rounds.append(Round(design, by, chance))
    return Review(
        blocks=blocks,
        censuses=censuses,
        rounds=tuple(rounds),
        drawn=tables["clips"].drop(columns="inclusion"),
        answers=(),
        window=np.nan if manifest["window"] is None else manifest["window"],
        origin=Origin.from_stored(manifest, folder),
        _groups=groups,
    )


def _counts_table(review: Review) -> pd.DataFrame:
    parts = []
    for code, census in enumerate(review.censuses.values()):
        counts = census.counts.tocoo()
        species = pd.Categorical.from_codes(np.full(counts.nnz, code, np.int32), pd.Index(review.species))
        columns = {"species": species, "block": counts.row, "cell": counts.col, "windows": counts.data}
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _chances_table(review: Review) -> pd.DataFrame:
    parts = []
    for number, round in enumerate(review.rounds, 1):
        for species, chance in round.chance.items():
            group, cell = np.nonzero(chance)
            block = member_of(review.groups(round.by))[group]
            columns = {"block": block, "cell": cell, "chance": chance[group, cell]}
            parts.append(pd.DataFrame({"round": number, "species": species, **columns}))
    return pd.concat(parts)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _write(folder: Path, name: str, table: pd.DataFrame) -> str:
    content = table.to_parquet(index=False, compression="zstd")
    path = folder / TABLES / f"{name}-{_digest(content)}.parquet"
    if not path.is_file() or path.read_bytes() != content:
        write_durably(path, content)
    return path.name


def read_stored_table(folder: Path, file: str) -> pd.DataFrame:
    path = folder / TABLES / Path(file).name
    content = path.read_bytes() if path.is_file() else b""
    if not path.stem.endswith(_digest(content)):
        raise _damaged(path)
    return pd.read_parquet(io.BytesIO(content))


def _damaged(path: Path) -> ValueError:
    return ValueError(
        f"{path} is missing, damaged or edited. The answers are still in labels.csv. Copy the review's "
        "folder again, or draw it again with the same scores and seed and give that review the old "
        "labels.csv through with_labels."
    )
