"""The real BirdNET 2.4, from the folder that CALLDENSITY_BIRDNET names."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from scipy.special import expit

from calldensity.detectors import detect, get, run, runtimes

RATE, SIZE = 48_000, 144_000
MODEL, LABELS = "BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite", "BirdNET_GLOBAL_6K_V2.4_Labels.txt"
# In a process of its own, since the library starts workers and sets up logging.
LIBRARY = """
import sys, birdnet, numpy as np
model = birdnet.load_custom("acoustic", "2.4", "tf", *sys.argv[1:3], library="litert", check_validity=False)
found = model.predict(sys.argv[3], top_k=None, default_confidence_threshold=None, n_workers=1)
np.save(sys.argv[4], np.take_along_axis(found.species_probs[0], found.species_ids[0].argsort(axis=1), 1))
"""


@pytest.fixture
def folder(birdnet_folder):
    return birdnet_folder


@pytest.fixture(scope="module")
def sounds():
    """Whistles in noise, the same with nothing above 4 kHz, silence, and a remainder of 0.4 s."""
    rng, time = np.random.default_rng(0), np.arange(SIZE) / RATE
    song = 0.1 * np.sin(2 * np.pi * (3000 * time + 40 * np.sin(20 * time))) * (time % 0.5 < 0.3)
    song += rng.normal(0, 0.01, SIZE)
    narrow = soxr.resample(soxr.resample(song, RATE, 8000), 8000, RATE)
    return np.concatenate([song, narrow, np.zeros(SIZE), song[:19_200]]).astype(np.float32)


def bare(path, samples):
    """The logits and embeddings of the untouched graph."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    model = Interpreter(
        str(path), experimental_op_resolver_type=plain, experimental_preserve_all_tensors=True
    )
    model.allocate_tensors()
    model.set_tensor(0, samples[None])
    model.invoke()
    return model.get_tensor(model.get_output_details()[0]["index"])[0], model.get_tensor(545)[0]


def agrees_with_the_library(folder, path):
    pytest.importorskip("birdnet")
    theirs = path.with_suffix(".npy")
    subprocess.run([sys.executable, "-c", LIBRARY, folder / MODEL, folder / LABELS, path, theirs], check=True)
    ours = run(get("birdnet", weights=folder, species=folder / LABELS), path)
    np.testing.assert_allclose(ours["score"], np.load(theirs).ravel(), rtol=2e-3, atol=1e-6)
    return ours


def test_scores_agree_with_the_makers_library_on_stereo_and_a_last_short_window(folder, sounds, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.column_stack([sounds, np.roll(sounds, 9)]), RATE, "FLOAT")
    assert agrees_with_the_library(folder, tmp_path / "a.wav")["end"].unique().tolist() == [3, 6, 9, 9.4]


def test_the_annotated_birds_of_a_dawn_chorus_come_out_on_top(folder, real_data, tmp_path):
    path = real_data / "powdermill/Recording_1_Segment_07-snippet.wav"
    best = run(get("birdnet", weights=folder), path).groupby("species")["score"].max()
    annotated = {"Northern Cardinal", "Wood Thrush", "Eastern Towhee", "Black-capped Chickadee"}
    assert set(best.nlargest(3).index) <= annotated
    samples, rate = soundfile.read(path)
    soundfile.write(tmp_path / "48.wav", soxr.resample(samples, rate, RATE), RATE)
    agrees_with_the_library(folder, tmp_path / "48.wav")


def test_a_place_and_season_keep_every_score_of_their_species_and_the_embeddings(folder, sounds, tmp_path):
    soundfile.write(tmp_path / "a.wav", sounds, RATE, "FLOAT")
    summer, winter = (
        get("birdnet", weights=folder, place=(40.2, -79.3), months=months, species="Dog", embeddings=True)
        for months in ((5, 7), (12, 1))
    )
    assert {"Wood Thrush", "Northern Cardinal", "Dog"} <= set(summer.spec.species)
    assert {"Wood Thrush", "Eurasian Blackbird"}.isdisjoint(winter.spec.species)
    result = detect(summer, tmp_path / "a.wav", tmp_path / "out", workers=1)
    assert summer._runtime._spectrogram is not None
    assert len(result.scores()) == 4 * len(summer.spec.species)
    logits, embedding = bare(folder / MODEL, sounds[:SIZE])
    np.testing.assert_allclose(
        result.scores()["score"].head(len(summer.columns)), expit(logits[summer.columns]), rtol=1e-3
    )
    np.testing.assert_allclose(result.embeddings().iloc[0], embedding, atol=1e-4)


def custom_classifier(folder, path, *, hop=278):
    """BirdNET under a new head of three classes. Another hop makes a graph that only looks like BirdNET's."""
    import flatbuffers

    editor = runtimes.open_model(folder / MODEL)
    model, graph = editor._model, editor._graph
    rng = np.random.default_rng(0)
    for index, shape in zip(graph.operators[-1].inputs[1:], [(3, 1024), (3,)], strict=True):
        graph.tensors[index].shape = list(shape)
        model.buffers[graph.tensors[index].buffer].data = (
            rng.normal(0, 0.1, shape).astype("f4").ravel().view("u1")
        )
    graph.tensors[546].shape, graph.tensors[546].shapeSignature = [1, 3], [-1, 3]
    model.buffers[graph.tensors[130].buffer].data = np.array([hop // 2], "i4").view("u1")
    builder = flatbuffers.Builder(2**25)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    path.with_name(f"{path.stem}_Labels.txt").write_text("Hyla arborea_Tree Frog\nBufo bufo_Toad\nRain\n")
    return path


@pytest.mark.parametrize("hop", [278, 270])
def test_a_custom_classifier_scores_as_its_own_graph_does(folder, sounds, tmp_path, hop):
    weights = custom_classifier(folder, tmp_path / "Frogs.tflite", hop=hop)
    detector = get("birdnet", weights=weights)
    assert detector.spec.species == ("Tree Frog", "Toad", "Rain")
    scores = detector.score(sounds, np.array([[0, SIZE]]))[0]
    np.testing.assert_allclose(scores, expit(bare(weights, sounds[:SIZE])[0]), atol=1e-4)
    assert (detector._runtime._spectrogram is not None) == (hop == 278)
    with pytest.raises(ValueError, match="lacks BirdNET's own species"):
        get("birdnet", weights=weights, place=(40, -79), range_model=next(folder.glob("*MData*")))


def test_labels_in_another_order_and_bad_places_are_refused(folder, tmp_path):
    labels = pd.Series((folder / LABELS).read_text("utf-8").splitlines())
    (tmp_path / "sorted.txt").write_text(
        "\n".join(labels.sort_values(key=lambda s: s.str.split("_").str[1])), "utf-8"
    )
    for options, message in [
        ({"labels": tmp_path / "sorted.txt"}, "not in the order of BirdNET"),
        ({"place": (140, 40)}, "latitude, longitude"),
        ({"place": (40, -79), "months": (0, 3)}, "from 1 to 12"),
        ({"months": 5}, "need a place"),
        ({"place": (40, -79), "range_model": folder / MODEL}, "not the range model"),
        ({"cutoff": 25}, "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            get("birdnet", weights=folder, **options)


def test_the_default_weights_are_those_in_the_librarys_cache(folder, tmp_path):
    """The cache is filled here, as the library's download would, so that nothing is fetched."""
    pytest.importorskip("birdnet")
    code = """
import shutil, socket, sys
from birdnet.acoustic.models.v2_4.tf import AcousticTFDownloaderV2_4 as Downloader
from calldensity.detectors import get
socket.socket.connect = socket.getaddrinfo = None
model, labels = Downloader._get_paths("fp32")
labels.mkdir(parents=True)
shutil.copy(sys.argv[1], model)
for language in Downloader.AVAILABLE_LANGUAGES:
    shutil.copy(sys.argv[2], labels / f"{language}.txt")
assert get("birdnet").spec == get("birdnet", weights=sys.argv[1]).spec
assert get("birdnet").spec == get("birdnet", weights=model.parent).spec
"""
    cache = os.environ | {"BIRDNET_APP_DATA": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", code, folder / MODEL, folder / LABELS], check=True, env=cache)
    shutil.rmtree(tmp_path / "cache")
