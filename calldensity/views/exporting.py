"""Blind clips as audio files, for another program or another person."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd
import soundfile
from tqdm import tqdm

from calldensity.audio.decode import cut_excerpt
from calldensity.estimates.display import Printed, Printout, plural
from calldensity.review.clips import require_times
from calldensity.review.options import Names, species_in
from calldensity.review.origin import locate_recordings
from calldensity.review.review import Review
from calldensity.review.sheets import COLUMNS, YES_MEANS
from calldensity.tables import write_table

_LONGEST_NAME = 50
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

Then add the answers to the review:  calldensity label REVIEW SHEET_OR_FOLDER --listener NAME
"""


@dataclass(frozen=True, eq=False, repr=False)
class Export(Printed):
    """Exported clips: their `sheet`, and the clips that were `left_out`, each with its `problem`."""

    folder: Path
    sheet: pd.DataFrame
    left_out: pd.DataFrame

    def printout(self) -> Printout:
        table = self.sheet.groupby("species", as_index=False).agg(clips=("clip", "size"))
        notes = [f"{self.folder / 'README.txt'} says how to answer them and bring the answers back."]
        if len(self.left_out):
            first = self.left_out["problem"].iloc[0]
            notes.append(f"{plural(len(self.left_out), 'clip')} could not be exported. The first: {first}")
        return Printout(f"{plural(len(self.sheet), 'clip')} in {self.folder}", table, notes)


def export_clips(
    review: Review,
    out: str | PathLike[str],
    *,
    audio: str | PathLike[str] | None = None,
    species: Names = None,
    answered: bool = False,
    second: str | None = None,
    context: float = 0.0,
    channel: int | None = None,
) -> Export:
    """Write the waiting clips as WAV files with a sheet. No name or column tells a score.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    out
        A new or empty folder. It gets a folder for each species, `sheet.csv` and instructions.
    audio
        Where the recordings are, if they have moved.
    species
        Only some of the review's species.
    answered
        Include the clips that have an answer, for a second opinion.
    second
        A listener's name: export just the second hearings that the review asks of them.
    context
        Seconds to add on each side. The sheet and the Raven table then say where the window lies;
        BirdNET's Review tab cannot show that, so leave this at 0 for it.
    channel
        Counted from 1. By default the one that was scored, or else the mix.

    Returns
    -------
    Export
        The `folder`, its `sheet`, and any clips that were `left_out`.
    """
    out = Path(out)
    require_times(review.window)
    if not 0 <= context <= 600:
        raise ValueError(f"context is in seconds, from 0 to 600; got {context!r}.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not empty, and may hold answers. Choose a new folder.")
    if answered and second is not None:
        raise ValueError("Ask for all clips (answered) or for the second hearings (second), not both.")
    clips = review.drawn[COLUMNS[:-1]].assign(label="") if answered else review.sheet(second=second)
    asked = list(clips.columns)
    clips = clips[clips["species"].isin(species_in(review, species))]
    if clips.empty and second is not None:
        raise ValueError(f"No clip needs a second hearing by {second}.")
    if clips.empty:
        raise ValueError("Every clip has an answer. For a second opinion, pass answered=True (--answered).")
    folders = {name: _folder_name(number, name) for number, name in enumerate(review.species, 1)}
    channel = review.origin.channel() if channel is None else channel
    rows = _write_audio(clips, locate_recordings(review, audio), out, folders, context, channel)
    clips = clips.join(pd.DataFrame(rows, clips.index))
    written = clips["problem"] == ""
    if not written.any():
        raise FileNotFoundError(f"No clip could be exported. {clips['problem'].iloc[0]}")

    for name, part in clips[written].groupby("species"):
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
    (out / "README.txt").write_text(_INSTRUCTIONS.format(yes_means=YES_MEANS, window=window), "utf-8")
    return Export(out, sheet.reset_index(drop=True), clips.loc[~written, [*COLUMNS[:-1], "problem"]])


def _write_audio(
    clips: pd.DataFrame,
    recordings: Mapping[str, Path],
    out: Path,
    folders: Mapping[str, str],
    context: float,
    channel: int | None,
) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for clip, species, file, start, end in tqdm(clips[COLUMNS[:-1]].to_numpy(), unit=" clips", disable=None):
        try:
            if file not in recordings:
                raise FileNotFoundError(f"{file} was not found. Give its folder with audio= (--audio).")
            excerpt = cut_excerpt(recordings[file], start, end, context=context, channel=channel)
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
