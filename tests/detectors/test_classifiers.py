"""Model files, on small ones made here. Each window's logits are its first samples."""

import json
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner
from scipy.special import expit, logit

import calldensity as cd
from calldensity.cli.main import main
from calldensity.detectors import Run, detect, get, run, runner

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
onnx = pytest.importorskip("onnx")

LABELS = ["Strix varia_Barred Owl", "Dog_Dog", "chain_saw", "Sitta europaea_Sittelle torchepot"]
NAMES = ["Barred Owl", "Dog", "chain_saw", "Sittelle torchepot"]
RATE, GAIN = 100, 10


def write_litert(path, size, count):
    """Cuts out the first samples, which are the embedding, and multiplies them in a dense layer."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators = [], []

    def tensor(name, shape, values=None):
        made = schema.TensorT()
        made.name, made.shape = name, list(shape)
        if values is not None:
            made.buffer, made.type = len(model.buffers), 2 * (values.dtype == np.int32)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = values.ravel().view(np.uint8)
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def operator(kind, source, constants, name):
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
        op.opcodeIndex, op.inputs = (
            len(graph.operators),
            [source, *(tensor("", c.shape, c) for c in constants)],
        )
        op.outputs = [tensor(name, [1, count])]
        model.operatorCodes.append(code)
        graph.operators.append(op)
        return op.outputs[0]

    graph.inputs = [tensor("samples", [1, size])]
    first = operator("SLICE", 0, np.array([[0, 0], [1, count]], np.int32), "embeddings")
    dense = [GAIN * np.eye(count, dtype=np.float32), np.zeros(count, np.float32)]
    graph.outputs = [first, operator("FULLY_CONNECTED", first, dense, "logits")]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def write_onnx(path, size, count):
    make = onnx.helper
    constants = {
        "from": np.array([0]),
        "to": np.array([count]),
        "axis": np.array([1]),
        "gain": np.float32(GAIN),
    }
    graph = make.make_graph(
        [
            make.make_node("Slice", ["samples", "from", "to", "axis"], ["embeddings"]),
            make.make_node("Mul", ["embeddings", "gain"], ["logits"]),
        ],
        "test",
        [make.make_tensor_value_info("samples", 1, ["batch", size])],
        [make.make_tensor_value_info(name, 1, ["batch", count]) for name in ("embeddings", "logits")],
        [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8), path)


def write_model(path, labels=LABELS, size=3 * RATE):
    path.parent.mkdir(exist_ok=True)
    (write_onnx if path.suffix == ".onnx" else write_litert)(path, size, len(labels))
    path.with_name(f"{path.stem}_Labels.txt").write_text("\n".join(labels), "utf-8")
    return path


def write_audio(path, logits, *, rate=RATE, seconds=None):
    samples = np.zeros((len(logits), 3 * rate))
    samples[:, : np.shape(logits)[1]] = np.divide(logits, GAIN)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.ravel()[: seconds and round(seconds * rate)], rate, "FLOAT")


@pytest.fixture(params=["tflite", "onnx"])
def weights(request, tmp_path):
    return write_model(tmp_path / "model" / f"owls.{request.param}")


@pytest.fixture
def logits(tmp_path):
    """Of 61 windows in each of two recordings. The last window is 2 s long."""
    values = np.random.default_rng(0).uniform(-9, 9, (2, 61, 4))
    for name, part in zip("ab", values, strict=True):
        write_audio(tmp_path / "audio" / f"{name}.wav", part, seconds=182)
    return values.reshape(-1, 4)


def model(weights, **options):
    return get("model", weights=weights, **{"rate": RATE, "window": 3} | options)


def test_every_window_gets_every_labels_score(weights, logits, tmp_path):
    frame = run(model(weights.parent), tmp_path / "audio")
    assert frame["species"][:4].tolist() == NAMES
    assert frame[["start", "end"]].iloc[-1].tolist() == [180, 182]
    np.testing.assert_allclose(frame["score"], logits.ravel(), atol=1e-5)


@pytest.mark.parametrize(
    "species",
    [
        ["sitta EUROPAEA", "Barred Owl"],
        ["Strix varia_Barred Owl", "Sitta europaea_Eurasian Nuthatch", "barred owl"],
        "list.txt",
    ],
)
def test_species_are_chosen_by_any_of_their_names(weights, logits, tmp_path, monkeypatch, species):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbfSitta europaea \r\n\r\nBarred  Owl\r\n")
    frame = run(model(weights, species=species, sigmoid=True), "audio")
    assert frame["species"][:2].tolist() == ["Barred Owl", "Sittelle torchepot"]
    np.testing.assert_allclose(frame["score"], expit(logits[:, [0, 3]]).ravel(), atol=1e-6)


def test_embeddings_are_read_back_by_window(weights, logits, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "NUMBERS_AT_ONCE", 50)
    detector = model(weights, embeddings=True, species="Dog")
    detect(detector, tmp_path / "audio/a.wav", tmp_path / "out")
    detect(detector, tmp_path / "audio", tmp_path / "out")
    result = Run(str(tmp_path / "out"))
    np.testing.assert_allclose(result.scores()["score"], logits[:, 1], atol=1e-5)
    np.testing.assert_allclose(result.embeddings(), logits / GAIN, atol=1e-6)
    clips = cd.draw(cd.read_scores(result.folder), 9, rng=0).clips()
    np.testing.assert_allclose(GAIN * result.embeddings(clips)[1], clips["score"], atol=1e-5)
    review = cd.draw(scores := cd.read_scores(result.folder, features=result.folder), 9, rng=0)
    assert scores.features.width == 4
    assert len(review.detections(scores).hints["Dog"].position) == 4  # 4% of the windows
    with pytest.raises(ValueError, match=r"no window at 1 s of a\.wav"):
        result.embeddings(pd.DataFrame({"file": ["a.wav"], "start": [1]}))
    with pytest.raises(ValueError, match="use detect"):
        run(detector, tmp_path / "audio")
    with pytest.raises(FileNotFoundError, match="embeddings=True"):
        detect(model(weights), tmp_path / "audio", tmp_path / "plain").embeddings()


def test_workers_load_the_model_for_themselves(weights, logits, tmp_path):
    detector = model(weights)
    alone = run(detector, tmp_path / "audio", workers=1)
    assert len(pickle.dumps(detector)) < 5000
    pd.testing.assert_frame_equal(run(detector, tmp_path / "audio", workers=2), alone)


def test_a_model_that_takes_any_length_is_given_the_window(logits, tmp_path):
    frame = run(
        model(write_model(tmp_path / "free.onnx", size="samples"), window=6), tmp_path / "audio/a.wav"
    )
    np.testing.assert_allclose(frame["score"], logits[:61:2].ravel(), atol=1e-5)


def test_birdnet_mixes_the_channels_and_gives_probabilities(tmp_path):
    weights = write_model(tmp_path / "custom.tflite", size=144_000)
    soundfile.write(tmp_path / "two.wav", np.tile([0.1, 0.3], (48_001, 1)), 48_000, "FLOAT")
    arguments = ["detect", tmp_path / "two.wav", "--detector", "birdnet", "--weights", weights, "--quiet"]
    for more, level in ([], 0.2), (["--channel", "2"], 0.3):
        words = [
            *arguments,
            *more,
            "--species",
            "Dog",
            "--species",
            "chain_saw",
            "--out",
            tmp_path / str(level),
        ]
        assert "every score of 2 species" in CliRunner().invoke(main, list(map(str, words))).output
        assert Run(tmp_path / str(level)).scores()["score"].tolist() == pytest.approx(
            [expit(GAIN * level)] * 2
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": "Bared Owl"}, "no species 'Bared Owl'. Did you mean 'Strix varia_Barred Owl'"),
        ({"species": []}, "list of species is empty"),
        ({"window": 2}, r"another shape: it takes \[.*300\], which is not one window of 200 samples"),
        ({"output": "scores"}, "no output 'scores'"),
        ({"cutoff": "high"}, "cutoff must be a number"),
        ({"labels": "short.txt"}, "has 3 labels, but .* gives 4 scores"),
        ({"labels": "twice.txt"}, "lists 'dog' 2 times"),
        ({"labels": "latin.txt"}, "not UTF-8"),
        ({"labels": "empty.txt"}, "is empty"),
    ],
)
def test_faults_are_named_before_any_audio_is_read(weights, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    files = {"short": b"a\nb\nc", "twice": b"a\nDog\ndog\nc", "latin": b"M\xe9sange", "empty": b"\n"}
    for name, content in files.items():
        (tmp_path / f"{name}.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        model(weights, **options)


def test_a_damaged_missing_or_ambiguous_model_is_named(weights):
    with pytest.raises(ValueError, match="another shape"):
        get("birdnet", weights=weights)
    other = write_model(weights.with_stem("bats"))
    with pytest.raises(ValueError, match="holds 2 "):
        model(weights.parent)
    other.with_name("bats_Labels.txt").unlink()
    with pytest.raises(FileNotFoundError, match="no labels file beside"):
        model(other)
    with pytest.raises(FileNotFoundError, match="no model at"):
        model(weights.with_stem("frogs"))
    whole = weights.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"<html>Not found</html>"):
        weights.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            model(weights)


def test_finished_work_outlasts_a_corrupt_recording_and_other_weights(weights, logits, tmp_path):
    audio, out = tmp_path / "audio", tmp_path / "out"
    (audio / "c.wav").write_bytes(b"RIFF, and no more")
    assert detect(model(weights), audio, out).recordings()["status"].tolist() == [
        "scored",
        "scored",
        "failed",
    ]
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    with pytest.raises(ValueError, match="species was"):
        detect(model(weights, species="Dog"), audio, out)
    earlier = model(weights)
    write_model(weights, size=2 * RATE)
    with pytest.raises(ValueError, match="weights was"):
        detect(model(weights, window=2), audio, out)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    with pytest.raises(ValueError, match="have changed since"):
        run(earlier, audio)


def test_many_labels_need_a_list_or_a_cutoff(tmp_path):
    weights = write_model(tmp_path / "many.onnx", [f"call {number}" for number in range(101)])
    with pytest.raises(ValueError, match="101 labels would fill the disk"):
        model(weights)
    assert (
        get("birdnet", weights=write_model(weights, [f"c{n}" for n in range(101)], 144_000)).spec.cutoff
        == 0.01
    )


def test_a_cutoff_keeps_the_scores_above_it(weights, logits, tmp_path):
    write_audio(tmp_path / "audio/quiet.wav", np.full((5, 4), -9))
    result = detect(model(weights, sigmoid=True, cutoff=0.9), tmp_path / "audio", tmp_path / "out")
    np.testing.assert_allclose(result.scores()["score"], expit(logits[logits >= logit(0.9)]), atol=1e-6)
    assert result.recordings()["duration"].tolist() == [182, 182, 15]
    assert json.loads((result.folder / runner.MANIFEST).read_text())["format"] == 2


def test_without_weights_the_makers_library_is_asked(tmp_path, monkeypatch):
    weights, asked = write_model(tmp_path / "fetched.tflite", size=144_000), []

    def load(*words, **options):
        asked.append(words)
        if asked[1:]:
            raise ConnectionError("offline")
        return SimpleNamespace(model_path=weights, species_list=LABELS)

    monkeypatch.setitem(sys.modules, "birdnet", SimpleNamespace(load=load))
    assert get("birdnet").spec.species == tuple(NAMES)
    with pytest.raises(OSError, match=r"geo model could not be fetched \(offline\).*zenodo"):
        get("birdnet", weights=weights, place=(40, -79))
    assert asked == [("acoustic", "2.4", "tf"), ("geo", "2.4", "tf")]


def test_a_missing_runtime_names_the_extra(weights, monkeypatch):
    for module in ("ai_edge_litert.interpreter", "onnxruntime", "birdnet"):
        monkeypatch.setitem(sys.modules, module, None)
    for make in (lambda: model(weights), lambda: get("birdnet")):
        with pytest.raises(ImportError, match=r"calldensity\[birdnet\]"):
            make()


@pytest.mark.parametrize("hop", [3, 2, 1])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_run_with_a_cutoff_has_the_effort_of_one_without(tmp_path, hop, in_memory):
    weights, rng = write_model(tmp_path / "owls.onnx"), np.random.default_rng(0)
    for at, seconds in enumerate([30, 30.01, 31, 31.49, 31.5, 32, 32.99, 2, 1, 160]):
        write_audio(
            tmp_path / f"audio/{at % 2}/20240501_{at:02}5945.wav",
            rng.uniform(-9, 9, (54, 4)),
            seconds=seconds,
        )
    write_audio(tmp_path / "audio/quiet/20240501_120000.wav", np.full((5, 4), -9))

    def read(cutoff, **options):
        detector, audio = model(weights, hop=hop, cutoff=cutoff), tmp_path / "audio"
        source = run(detector, audio) if in_memory else detect(detector, audio, tmp_path / str(cutoff)).folder
        return cd.read_scores(source, site="folder", timezone="UTC", **options)

    def windows(scores):
        return scores.blocks.assign(windows=scores.count("Dog", []).sum(axis=1))

    whole, cut = read(None), read(5)
    pd.testing.assert_frame_equal(windows(cut), windows(whole))
    assert cut.summary()["listed"].tolist() == [
        whole.count(name, [5])[:, [-1]].sum() for name in whole.species
    ]
    assert cut.resolve_species("strix varia") == whole.resolve_species("Strix varia") == "Barred Owl"


def test_a_run_with_a_cutoff_gives_an_estimate_for_any_species(tmp_path):
    logits = np.random.default_rng(0).normal(-6, 1, (400, 4))
    logits[::5, 0] += 8
    write_audio(tmp_path / "audio/a.wav", logits[:200])
    write_audio(tmp_path / "audio/b.wav", logits[200:])
    detector = model(write_model(tmp_path / "owls.onnx"), sigmoid=True, cutoff=0.5)
    folder = detect(detector, tmp_path / "audio", tmp_path / "out").folder
    write_audio(tmp_path / "audio/later.wav", logits[:9])
    scores = cd.read_scores(folder, recordings=tmp_path / "audio", species="Dog")
    assert scores.summary()["windows"].tolist() == [400, 400]
    assert scores.left_out.to_numpy().tolist() == [["later.wav", "never analysed"]]
    review = cd.draw(scores, 80, species=["Barred Owl", "Dog"], rng=0)
    sheet = review.sheet()
    review = review.with_labels(sheet.assign(label=(sheet["species"] != "Dog") & (sheet["start"] % 15 == 0)))
    review.save(tmp_path / "review")
    found = cd.estimate(cd.load_review(tmp_path / "review"), rng=0).tidy().query("term == 'density'")
    assert found["estimate"].tolist() == pytest.approx([0.2, 0], abs=0.03)


def test_a_run_in_which_nothing_passed_the_cutoff_is_still_effort(tmp_path):
    weights = write_model(tmp_path / "custom.tflite", size=144_000)
    write_audio(tmp_path / "a.wav", np.full((3, 4), -9), rate=48_000, seconds=6 + 1 / 48_000)
    for cutoff, listed in (0.5, 0), (None, 2):
        out = tmp_path / str(cutoff)
        detect(get("birdnet", weights=weights, cutoff=cutoff), tmp_path / "a.wav", out)
        scores = cd.read_scores(out, species="Dog")
        cd.draw(scores, 2, species="Dog", rng=0).save(out / "review")
        assert scores.summary().set_index("species").loc["Dog", ["windows", "listed"]].tolist() == [2, listed]


# Stand-ins for other makers' models. Each gives a window's mean square, and then its peak.


def write_meter(path, size, *, sigmoid=False):
    make = onnx.helper
    nodes = [
        make.make_node("Mul", ["input", "input"], ["power"]),
        make.make_node("ReduceMean", ["power"], ["mean"], axes=[1]),
        make.make_node("ReduceMax", ["input"], ["peak"], axes=[1]),
        make.make_node("Concat", ["mean", "peak"], ["both"], axis=1),
        make.make_node("Sigmoid" if sigmoid else "Identity", ["both"], ["predictions"]),
    ]
    ports = [
        [make.make_tensor_value_info(*one)]
        for one in (("input", 1, ["batch", size]), ("predictions", 1, ["batch", 2]))
    ]
    graph = make.make_graph(nodes, "meter", *ports)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8), path)
    return path


def tone(folder, hertz, rate, seconds):
    soundfile.write(
        folder / "a.wav", 0.5 * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate), rate, "FLOAT"
    )
    return folder / "a.wav"


@pytest.mark.parametrize("size", ["samples", 96_000])
def test_birdnet_3_gets_32_khz_and_no_second_sigmoid(tmp_path, size):
    weights = write_meter(tmp_path / "BirdNET+_V3.0_11K_FP32.onnx", size, sigmoid=True)
    table = "idx;id;sci_name;com_name\n0;7;Strix varia;Barred Owl\n1;9;Hyla arborea;Tree Frog\n"
    (tmp_path / "BirdNET+_V3.0_11K_Labels.csv").write_text(table)
    detector = get("birdnet", weights=weights)
    assert (detector.spec.rate, detector.spec.scientific) == (32_000, ("Strix varia", "Hyla arborea"))
    scores = run(detector, tone(tmp_path, 1000, 32_000, 3))["score"]
    assert scores.tolist() == pytest.approx(expit([0.125, 0.5]), abs=1e-4)
    with pytest.raises(ValueError, match=r"2\.4 only"):
        get("birdnet", weights=weights, place=(40, -79))
    if size == "samples":
        with pytest.raises(ValueError, match="gives logits"):
            get("birdnet", weights=write_meter(weights, size))


PARAMETERS = {
    "_Params.csv": "Hidden units,Dropout,Audio speed,BirdNET Model version\n0,0.0,0.1,V2.4\n",
    ".birdnet.train-params.csv": (
        "\ufeffParameter,Value\nClassifier name,Bats\nBandpass filter minimum,3000\n"
        "Bandpass filter maximum,15000\nAudio speed,0.1\n"
    ),
}


@pytest.mark.parametrize("ending", PARAMETERS)
@pytest.mark.parametrize("hertz", [10_000, 60_000])
def test_a_custom_classifier_keeps_the_speed_and_band_pass_of_its_training(tmp_path, ending, hertz):
    weights = write_meter(tmp_path / "Bats.onnx", 144_000)
    (tmp_path / "Bats_Labels.txt").write_text("power\npeak\n")
    (tmp_path / f"Bats{ending}").write_text(PARAMETERS[ending], "utf-8")
    frame = run(get("birdnet", weights=weights, species="power"), tone(tmp_path, hertz, 384_000, 3))
    assert frame["start"].tolist() == pytest.approx(np.arange(10) * 0.3)
    # Slowed down, the lower tone lies at 1 kHz.
    passed = hertz == 60_000 or ending == "_Params.csv"
    np.testing.assert_allclose(logit(frame["score"]), 0.125 * passed, atol=0.002)


@pytest.mark.parametrize("saved_model", [False, True])
def test_perch_gets_five_seconds_scaled_to_its_peak(tmp_path, saved_model):
    (tmp_path / "perch/assets").mkdir(parents=True)
    if saved_model:
        tf = pytest.importorskip("tensorflow")
        module = tf.Module()
        module.run = tf.function(
            lambda inputs: {"label": tf.stack([tf.reduce_mean(inputs**2, 1), tf.reduce_max(inputs, 1)], 1)},
            input_signature=[tf.TensorSpec([None, 160_000], name="inputs")],
            autograph=False,
        )
        tf.saved_model.save(module, str(tmp_path / "perch"), module.run)
    else:
        write_meter(tmp_path / "perch/perch_v2.onnx", 160_000)
    (tmp_path / "perch/assets/labels.csv").write_text("inat2024_fsd50k\nStrix varia\nWind\n")
    frame = run(get("perch", weights=tmp_path / "perch"), tone(tmp_path, 1000, 32_000, 5), workers=1)
    assert frame[["species", "end"]].to_numpy().tolist() == [["Strix varia", 5], ["Wind", 5]]
    assert frame["score"].tolist() == pytest.approx([0.25**2 / 2, 0.25], abs=1e-4)
