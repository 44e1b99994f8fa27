"""The listening page as files, which a browser opens from the disk with no server and no network."""

import hashlib
import json
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from tqdm import tqdm

from calldensity.audio.decode import Excerpt
from calldensity.review.clips import review_key
from calldensity.review.sheets import YES_MEANS
from calldensity.views.listening.rendering import Tuning, rendered
from calldensity.views.listening.sounds import (
    Recordings,
    References,
    Row,
    Window,
    alphabetical,
    rows_in_order,
)
from calldensity.workers import side_by_side

PAGE = "listen.html"
# One file a clip, so that the page opens as quickly with many as with few.
_SOUNDS = "listen_files"
_STATIC = Path(__file__).with_name("static")


def write_page(
    sheet: pd.DataFrame,
    out: Path,
    recordings: Recordings,
    references: References,
    tuning: Tuning,
    context: float,
) -> None:
    """The page for a sheet's clips. Where it names each row's `listener`, they get their own rows alone."""
    review = recordings.review
    rows = {row.clip: row for row in rows_in_order(review.drawn)}
    sheet = sheet.reindex(columns=["clip", "listener", "hearing"], fill_value="")
    second = {
        *zip(
            sheet["clip"][sheet["hearing"] == "second"],
            sheet["listener"][sheet["hearing"] == "second"],
            strict=True,
        )
    }
    sounds: dict[Window | Path, tuple[int, Callable[[], Excerpt], str]] = {}

    def sound_of(one: Row | Path) -> int:
        if isinstance(one, Path):
            return sounds.setdefault(one, (len(sounds), partial(references.excerpt, one), ""))[0]
        cut = partial(recordings.excerpt, one.window, max(context, recordings.context))
        return sounds.setdefault(one.window, (len(sounds), cut, recordings.source(one)))[0]

    shares = {}
    for name, own in sheet.groupby("listener", sort=False):
        screens, wanted = defaultdict[Window, list[Row]](list), set(own["clip"])
        for row in (row for row in rows.values() if row.clip in wanted):
            screens[row.window].append(row)
        shares[name] = [
            {"rows": alphabetical(screen), "sound": sound_of(screen[0])}
            | {"second": any(row.clip in review.labels or (row.clip, name) in second for row in screen)}
            for screen in screens.values()
        ]
    species = sorted({rows[clip].species for clip in sheet["clip"]})
    # A starred clip that is asked about here would give its answer away.
    starred = {clip for clip in references.starred() if review.labels.get(clip) == "yes"} - set(sheet["clip"])
    calls = [rows[clip] for clip in sorted(starred) if rows[clip].species in species]
    examples = [
        *(
            {"species": s, "sound": sound_of(path), "name": path.name}
            for s in species
            for path in references.files[s]
        ),
        *({"species": row.species, "sound": sound_of(row)} for row in calls),
    ]
    (out / _SOUNDS).mkdir()
    written = side_by_side(lambda sound: _write_sound(out, tuning, *sound), list(sounds.values()))
    list(tqdm(written, "The page", len(sounds), unit=" clips", disable=None))
    key, names = review_key(review.drawn), list(filter(None, shares))
    about = {
        "exported": True,
        "name": (review.origin.folder or out.resolve()).name,
        "review_key": key,
        # The browser keeps answers under this, so the same export finds them again and no other does.
        "key": hashlib.sha256(json.dumps([key, shares]).encode()).hexdigest()[:16],
        "species": review.species,
        "yes_means": YES_MEANS,
        "listeners": names,
        "listener": names[0] if len(names) == 1 else "",
        "tuning": asdict(tuning),
        "answered": 0,
        "total": sum(map(len, shares.values())),
    }
    page = _in_one_file({"review": about, "folder": _SOUNDS, "shares": shares, "examples": examples})
    (out / PAGE).write_text(page, "utf-8")


def _write_sound(out: Path, tuning: Tuning, number: int, cut: Callable[[], Excerpt], source: str) -> None:
    try:
        media = rendered(cut(), tuning)
    except (ValueError, OSError):  # its message names folders of this computer
        media = {
            "problem": "It could not be exported at this range and speed, or is damaged.",
            "unplayable": True,
        }
    script = f"document.currentScript.media = {json.dumps(media | {'source': source})};"
    (out / _SOUNDS / f"{number}.js").write_text(script, "ascii")


def _in_one_file(export: Mapping[str, Any]) -> str:
    """The served page with its style and scripts inside, since browsers load no module from the disk."""
    texts = {path.name: path.read_text("utf-8") for path in _STATIC.iterdir()}
    texts["server.js"] = texts.pop("disk.js")
    modules = {
        name: "data:text/javascript;base64," + b64encode(text.replace('from "./', 'from "').encode()).decode()
        for name, text in sorted(texts.items())
        if name.endswith(".js")
    }
    inside = (
        f"<style>{texts['page.css']}</style>\n"
        f'<script type="application/json" id="export">{htmlsafe_json_dumps(export)}</script>\n'
        f'<script type="importmap">{json.dumps({"imports": modules})}</script>\n'
        '<script type="module">import "page.js";</script>'
    )
    return re.sub(
        r'<link rel="stylesheet".*?</script>', lambda _: inside, texts["page.html"], count=1, flags=re.S
    )
