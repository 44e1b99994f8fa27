import runpy
from pathlib import Path

import pandas as pd

import calldensity as cd

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_generated_winter_gives_back_its_season(tmp_path):
    seasons = runpy.run_path(str(EXAMPLES / "humpback_season.py"))["main"](tmp_path).tidy()
    density = seasons[seasons["method"] == "density"].set_index("site")
    for end, days in {"start": ["2023-12-04", "2023-12-25"], "end": ["2024-04-07", "2024-03-10"]}.items():
        planted = pd.Series(pd.to_datetime(days), ["bay", "reef"])
        assert planted.between(density[f"{end}_low"], density[f"{end}_high"]).all()
        assert (density[end] - planted).abs().max() <= pd.Timedelta(days=7)
    assert density["end_cut"].tolist() == [False, True]
    assert density["weeks_missing"].tolist() == [2, 0]


def test_real_audio_gives_scores_events_and_a_sheet(real_data, tmp_path):
    runpy.run_path(str(EXAMPLES / "humpback_audio.py"))["main"](real_data / "humpback", tmp_path)
    assert len(cd.load_review(tmp_path / "review").sheet()) == 100
    assert len(list(tmp_path.glob("scores/raven/**/*.txt"))) == 11
