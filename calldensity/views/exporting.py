"""Blind clips as audio files and as a page, for another program or another person."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd
import soundfile
from tqdm import tqdm

from calldensity.advice import option
from calldensity.choices import Names, as_names, check_within
from calldensity.display import Printed, Printout, plural
from calldensity.review.clips import listening_order
from calldensity.review.labels import Listeners, one_line
from calldensity.review.options import species_in
from calldensity.review.review import Review
from calldensity.review.sheets import COLUMNS, YES_MEANS
from calldensity.tables import write_table
from calldensity.views.listening.session import Visitor
from calldensity.views.listening.sounds import Sounds, Tuning, Window
from calldensity.views.listening.standalone import PAGE, write_page

_LONGEST_NAME = 50
_PAGE_FIRST = f"""\
Unpack the whole folder, and open {PAGE} in a browser. It needs no network, and nothing installed.
Stop when you like. "Save to send" gives your answers so far as one file: send that back.

Or use the audio files, as follows.

"""
_INSTRUCTIONS = """\
Each audio file is one clip, in a folder named for the species to listen for.
{yes_means} {window}
Answer in any one of these ways, and leave blank what you have not heard:
- Write yes, no or unsure in the label column of sheet.csv.
- Open a species' files in Raven as one sequence, in name order, with the selections.txt beside them,
  and fill in its label column.
- Sort the files into folders named Positive, Negative and Unsure, and keep their names.
  BirdNET's Review tab makes no Unsure folder. Skip an unsure clip there, and when you have finished move
  it to a folder named Unsure by hand: a clip that is left in place counts as not yet heard.

Then add the answers to the review:  calldensity label REVIEW FILE_OR_FOLDER --listener NAME
"""


@dataclass(frozen=True, eq=False, repr=False)
class Export(Printed):
    """Exported clips: their `sheet`, and the clips that were `left_out`, each with its `problem`."""

    folder: Path
    sheet: pd.DataFrame
    left_out: pd.DataFrame
    notes: list[str]

    def printout(self) -> Printout:
        by = "listener" if "listener" in self.sheet else "species"
        table = self.sheet.groupby(by, as_index=False).agg(clips=("clip", "size"))
        notes = list(self.notes)
        if len(self.left_out):
            first = self.left_out["problem"].iloc[0]
            notes.append(f"{plural(len(self.left_out), 'clip')} could not be exported. The first: {first}")
        return Printout(f"{plural(self.sheet['clip'].nunique(), 'clip')} in {self.folder}", table, notes)


def export_clips(
    review: Review,
    out: str | PathLike[str],
    *,
    audio: str | PathLike[str] | None = None,
    species: Names = None,
    listeners: Names = None,
    answered: bool = False,
    second: str | None = None,
    vouchers: bool = False,
    page: bool = True,
    context: float = 0.0,
    band: tuple[float, float] | None = None,
    speed: float = 1.0,
    references: str | PathLike[str] | None = None,
    channel: int | None = None,
) -> Export:
    """Write the waiting clips as WAV files with a sheet, and as a page that needs nothing installed.

    No name or column tells a score. `with_labels` takes the page's file of answers, or the sheet.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    out
        A new or empty folder. It gets `listen.html`, a folder for each species, `sheet.csv` and instructions.
    audio
        Where the recordings are, if they have moved.
    species, references, channel
        As in `listen`.
    listeners
        Share the clips among these names, with the second hearings that the review wants.
    answered
        Include the clips that have an answer, for a second opinion.
    second
        A listener's name: export just the second hearings that the review asks of them.
    vouchers
        Export just the clips whose answer is yes, as evidence, with no page.
    page
        False leaves out `listen.html`, which takes most of the time and space.
    context
        Seconds to add on each side. The sheet and the Raven table then say where the window lies;
        BirdNET's Review tab cannot show that, so leave this at 0 for it.
    band, speed
        The page's widest range of frequencies, in Hz, and its speed of playback.

    Returns
    -------
    Export
        The `folder`, its `sheet`, and any clips that were `left_out`.
    """
    low, high = band or (0.0, None)
    out, tuning = Path(out).expanduser(), Tuning(low, high, speed)
    check_within(0, 600, context=context)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not empty, and may hold answers. Choose a new folder.")
    if sum([answered, second is not None, vouchers, bool(listeners)]) > 1:
        raise ValueError(f"Give only one of {option('listeners', 'second', answered=True, vouchers=True)}.")
    names, sounds = species_in(review, species), Sounds(review, channel, references)
    clips = (
        review.drawn[COLUMNS[:-1]].assign(label="") if answered or vouchers else review.sheet(second=second)
    )
    if vouchers:
        clips = clips[clips["clip"].map(review.labels) == "yes"].assign(label="yes")
    clips = _shared(review, names, as_names(listeners)) if listeners else clips[clips["species"].isin(names)]
    if clips.empty and (vouchers or second is not None):
        raise ValueError("No answer is yes." if vouchers else f"No clip needs a second hearing by {second}.")
    if clips.empty:
        raise ValueError(f"Every clip has an answer. For a second opinion, pass {option(answered=True)}.")
    sounds.look(audio)
    asked = list(clips.columns)
    folders = {name: _folder_name(number, name) for number, name in enumerate(review.species, 1)}
    rows = _write_audio(clips, sounds, out, folders, context)
    clips = clips.join(pd.DataFrame(rows, clips.index))
    written = clips["problem"] == ""
    if not written.any():
        raise FileNotFoundError(f"No clip could be exported. {clips['problem'].iloc[0]}")

    for name, part in clips[written].drop_duplicates("clip").groupby("species"):
        table = _raven_table(part.sort_values("audio"))
        with (out / folders[str(name)] / "selections.txt").open("w", encoding="utf-8", newline="") as stream:
            table.to_csv(stream, sep="\t", index=False, float_format="%.6f")
    sheet = clips.loc[written, [*asked, "audio", *["window_start", "window_end"] * bool(context)]]
    write_table(sheet, out / "sheet.csv")
    window = (
        "It runs from window_start to window_end, in seconds into the file; the rest is context."
        if context
        else "The whole file is the window."
    )
    notes, page = [], page and not vouchers
    if not vouchers:
        text = _PAGE_FIRST * page + _INSTRUCTIONS.format(yes_means=YES_MEANS, window=window)
        (out / "README.txt").write_text(text, "utf-8")
        notes = [f"Send the whole folder. A listener opens {PAGE if page else 'README.txt'} in it."]
    if page:
        notes += sounds.notices
        if problems := write_page(sheet, out, sounds, tuning, context):
            notes.append(f"The page cannot play {plural(len(problems), 'sound')}. The first: {problems[0]}")
    left_out = clips.loc[~written, [*COLUMNS[:-1], "problem"]].drop_duplicates("clip")
    return Export(out, sheet.reset_index(drop=True), left_out, notes)


def _shared(review: Review, species: list[str], listeners: tuple[str, ...]) -> pd.DataFrame:
    """Each takes a stretch of the listening order, so that one who stops early leaves no scattered blanks."""
    names = [Visitor(one_line(name)).name for name in listeners]
    if len(set(map(Listeners().spell, names))) < len(names):
        raise ValueError(f"Two of {names} would be taken for one listener. Give names that differ more.")
    drawn = review.drawn.take(listening_order(review.drawn))[COLUMNS[:-1]].assign(label="")
    first = drawn[drawn["species"].isin(species) & ~drawn["clip"].isin(review.labels)]
    window = first.groupby(["file", "start"], sort=False).ngroup()
    first = first.assign(listener=[names[at] for at in window * len(names) // window.nunique()], hearing="")
    # Were all answered no, the review would ask again just for what it wants whatever is said.
    later = review.with_labels(first.assign(label="no"))
    asks = {name: set(later.sheet(second=name)["clip"]) for name in names}
    load = {name: window[first["listener"] == name].nunique() for name in names}
    parts = [first]
    wanted = drawn[drawn["species"].isin(species) & drawn["clip"].isin(set().union(*asks.values()))]
    for _, rows in wanted.groupby(["file", "start"], sort=False):
        while len(rows):
            _, name = min((load[name], name) for name in names if not asks[name].isdisjoint(rows["clip"]))
            own = [clip in asks[name] for clip in rows["clip"]]
            parts.append(rows[own].assign(listener=name, hearing="second"))
            rows, load[name] = rows.drop(parts[-1].index), load[name] + 1
    return pd.concat(parts, ignore_index=True)


def _write_audio(
    clips: pd.DataFrame, sounds: Sounds, out: Path, folders: Mapping[str, str], context: float
) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for clip, species, file, start, end in tqdm(clips[COLUMNS[:-1]].to_numpy(), unit=" clips", disable=None):
        try:
            if file not in sounds.found:
                raise FileNotFoundError(f"{file} was not found. Give its folder with {option('audio')}.")
            excerpt = sounds.excerpt(Window(file, start, end), context)
        except (ValueError, OSError) as error:
            rows.append({"problem": str(error)})
            continue
        name = f"{folders[species]}/{clip}.wav"
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        # Float recordings can exceed full scale. 24 bits keep the detail of a quiet hydrophone.
        samples = excerpt.samples / max(1.0, float(abs(excerpt.samples).max()))
        soundfile.write(out / name, samples, excerpt.rate, "PCM_24")
        window = {"window_start": round(excerpt.start, 6), "window_end": round(excerpt.end, 6)}
        rows.append(
            {"problem": "", "audio": name, **window, "length": excerpt.duration, "rate": excerpt.rate}
        )
    return rows


def _folder_name(number: int, species: str) -> str:
    """The number keeps names apart, and none can be a path, a device or a verdict's folder."""
    words = re.sub(r"[^\w-]+", " ", species)[:_LONGEST_NAME].strip()
    return f"{number:02} {words}".strip()


def _raven_table(clips: pd.DataFrame) -> pd.DataFrame:
    """A selection for each window, in the time of the files laid end to end."""
    before = clips["length"].cumsum() - clips["length"]
    return pd.DataFrame(
        {
            "Selection": range(1, len(clips) + 1),
            "View": "Spectrogram 1",
            "Channel": 1,
            "Begin Time (s)": before + clips["window_start"],
            "End Time (s)": before + clips["window_end"],
            "Low Freq (Hz)": 0.0,
            "High Freq (Hz)": clips["rate"] / 2,
            "Begin File": clips["clip"] + ".wav",
            "File Offset (s)": clips["window_start"],
            "clip": clips["clip"],
            "label": "",
        }
    )
