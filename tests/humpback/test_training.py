import hashlib
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner

import calldensity as cd
from calldensity.annotations import overlaps
from calldensity.cli.main import main
from calldensity.detectors import FrontEnd, get, run
from calldensity.detectors.humpback import training


def test_the_model_finds_calls_in_a_deployment_that_it_never_heard(sea, model):
    scores = run(get("humpback", weights=model.folder, window=3.84), sea.audio).query("file >= 'wake'")
    [auc] = cd.evaluate(scores.assign(label=overlaps(scores, sea.calls))).tidy()["roc_auc"]
    assert auc > 0.9
    assert model.tidy()["roc_auc"].iloc[-1] > 0.95
    assert model.deployments().query("use == 'held out'")["deployment"].tolist() == ["wake"]
    assert set(scores["species"]) == {"Mn"}
    assert "ROC-AUC" in repr(model)


def test_a_killed_training_ends_with_the_same_weights(sea, keras, tmp_path, monkeypatch):
    whole = sea.train(tmp_path / "whole", sea.calls[::-1], epochs=2, noise=1e-3)
    step, taken = training._step, []

    def dying(model, *arguments):
        taken.append(int(model.optimizer.iterations))
        if len(taken) == 20:
            raise KeyboardInterrupt
        return step(model, *arguments)

    monkeypatch.setattr(training, "_step", dying)
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        sea.train(tmp_path / "killed", epochs=2, noise=1e-3)
    with pytest.raises(ValueError, match="has not finished"):
        get("humpback", weights=tmp_path / "killed")
    with pytest.raises(ValueError, match="differs in its labels"):
        sea.train(tmp_path / "killed", sea.calls[1:], epochs=2, noise=1e-3)
    resumed = sea.train(tmp_path / "killed", epochs=2, noise=1e-3, rng=None)
    assert taken[19:21] == [19, 19]
    assert resumed.saved.digest == whole.saved.digest
    pd.testing.assert_frame_equal(resumed.tidy(), whole.tidy())


def test_nothing_is_overwritten(sea, model, tmp_path):
    with pytest.raises(ValueError, match="differs in its epochs"):
        sea.train(model.folder, learning_rate=0.01, validation="wake")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OSError, match="holds other files"):
        sea.train(tmp_path)


def test_fine_tuning_starts_from_the_saved_model(sea, model, tmp_path):
    tuned = sea.train(tmp_path / "tuned", start_from=model.folder, front_end=None, epochs=np.int64(1))
    assert tuned.saved.digest != model.saved.digest
    assert tuned.tidy()["loss"][0] < model.tidy()["loss"][0] / 2
    assert tuned.saved.training["recipe"]["validation"] == ["wake"]
    with pytest.raises(ValueError, match="was trained on 'kona'"):
        sea.train(tmp_path / "leak", start_from=model.folder, validation="kona")
    renamed = sea.calls.assign(deployment=sea.calls["file"].str[:4] + " reef")
    with pytest.raises(ValueError, match="was trained on 'kona reef'"):
        sea.train(tmp_path / "leak", start_from=model.folder, deployments=renamed, validation="kona reef")
    with pytest.raises(ValueError, match="keeps the starting model's"):
        sea.train(tmp_path / "other", start_from=model.folder, front_end=FrontEnd("log"))


def test_calls_alone_cannot_train(sea, tmp_path):
    with pytest.raises(ValueError, match=r"no windows without a call.*audited=True"):
        sea.train(tmp_path / "model", audited=False)
    assert not (tmp_path / "model").exists()


def test_audio_with_several_channels_needs_one_named(sea, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((200_000, 2)), 10_000)
    with pytest.raises(ValueError, match="several channels"):
        sea.train(tmp_path / "model", sea.calls[:1].assign(file="a", start=1, end=2), audio=tmp_path)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_loading_runs_no_code_and_never_leaves_a_weight_untrained(sea, model, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "model")
    manifest, arrays = json.loads((folder / "model.json").read_text()), dict(np.load(folder / "weights.npz"))

    def replace(arrays, others=None):
        np.savez(buffer := io.BytesIO(), **arrays)
        with zipfile.ZipFile(buffer, "a") as archive:
            for name, content in (others or {}).items():
                archive.writestr(name, content)
        (folder / "weights.npz").write_bytes(buffer.getvalue())
        with pytest.raises(ValueError, match="damaged or replaced"):
            get("humpback", weights=folder)
        digest = hashlib.sha256(buffer.getvalue()).hexdigest()
        (folder / "model.json").write_text(json.dumps(manifest | {"sha256": digest}))
        return get("humpback", weights=folder)

    with pytest.raises(ValueError, match="plain arrays"):
        run(replace(arrays | {"stem.kernel": np.array([Touch(tmp_path / "ran")])}), sea.audio)
    assert not (tmp_path / "ran").exists()
    # As 0.1.0 saved it under NumPy 2.1, whose savez took that option for an array.
    with io.BytesIO() as flag:
        np.save(flag, False)
        assert len(run(replace(arrays, {"allow_pickle.npy": flag.getvalue()}), sea.audio))
    del arrays["logit.kernel"]
    with pytest.raises(ValueError, match="do not fit"):
        run(replace(arrays), sea.audio)


def test_a_model_in_format_1_still_gives_its_scores(keras):
    time = np.arange(80_000) / 10_000
    samples = 0.003 * np.sin(2 * np.pi * 400 * time**1.2) * (time > 5) + 0.001 * np.sin(1e4 * time**2)
    found = get("humpback", weights=Path(__file__).parent / "stored", window=3.84)
    scores = found.score(samples.astype(np.float32), np.array([[0, 39_124], [38_400, 77_524]]))
    np.testing.assert_allclose(scores, [0.99249, 0.97570], atol=1e-4)


def test_the_shell_trains_a_model_that_carries_its_front_end(sea, keras, tmp_path, monkeypatch):
    sea.calls.rename(columns={"species": "who"}).to_csv(
        tmp_path / "calls.csv", sep=";", decimal=",", index=False
    )
    monkeypatch.chdir(tmp_path)
    commands = [
        f"train calls.csv --audio {sea.audio} --audited --out model --epochs 1 --seed 1 "
        "--column species=who --network-width 2 --compression root "
        "--stride 0.05 --band 50 2000 --no-validation",
        f"detect {sea.audio} --detector humpback --weights model --window 6.4 --out scores",
    ]
    results = [CliRunner().invoke(main, command.split(), catch_exceptions=False) for command in commands]
    assert [result.exit_code for result in results] == [0, 0]
    assert "Nothing was measured" in results[0].output
    assert results[0].output.count("Next: calldensity detect") == 1
    assert get("humpback", weights=tmp_path / "model").front_end == FrontEnd("root", 0.05, (50, 2000))
    scores = cd.read_scores(tmp_path / "scores")
    assert (scores.window, scores.hop) == (6.4524, 6.4)


def test_the_full_network_takes_a_step_and_scores_a_real_recording(keras, real_data, tmp_path):
    song = real_data / "humpback/Cross_02_060203_071428.d20_7.wav"
    samples, rate = soundfile.read(song)
    soundfile.write(tmp_path / "song.wav", samples[:40_000], rate)
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, samples.std(), 40_000), rate)
    labels = pd.DataFrame({"file": ["song", "noise"], "start": 0, "end": 4, "species": ["Mn", "no"]})
    trained = cd.detectors.train(
        labels, tmp_path / "model", audio=tmp_path, negatives="no", network="paper", epochs=1, rng=0
    )
    scores = run(get("humpback", weights=trained.folder, window=3.84), song)
    features = FrontEnd().features(samples)[: 19 * 128].reshape(19, 128, 96, 2)
    logits = np.ravel(trained.saved.model()(features[:2])).astype(float)
    assert len(scores) == 19
    np.testing.assert_allclose(np.log(scores["score"][:2]), -np.logaddexp(0, -logits), rtol=1e-4, atol=1e-4)
