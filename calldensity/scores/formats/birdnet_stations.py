"""BirdNET-Pi and BirdNET-Go logs, which are recognised only to say why they cannot be used."""

import pandas as pd

from calldensity.scores.formats.base import Format
from calldensity.scores.inputs.chunks import Chunk


def _refuse(chunk: Chunk) -> pd.DataFrame:
    raise ValueError(
        f"{chunk.origins.titles[-1]} is a BirdNET-Pi or BirdNET-Go log. It lists detections only, does not "
        "say when the station was listening, and the audio between detections is gone, so missed calls "
        "cannot be measured and no call density can come from it. Keep whole recordings and run "
        "BirdNET-Analyzer on them."
    )


STATION = Format(
    "birdnet-station",
    (("sci_name", "com_name", "confidence"), ("source_node", "confidence"), ("sourcenode", "confidence")),
    _refuse,
)
