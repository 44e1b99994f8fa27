import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.special import expit

import calldensity as cd
from calldensity.detectors import detect, get, run
from calldensity.detectors.humpback import models

RATE = 10_000


def save_release(tf, folder, *, rate=RATE):
    """A SavedModel with the entries of Google's, and its rounding of the hop. A score is the peak sample."""

    class Release(tf.Module):
        def __init__(self):
            self.gain = tf.Variable(1.0)

        @tf.function(
            input_signature=[tf.TensorSpec([None, None, 1]), tf.TensorSpec([], tf.int64)], autograph=False
        )
        def score(self, waveform, context_step_samples):
            hop = tf.cast(context_step_samples // 300 * 300, tf.int32)
            contexts = tf.signal.frame(waveform, 39_124, hop, axis=1)
            return {"scores": self.gain * tf.reduce_max(contexts, axis=2)}

        @tf.function(input_signature=[], autograph=False)
        def metadata(self):
            return {
                "input_sample_rate": tf.constant(rate, tf.int64),
                "context_width_samples": tf.constant(39_124, tf.int64),
                "class_names": tf.constant(["Mn"]),
            }

    model = Release()
    tf.saved_model.save(model, str(folder), signatures={"score": model.score, "metadata": model.metadata})
    return folder


@pytest.fixture(scope="module")
def release(tf, tmp_path_factory):
    return save_release(tf, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    """Ten minutes in which each sample tells its time, in thousands of seconds."""
    path = tmp_path_factory.mktemp("clock") / "clock.wav"
    soundfile.write(path, np.arange(1, 600 * RATE + 1) / (1000 * RATE), RATE, "FLOAT")
    return path


@pytest.mark.parametrize(("hop", "count"), [(None, 156), (1.0, 597), (0.35, 1704)])
def test_released_windows_are_where_they_say(release, clock, hop, count):
    scores = run(get("humpback", weights=release, window=3.84, hop=hop), clock)
    np.testing.assert_allclose(scores["start"], (hop or 3.84) * np.arange(count))
    np.testing.assert_allclose(scores["end"], scores["start"] + 3.9124)
    np.testing.assert_allclose(1000 * scores["score"], scores["end"], atol=1e-4)


def test_a_segment_pools_the_papers_nineteen_contexts(release, clock):
    ends = 3.9124 + 3.84 * np.arange(19)
    for pooling, expected in (("mean", ends.mean()), ("max", ends.max())):
        scores = run(get("humpback", weights=release, pooling=pooling), clock)
        np.testing.assert_allclose(1000 * scores["score"], 75 * np.arange(8) + expected, atol=1e-3)
    assert cd.read_scores(scores).window == 75


def test_the_release_gets_a_few_contexts_at_a_time_however_long_the_window(release, clock, monkeypatch):
    found = get("humpback", weights=release, window=600)
    network, sizes = found._network, []
    score = network._entry

    def counting(waveform, **rest):
        sizes.append(waveform.size)
        return score(waveform=waveform, **rest)

    monkeypatch.setattr(network, "_entry", counting)
    run(found, clock)
    assert sum(sizes) == 156 * 39_124
    assert max(sizes) <= 20 * 39_124


def test_the_default_weights_come_through_kagglehub(release, clock, monkeypatch):
    monkeypatch.setattr("kagglehub.model_download", {models.HANDLE: str(release)}.get)
    pd.testing.assert_frame_equal(run("humpback", clock), run(get("humpback", weights=release), clock))


def test_without_weights_it_says_how_to_get_them(keras, tmp_path, monkeypatch):
    def offline(handle):
        raise ConnectionError

    monkeypatch.setattr("kagglehub.model_download", offline)
    for options in ({}, {"weights": tmp_path}, {"weights": tmp_path / "missing"}):
        with pytest.raises(OSError, match=r"kaggle\.com/models/google/humpback-whale.*calldensity train"):
            get("humpback", **options)
    monkeypatch.setitem(sys.modules, "kagglehub", None)
    with pytest.raises(ImportError, match=r"calldensity\[cnn\]"):
        get("humpback")


def test_another_or_a_broken_saved_model_is_refused(tf, release, clock, tmp_path):
    with pytest.raises(ValueError, match=r"another model.*24,000 Hz"):
        run(get("humpback", weights=save_release(tf, tmp_path / "other", rate=24_000)), clock)
    shutil.rmtree(shutil.copytree(release, tmp_path / "broken") / "variables")
    with pytest.raises(ValueError, match="is damaged"):
        run(get("humpback", weights=tmp_path / "broken"), clock)


def test_short_windows_and_narrow_audio_are_refused_with_a_remedy(release, tmp_path):
    with pytest.raises(ValueError, match=r"window=3\.84 with a shorter hop"):
        get("humpback", weights=release, window=1)
    soundfile.write(tmp_path / "low.wav", np.zeros(20_000), 2000)
    with pytest.raises(ValueError, match=r"band=\(0, 900\)"):
        run(get("humpback", weights=release), tmp_path)
    assert len(run(get("humpback", weights=release, band=(0, 900)), tmp_path)) == 1


def test_a_trained_model_scores_as_plain_keras_does_after_pcen_on_the_whole_segment(sea, model):
    path = next(sea.audio.iterdir())
    features = model.saved.front_end.features(soundfile.read(path, frames=750_000)[0])
    expected = expit(np.ravel(model.saved.model()(features[: 19 * 128].reshape(19, 128, -1, 2))))
    windows = run(get("humpback", weights=model.folder, window=3.84), path)
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(windows["score"][:19], expected, atol=1e-4)
    assert run(get("humpback", weights=model.folder), path)["score"][0] == pytest.approx(
        expected.mean(), abs=1e-4
    )


def test_keras_which_serves_a_gpu_gives_the_same_scores(sea, model, monkeypatch):
    found, path = get("humpback", weights=model.folder, window=3.84), next(sea.audio.iterdir())
    expected = run(found, path)["score"]
    monkeypatch.setattr(models, "has_gpu", lambda: True)
    monkeypatch.delattr(models.Saved, "compiled")
    del found._network
    np.testing.assert_allclose(run(found, path)["score"], expected, atol=1e-4)


def test_a_run_does_not_resume_with_other_weights(release, model, clock, tmp_path):
    detect(get("humpback", weights=release, species="Mn"), clock, tmp_path)
    with pytest.raises(ValueError, match="weights"):
        detect(get("humpback", weights=model.folder), clock, tmp_path)


def test_dask_workers_give_the_same_scores(sea, model, tmp_path):
    distributed = pytest.importorskip("distributed")
    for copy in range(10):
        shutil.copytree(sea.audio, tmp_path / "audio" / str(copy))
    found = get("humpback", weights=model.folder)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
    ):
        shared = run(found, tmp_path / "audio", scheduler=cluster.scheduler_address)
    np.testing.assert_allclose(shared["score"], np.tile(run(found, sea.audio)["score"], 10), atol=1e-6)
