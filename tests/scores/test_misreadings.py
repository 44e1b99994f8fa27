"""Each kind of input that could pass for something else is read rightly, or refused with its cause."""

import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main
from calldensity.scores import read_scores
from calldensity.scores.effort.windows import cliff

RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\tSpecies Code\tConfidence\tBegin Path\t"


def detections(files, starts=(3, 12, 15, 42), common="Marsh Tit", latin="Poecile palustris", low=0.3):
    """In the layout of BirdNET's CSV files."""
    table = pd.MultiIndex.from_product([files, starts], names=["File", "Start (s)"]).to_frame(index=False)
    score = low + (1 - low) * np.random.default_rng(len(table)).beta(0.8, 3, len(table))
    names = {"Scientific name": latin, "Common name": common, "Confidence": score.round(4)}
    return table.assign(**{"End (s)": table["Start (s)"] + 3}, **names)


def lasting(seconds, files, **columns):
    return pd.DataFrame({"file": files, "duration": seconds, **columns})


def sparse(hop, seconds=300, share=0.3, seed=0):
    starts = np.arange(0, seconds - 3, hop)
    return starts[np.random.default_rng(seed).random(len(starts)) < share]


def windows(scores):
    return scores.summary()["windows"].iloc[0]


def noted(scores):
    return " ".join(scores.notes)


@pytest.fixture
def save(write):
    return lambda name, table, **options: write(name, table.to_csv(index=False, **options))


class TestEffort:
    FILES = [f"{site}/{k:02}.wav" for site in ("fen", "moor", "wood") for k in range(12)]  # noqa: RUF012

    def test_a_place_without_results_among_busy_ones_is_asked_about(self):
        rows, recordings = detections(self.FILES[:24]), lasting(60, self.FILES)
        with pytest.raises(ValueError, match=r"(?s)at wood .*12 recordings.*without_results"):
            read_scores(rows, recordings=recordings)
        flat = lasting(60, [f"{k}.wav" for k in range(36)], site=np.tile(["fen", "moor", "wood"], 12))
        with pytest.raises(ValueError, match="at moor"):
            read_scores(detections(flat["file"][flat["site"] != "moor"]), recordings=flat)
        assert windows(read_scores(rows, recordings=recordings, without_results="skipped")) == 24 * 20
        silent = read_scores(rows, recordings=recordings, without_results="silent")
        assert (windows(silent), "at wood" in noted(silent)) == (36 * 20, True)

    def test_a_place_that_may_be_quiet_is_silent(self):
        scores = read_scores(
            detections(self.FILES[:24:12]), recordings=lasting(60, self.FILES), site="folder"
        )
        assert windows(scores) == 36 * 20
        assert "34 of 36 recordings had no result" in noted(scores)

    def test_each_run_judges_its_own_recordings(self, save, write):
        for site, name in (("fen", "BirdNET_analysis_params.csv"), ("moor", "birdnet.analyze-params.csv")):
            write(f"out/{site}/{name}", "Parameter,Value\nBirdNET version,2.4\n")
            out = save(f"out/{site}/00.BirdNET.results.csv", detections([f"{site}/00.wav"])).parents[1]
        files = ["fen/00.wav", "fen/01.wav", "moor/00.wav", "moor/01.wav"]
        assert read_scores(out, recordings=lasting(60, files)).left_out["file"].tolist() == ["fen/01.wav"]
        with pytest.raises(ValueError, match=r"(?s)'wood/00\.wav'.*without_results"):
            read_scores(out, recordings=lasting(60, [*files, "wood/00.wav"]))

    def test_a_stacked_table_with_nocall_rows_shows_what_was_analysed(self, write):
        rows = "1\t6\t9\tTit\tmartit\t0.4\ta.wav\t6\n1\t0\t3\tnocall\tnocall\t1.0\tb.wav\t0\n"
        table = write("all.txt", RAVEN + "File Offset (s)\n" + rows)
        assert windows(read_scores(table, recordings=lasting(30, ["a.wav", "b.wav", "c.wav"]))) == 20

    def test_results_that_were_passed_over_are_no_silence(self, save, write):
        write("out/old/x.BirdNET.results.txt", "3\t6\tPoecile palustris, Marsh Tit\t0.5\n")
        out = save("out/new/all.csv", detections(["new/y.wav"])).parents[1]
        with pytest.raises(ValueError, match=r"old/x\.wav"):
            read_scores(out, recordings=lasting(60, ["old/x.wav", "new/y.wav"]), format="birdnet-csv")

    def test_nor_are_those_of_a_plain_table_among_a_tool_s(self, save, whole_table):
        save("out/old.csv", whole_table(["x.wav"]))
        out = save("out/all.csv", detections(["y.wav"])).parent
        with pytest.raises(ValueError, match=r"x\.wav"):
            read_scores(out, recordings=lasting(60, ["x.wav", "y.wav"]))

    def test_whole_recordings_beside_missing_ones_are_asked_about(self, whole_table):
        with pytest.raises(ValueError, match="without_results"):
            read_scores(whole_table(["a", "b"]), recordings=lasting(60, ["a", "b", "c"]))

    def test_triggered_recordings_are_no_effort(self):
        files = ["20240402_040000.WAV", "20240403_040000T.WAV"]
        scores = read_scores(detections(files), recordings=lasting(60, files))
        assert (windows(scores), scores.left_out["status"].tolist()) == (20, ["triggered"])
        with pytest.raises(ValueError, match="Expand them"):
            read_scores(detections(files[1:]), recordings=lasting(60, files[1:]))

    @pytest.mark.parametrize(
        ("durations", "expected"),
        [
            (["0:01:00", "00:02:00", "60"], 80),
            (["59.977", "60", "60.001"], 60),
            (["900", "900", "3.600"], "thousands"),
            (["60000"] * 3, "another unit"),
            (["3600"] * 3, 3600),
        ],
    )
    def test_the_unit_of_durations(self, save, durations, expected):
        files = ["a.wav", "b.wav", "c.wav"]
        recordings = save("r.csv", lasting(durations, files), sep=";")
        if isinstance(expected, int):
            scores = read_scores(detections(files), recordings=recordings)
            assert windows(scores) == expected
        else:
            with pytest.raises(ValueError, match=expected):
                read_scores(detections(files), recordings=recordings)


class TestCompleteness:
    @pytest.mark.parametrize("floor", [-1, 0, 0.37, 1])
    def test_cut_logits(self, floor):
        logit = np.random.default_rng(0).normal(-1, 2, 8000)
        with pytest.raises(ValueError, match="stop dead"):
            read_scores(logit[logit > floor]).require_effort("target")

    def test_a_short_list_of_high_probabilities(self):
        with pytest.raises(ValueError, match="stop dead"):
            read_scores(np.sort(np.random.default_rng(0).beta(1, 4, 5000))[-80:]).require_effort("target")

    def test_whole_scores_of_many_shapes_pass(self):
        rng = np.random.default_rng(0)
        for size in (60, 200, 600, 5000):
            normal = rng.standard_normal(size)
            shapes = [normal, 1 / (1 + np.exp(2 - normal)), 100 * rng.beta(0.3, 4, size), np.exp(normal)]
            assert [cliff(scores) for scores in (*shapes, rng.beta(2, 5, size), 40 + normal)] == [None] * 6

    def test_what_the_rows_cannot_prove_is_noted(self, whole_table):
        assert "taken to be all" in noted(read_scores(np.random.default_rng(0).standard_normal(50)))
        assert read_scores(whole_table()).notes == ()


class TestGrid:
    @pytest.mark.parametrize(
        "starts",
        [
            sparse(0.75).round(1),
            np.concatenate([shard + sparse(3, 50, 0.5, shard) for shard in range(0, 300, 50)]),
            np.arange(0, 290, 7),
        ],
        ids=["rounded", "shards", "long step"],
    )
    def test_a_hop_that_explains_the_starts_badly_is_asked_for(self, starts):
        with pytest.raises(ValueError, match="next: hop="):
            read_scores(detections(["a"], starts), recordings=lasting(300, ["a"]))

    @pytest.mark.parametrize("hop", [2.5, 2, 1.5, 1, 0.5, 0.1])
    def test_a_true_overlap_is_found(self, hop):
        rows = pd.concat(detections([f"{k}"], sparse(hop, 60, 0.15, k).round(2)) for k in range(40))
        recordings = lasting(60, list(map(str, range(40))))
        assert read_scores(rows, recordings=recordings, without_results="silent").hop == hop

    def test_rounded_starts_fit_the_hop_that_is_given(self):
        rows = detections(["a"], sparse(0.75).round(1))
        assert windows(read_scores(rows, recordings=lasting(300, ["a"]), hop=0.75)) == 397

    def test_short_recordings_of_two_overlaps(self):
        rows = pd.concat(detections([f"{k}"], sparse(3 if k < 20 else 1, 60, 0.3, k)) for k in range(40))
        with pytest.raises(ValueError, match="another overlap"):
            read_scores(rows, recordings=lasting(60, list(map(str, range(40)))))

    def test_a_step_longer_than_the_window(self, whole_table):
        table, recordings = whole_table(["a"], 60, hop=9), lasting(540, ["a"])
        wide = table.set_axis(["file", "start_time", "end_time", "tit"], axis=1)
        assert windows(read_scores(wide, recordings=recordings)) == 60
        with pytest.raises(ValueError, match="not scored: hop=9"):
            read_scores(table[table["score"] > 0.3], recordings=recordings)

    @pytest.mark.parametrize("name", ["t", "time_sec", "where"])
    def test_a_column_that_places_the_rows_gets_no_invented_starts(self, name):
        table = pd.DataFrame({"file": "a", name: [6, 9, 30, 33, 90], "score": [0.4, 0.9, 0.5, 0.7, 0.6]})
        with pytest.raises(ValueError, match=f"'start': '{name}'"):
            read_scores(table, window=3)

    def test_nor_do_clock_times_with_gaps(self):
        time = pd.Timestamp("2024-04-02 04:00") + pd.to_timedelta([0, 3, 30], "s")
        with pytest.raises(ValueError, match="not consecutive"):
            read_scores(pd.DataFrame({"file": "a", "time": time, "score": [0.4, 0.9, 0.5]}), window=3)

    def test_half_precision_offsets_are_restored(self):
        starts = sparse(5, 7200)
        columns = {"dataset_name": "d", "source_id": "a", "label": "tit", "logits": 2.0}
        table = pd.DataFrame({"offset": starts.astype(np.float16).astype(float), **columns})
        scores = read_scores(table, recordings=lasting(7200, ["a"]))
        assert next(scores.rows("tit"))["start"].tolist() == starts.tolist()
        with pytest.raises(ValueError, match="rounded by hoplite"):
            read_scores(table.assign(offset=(starts + 5000).astype(np.float16).astype(float)))

    def test_the_last_window_follows_the_version_and_the_speed(self, save, write):
        table = save("new/all.csv", detections(["a"], [3]))
        write("new/birdnet.analyze-params.csv", "Parameter;Value\nSegment overlap;1,5\n")
        assert windows(read_scores(table, recordings=lasting(12.2, ["a"]))) == 9
        table = save("slow/all.csv", detections(["a"], [0.6]).assign(**{"End (s)": 1.2}))
        parameters = "Audio speed,Segment overlap,Custom classifier path\n0.2,0,C:\\chauves-souris\\é.tflite"
        table.with_name("BirdNET_analysis_params.csv").write_bytes(parameters.encode("cp1252"))
        assert windows(read_scores(table, recordings=lasting(3.3, ["a"]))) == 6

    def test_times_that_lag_in_birdnet_1(self):
        table = detections(["a"], sparse(1.5, 1790)).assign(overlap=1.5)
        late = pd.concat([table, detections(["a"], [1797]).assign(overlap=1.5)])
        assert read_scores(late, recordings=lasting(1800, ["a"])).notes == ()
        assert "lag by 1.5 s" in noted(read_scores(table, recordings=lasting(1800, ["a"])))
        names = ["filepath", "start", "end", "scientific_name", "common_name", "confidence", "overlap"]
        table = table.set_axis(names, axis=1)
        with pytest.raises(ValueError, match=r"lag by 1\.5 s"):
            read_scores(table, recordings=lasting(1800, ["a"]))
        assert read_scores(table[table["start"] < 500], recordings=lasting(600, ["a"])).notes == ()


class TestUnlikeRuns:
    def test_models(self, save, write):
        write("out/a/BirdNET_analysis_params.csv", "Segment overlap,Audio speed,Sample rate\n0,1,48000\n")
        write("out/b/birdnet.analyze-params.csv", "Parameter,Value\nBirdNET version,3.0\n")
        save("out/a/all.csv", detections(["a/x"]))
        out = save("out/b/all.csv", detections(["b/x"])).parents[1]
        with pytest.raises(ValueError, match=r"version is 2\.4"):
            read_scores(out)

    def test_classifiers_in_a_column(self, whole_table):
        table = whole_table().assign(version=np.repeat(["one", "two", "two"], 20))
        with pytest.raises(ValueError, match="version is 'one'"):
            read_scores(table)
        with pytest.raises(ValueError, match="source is 'BirdNET 2'"):
            read_scores(whole_table().assign(source=["BirdNET 2", "perch_v2"] * 30))
        assert read_scores(table, covariates=["version"]).blocks["version"].tolist() == ["one", "two", "two"]

    @pytest.mark.parametrize("files", [["a/1", "a/2", "b/1", "b/2"], ["1", "2", "3", "4"]])
    def test_cut_offs(self, files):
        starts = np.arange(0, 600, 3)
        low, high = detections(files[:2], starts, low=0.1), detections(files[2:], starts, low=0.4)
        with pytest.raises(ValueError, match=r"but stop at 0\.4 "):
            read_scores(pd.concat([low, high]))
        assert read_scores(detections(files, starts, low=0.1)).notes == ()

    def test_only_the_best_species_of_each_window(self, whole_table):
        table = whole_table(windows=100)
        assert read_scores(table.assign(species=np.arange(300) % 5)).top_k == 1
        assert read_scores(table.assign(species=table["file"])).top_k is None


class TestNames:
    @pytest.mark.parametrize(
        ("other", "expected"),
        [
            (("b", "Sumpfmeise", "Poecile palustris"), ["Marsh Tit"]),
            (("b", "marsh tit", "POECILE PALUSTRIS"), ["Marsh Tit"]),
            (("b", "Marsh Tit", ""), ["Marsh Tit"]),
            (("b", "Marsh Tit alarm", "Poecile palustris"), ["Marsh Tit", "Marsh Tit alarm"]),
            (("a", "Fledgling", "Poecile palustris"), ["Fledgling", "Marsh Tit"]),
            (("b", "Marsh Tit", "Poecile hypermelaenus"), 2),
        ],
    )
    def test_a_species_is_its_scientific_name(self, other, expected):
        file, common, latin = other
        scores = read_scores(pd.concat([detections(["a"]), detections([file], [6], common, latin)]))
        if expected == 2:
            assert scores.species == ("Marsh Tit (Poecile hypermelaenus)", "Marsh Tit (Poecile palustris)")
            assert scores.resolve_species(latin) == scores.species[0]
        else:
            assert list(scores.species) == expected
            assert scores.resolve_species(common) in expected

    def test_or_its_code(self, write):
        rows = "1\t6\t9\tMarsh Tit\tmartit\t0.4\ta\t6\n1\t0\t3\tGlanskop\tmartit\t0.6\tb\t0\n"
        scores = read_scores(write("all.txt", RAVEN + "File Offset (s)\n" + rows))
        assert scores.summary()["listed"].tolist() == [2]
        assert "Glanskop was also listed as Marsh Tit" in noted(scores)

    def test_garbled_accents_and_custom_classes(self, whole_table):
        name = "Entrée"
        assert read_scores(
            whole_table(["a", "b"]).assign(species=np.repeat([name, "EntrÃ©e"], 20))
        ).species == (name,)
        rows = pd.concat([detections(["a"], common="call", latin=kind) for kind in ("frog", "toad")])
        assert read_scores(rows).species == ("frog_call", "toad_call")

    def test_sites_stay_text(self, save):
        files = ["a", "b", "c"]
        recordings = save("r.csv", lasting(60, files, cell=["2.10", "2.2", "2.3"], row=["4.1", "4.10", "5"]))
        blocks = read_scores(detections(files), recordings=recordings, site="cell").blocks
        assert (blocks["site"].tolist(), blocks["row"].nunique()) == (["2.10", "2.2", "2.3"], 3)
        spaced = read_scores(detections(files), recordings=lasting(60, files, site=[" Fen", "Fen", "Moor"]))
        assert spaced.blocks["site"].tolist() == ["Fen", "Fen", "Moor"]
        cased = read_scores(detections(files), recordings=lasting(60, files, site=["fen", "Fen", "Moor"]))
        assert cased.blocks["site"].tolist() == ["Fen", "Fen", "Moor"]

    @pytest.mark.parametrize("column", ["site", "plot"])
    def test_a_column_tells_equal_names_apart(self, column):
        rows = pd.concat([detections(["1.wav"], [k]).assign(**{column: f"p{k}"}) for k in (3, 6)])
        recordings = lasting(60, ["1.wav"] * 2, **{column: ["p3", "p6"]})
        assert read_scores(rows, recordings=recordings, site=column).blocks["site"].tolist() == ["p3", "p6"]
        with pytest.raises(ValueError, match=r"p6/1\.wav"):
            read_scores(rows, recordings=lasting(60, ["1.wav"]), site=column)


class TestColumns:
    def test_columns_added_to_a_tool_s_table(self, save):
        rows = detections(["a", "b"]).assign(
            habitat=np.repeat(["fen", "moor"], 4), remark=range(8), species="x"
        )
        scores = read_scores(save("all.csv", rows), recordings=lasting(60, ["a", "b"]))
        assert scores.blocks.to_numpy().tolist() == [["a", "fen"], ["b", "moor"]]
        assert ("not used: remark" in noted(scores), "not used: species" in noted(scores)) == (True, True)

    def test_columns_overrule_a_tool_s_own(self):
        scores = read_scores(
            detections(["a"]).assign(p=0.77, who="Tit"), columns={"score": "p", "species": "who"}
        )
        assert scores.summary()[["species", "lowest"]].to_numpy().tolist() == [["Tit", 0.77]]

    @pytest.mark.parametrize("name", ["label", "Class", "species_code", "scientific_name"])
    def test_species_under_another_heading_are_not_pooled(self, whole_table, name):
        table = whole_table().assign(**{name: np.tile(["tit", "jay"], 30)})
        with pytest.raises(ValueError, match=f"'species': '{name}'"):
            read_scores(table)
        assert read_scores(table, covariates=[]).species == ("target",)
        assert read_scores(table.assign(**{name: table["score"] > 0.5})).species == ("target",)

    def test_a_header_that_r_rewrote(self, save):
        table = detections(["a"])
        dotted = table.set_axis(table.columns.str.replace(r"\W", ".", regex=True), axis=1)
        assert "birdnet-csv" in repr(read_scores(save("all.csv", dotted)))


class TestTimes:
    def times(self, files, **options):
        options = {"recordings": lasting(60, files), "timezone": "Europe/Oslo"} | options
        blocks = read_scores(detections(files), **options).blocks
        return blocks["time"].dt.tz_convert("UTC").dt.strftime("%m-%d %H:%M").tolist()

    def test_the_recorder_s_own_record_comes_first(self, audio):
        files = ["S_20240702_040000.wav", "renamed.wav", "7.240702040000.wav"]
        audio(files[0], 60)
        audio(files[1], 60, "Recorded at 04:00:00 02/07/2024 (UTC+5:30) by AudioMoth 1")
        folder = audio(files[2], 60)
        note = b"GUANO|Version:1.0\nTimestamp:2024-07-02 04:00:00+1:00\n"
        with (folder / files[0]).open("ab") as file:
            file.write(b"guan" + struct.pack("<I", len(note)) + note)
        (folder / "7.240702040000.log.xml").write_text('<a SamplingStartTimeUTC="2024-07-02T09:00:00"/>')
        assert self.times(files, recordings=folder) == ["07-02 09:00", "07-02 03:00", "07-01 22:30"]

    @pytest.mark.parametrize(
        ("name", "expected"),
        [
            ("FEN_20240702_040000_SYNC.WAV", "04:00"),
            ("20240702_040000_250.WAV", "04:00"),
            ("FEN_0123456789ABCDEF_20240702_040000.WAV", "04:00"),
            ("S2_20240702T040000-0330_Dawn [1].flac", "07:30"),
            ("S_20240702_040000_Zone1.wav", "02:00"),
        ],
    )
    def test_the_zone_of_a_name(self, name, expected):
        assert self.times([name]) == [f"07-02 {expected}"]

    def test_daylight_saving_is_never_applied_unasked(self):
        files = ["S_20241020_060000.wav", "S_20241030_060000.wav"]
        with pytest.raises(ValueError, match=r"clock='UTC\+02:00'\n.*clock='UTC\+01:00'"):
            self.times(files)
        with pytest.raises(ValueError, match="daylight"):
            self.times(
                ["a", "b"], recordings=lasting(60, ["a", "b"], time=["2024-10-20 6:00", "2024-10-30 6:00"])
            )
        assert self.times(files, clock="UTC+02:00") == ["10-20 04:00", "10-30 04:00"]
        assert self.times(files, clock="Europe/Oslo") == ["10-20 04:00", "10-30 05:00"]

    @pytest.mark.parametrize(
        "columns",
        [
            {"time": ["7/2/2024 6:05", "7/13/2024 18:05"]},
            {"time": ["02/07/2024 06:05:00", "13/07/2024 18:05:00"]},
            {"time": ["7/2/24 6:05 AM", "7/13/24 6:05:00 PM"]},
            {"time": ["2 July 2024 6:05", "Jul 13, 2024 6:05 PM"]},
            {"time": ["2.7.2024 6:05", "13.7.2024 18:05"]},
            {"Date": ["2024-07-02", "2024-07-13"], "time": ["6:05", "18:05:00"]},
            {"time": ["2024-07-02", "2024-07-13"]},
        ],
    )
    def test_times_as_spreadsheets_have_them(self, save, columns):
        files = (
            ["S_20240702_060500.wav", "S_20240713_180500.wav"]
            if len(columns["time"][0]) == 10
            else ["a", "b"]
        )
        recordings = save("r.csv", lasting(60, files, **columns))
        assert self.times(files, recordings=recordings) == ["07-02 04:05", "07-13 16:05"]

    @pytest.mark.parametrize(
        ("time", "cause"), [("7/2/2024 6:05", "order"), ("2024-07-02", "no time of day")]
    )
    def test_times_that_say_too_little(self, time, cause):
        with pytest.raises(ValueError, match=cause):
            self.times(["a"], recordings=lasting(60, ["a"], time=time))

    def test_dates_among_the_scores(self, whole_table):
        named, bare = (
            read_scores(whole_table([file]).assign(time="2024-07-02"), timezone="UTC")
            for file in ("S_20240702_060500.wav", "a.wav")
        )
        assert (named.blocks["time"].dt.hour.tolist(), "only dates" in noted(bare)) == ([6], True)


class TestOrdinaryFolders:
    def test_a_combined_copy_counts_once_unless_it_differs(self, save):
        rows = detections(["a.wav", "b.wav"])
        for name, own in rows.groupby("File"):
            save(f"out/{name[0]}.BirdNET.results.csv", own)
        out = save("out/BirdNET_CombinedTable.csv", rows).parent
        assert read_scores(out).fingerprint("Marsh Tit") == read_scores(rows).fingerprint("Marsh Tit")
        save("out/BirdNET_CombinedTable.csv", rows.assign(Confidence=0.5))
        with pytest.raises(ValueError, match="listed twice"):
            read_scores(out)

    @pytest.mark.parametrize("named", [True, False])
    def test_results_in_a_folder_beside_the_audio(self, save, named):
        files = ["fen/1.wav", "fen/2.wav", "moor/1.wav", "moor/2.wav"]
        for file in files:
            rows = detections([file], [3] * ("1" in file)).drop(columns=[] if named else "File")
            out = save(f"out/{file[:-5]}results/{file[-5]}.BirdNET.results.csv", rows).parents[2]
        scores = read_scores(out, recordings=lasting(60, files))
        assert (windows(scores), scores.notes) == (80, ())

    def test_kaleidoscope_s_own_distances_are_no_scores(self, write):
        header, row = "INDIR,FOLDER,IN FILE,OFFSET,DURATION,TOP1MATCH,TOP1DIST", "x,y,a.wav,3,3,Tit,0.4"
        assert read_scores(write("k.csv", f"{header}\n{row}\n")).species == ("Tit",)
        with pytest.raises(ValueError, match="is a distance"):
            read_scores(write("k.csv", f"{header},Fmin\n{row},900\n"))

    def test_a_row_of_values_is_no_header(self, write):
        with pytest.raises(ValueError, match="lacks the header"):
            read_scores(write("t.csv", "a.wav,0.25,0.75\nb.wav,0.5,0.5\nc.wav,0.125,0.5\n"))


def test_notes_reach_the_shell_the_review_and_the_methods_paragraph(save, tmp_path):
    table = save("all.csv", detections(["/home/me/a.wav"]))
    recordings = save("r.csv", lasting([60, 0], ["/home/me/a.wav", "/home/me/b.wav"]))
    note, folder = "1 recording was left out as unreadable (b.wav).", str(tmp_path / "review")
    for command in (
        ["draw", table, "--recordings", recordings, "-n", 8, "--out", folder],
        ["more", folder, "-n", 2],
    ):
        result = CliRunner().invoke(main, list(map(str, command)))
        assert (result.exit_code, note in result.stderr) == (0, True), result.output
    review = cd.load_review(folder)
    assert note in cd.estimate(review.with_labels(review.sheet().assign(label="no")), rng=0).methods()


def test_a_review_from_before_the_notes_draws_more_or_says_why_not(save, tmp_path):
    files = [f"S_202410{day}_060000.wav" for day in (20, 30)]
    table, folder = save("all.csv", detections(files)), tmp_path / "review"
    options = {"recordings": save("r.csv", lasting(60, files)), "timezone": "Europe/Oslo"}
    cd.draw(read_scores(table, clock="Europe/Oslo", **options), 8, rng=0).save(folder)
    review = cd.load_review(folder)
    del review.origin.recipe["options"]["clock"]
    older = replace(review, origin=replace(review.origin, notes=None))
    assert len(cd.draw_more(older, 2, rng=0).sheet()) == 10
    save("r.csv", lasting(63, files))
    with pytest.raises(ValueError, match=r"have changed since this review was drawn.*adopt_labels"):
        cd.draw_more(older, 2, rng=0)
