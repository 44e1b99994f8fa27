"""The listening page as files, which a browser opens from the disk with no server and no network."""

import hashlib
import json
from base64 import b64encode
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from tqdm import tqdm

from calldensity.review.clips import listening_order, review_key
from calldensity.review.sheets import YES_MEANS
from calldensity.views.listening.sounds import Sounds, Tuning, Window, as_rows, rendered
from calldensity.workers import side_by_side

PAGE = "listen.html"
# One file a clip, so that the page opens as quickly with many as with few.
_SOUNDS = "listen_files"
_STATIC = Path(__file__).with_name("static")


def write_page(sheet: pd.DataFrame, out: Path, sounds: Sounds, tuning: Tuning, context: float) -> list[str]:
    """The page for a sheet's clips, by `listener` if it names any. Returns why some cannot be played."""
    review, species = sounds.review, sorted(set(sheet["species"]))
    rows, labels = as_rows(review.drawn.take(listening_order(review.drawn))), review.labels
    numbers: dict[Window | Path, int] = defaultdict(lambda: len(numbers))
    shares = {}
    for name, own in sheet.reindex(columns=["clip", "listener"], fill_value="").groupby(
        "listener", sort=False
    ):
        screens, wanted = defaultdict(list), set(own["clip"])
        for row in (row for row in rows if row.clip in wanted):
            screens[row.window].append(row[:2])
        shares[name] = [
            {"rows": asked, "sound": numbers[window], "second": any(clip in labels for clip, _ in asked)}
            for window, asked in screens.items()
        ]
    # A starred clip that is asked about here would give its answer away.
    starred = {clip for clip in sounds.starred() if labels.get(clip) == "yes"} - set(sheet["clip"])
    examples = [(name, numbers[path], path.name) for name in species for path in sounds.examples[name]]
    examples += [
        (r.species, numbers[r.window], "") for r in rows if r.clip in starred and r.species in species
    ]

    def write(one: Window | Path) -> str:
        problem, source = "", "" if isinstance(one, Path) else sounds.source(one)
        try:
            media = rendered(sounds.excerpt(one, max(context, sounds.context)), tuning)
        except (ValueError, OSError) as error:  # whose words name folders of this computer
            problem, media = str(error), {"problem": "It could not be exported.", "unplayable": True}
        script = f"document.currentScript.media = {json.dumps(media | {'source': source})};"
        (out / _SOUNDS / f"{numbers[one]}.js").write_text(script, "ascii")
        return problem

    (out / _SOUNDS).mkdir()
    written = tqdm(side_by_side(write, list(numbers)), "The page", len(numbers), unit=" clips", disable=None)
    problems = list(filter(None, written))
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
        "tuning": asdict(tuning),
    }
    page = _in_one_file({"review": about, "folder": _SOUNDS, "shares": shares, "examples": examples})
    (out / PAGE).write_text(page, "utf-8")
    return problems


def _in_one_file(export: dict[str, Any]) -> str:
    """The served page with its style and scripts inside, since browsers load no module from the disk."""
    texts = {path.name: path.read_text("utf-8") for path in _STATIC.iterdir()}
    texts["server.js"] = texts.pop("disk.js")
    modules = {
        name: "data:text/javascript;base64," + b64encode(text.replace('from "./', 'from "').encode()).decode()
        for name, text in sorted(texts.items())
        if name.endswith(".js")
    }
    scripts = (
        f'<script type="application/json" id="export">{htmlsafe_json_dumps(export)}</script>'
        f'<script type="importmap">{json.dumps({"imports": modules})}</script>'
        '<script type="module">import "page.js";'
    )
    style = f"<style>{texts['page.css']}</style>"
    page = texts["page.html"].replace('<link rel="stylesheet" href="page.css">', style)
    return page.replace('<script type="module" src="page.js">', scripts)
