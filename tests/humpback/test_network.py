import importlib.util
import runpy
import sys

import numpy as np
import pytest

from calldensity.detectors import FrontEnd, Network
from calldensity.detectors.humpback.architecture import with_running_mean
from calldensity.detectors.humpback.compiled import Compiled
from calldensity.detectors.humpback.models import named_weights

TONE = 0.01 * np.sin(2 * np.pi * 500 * np.arange(2000) / 10_000)
NOISE = np.random.default_rng(0).normal(0, 0.003, 750_000).astype(np.float32)


@pytest.fixture(scope="module")
def layers(keras):
    from calldensity.detectors.humpback import layers

    return layers


def pcen(layers, energies, smoothing=0.04):
    layer = layers.Compress("pcen", 1, np.random.default_rng(0))
    layer.set_weights([np.log([value]) for value in (0.98, 2, 2)])
    return np.ravel(layer(with_running_mean(np.array(energies, np.float32)[:, None], smoothing)))


def test_the_mel_bank_matches_the_test_vectors():
    assert FrontEnd(mels=64).mel_bank.sum() == pytest.approx(501.4603, abs=1e-3)
    assert FrontEnd().mel_bank.sum() == pytest.approx(504.8665, abs=1e-3)
    first = FrontEnd().energies(TONE)[0]
    assert (first.argmax(), first.max()) == (24, pytest.approx(7.8476, abs=1e-4))
    assert FrontEnd().features(NOISE).shape == (2497, 96, 2)
    assert [FrontEnd(stride=stride).context for stride in (0.01, 0.03, 0.05)] == [13_724, 39_124, 64_524]


@pytest.mark.parametrize(("stride", "band"), [(0.03, (0, 5000)), (0.01, (100, 1000)), (0.05, (50, 2000))])
def test_energies_are_those_of_tensorflows_signal_module(tf, stride, band):
    front_end = FrontEnd(stride=stride, band=band)
    power = tf.abs(tf.signal.stft(NOISE[:200_000], 1024, front_end.hop)) ** 2
    expected = (power @ tf.signal.linear_to_mel_weight_matrix(96, 513, 10_000, *band)).numpy()
    np.testing.assert_allclose(front_end.energies(NOISE[:200_000]), expected, atol=1e-4 * expected.max())


def test_pcen_matches_the_test_vectors(layers):
    np.testing.assert_allclose(
        pcen(layers, [1, 1, 10, 1]), [0.317837, 0.317837, 1.651450, 0.243371], atol=1e-5
    )
    np.testing.assert_allclose(
        pcen(layers, [1, 1, 10, 1], 0.025), [0.317837, 0.317837, 1.778976, 0.266070], atol=1e-5
    )


def test_log_and_root_compression(layers):
    features, rng = with_running_mean(np.array([[0.0], [32.0]], np.float32)), np.random.default_rng(0)
    np.testing.assert_allclose(np.ravel(layers.Compress("log", 1, rng)(features)), [-30, np.log(32)], 1e-6)
    np.testing.assert_allclose(np.ravel(layers.Compress("root", 1, rng)(features)), [0, 2], 1e-6)


def test_pcen_starts_where_the_paper_says(layers):
    starts = layers.Compress("pcen", 20_000, np.random.default_rng(0)).get_weights()
    ends = np.exp([[start.mean(), start.mean() + start.std()] for start in starts])
    np.testing.assert_allclose(ends, [[0.9, 0.95], [2, 2.5], [2, 2.5]], rtol=0.01)


def test_gradients_reach_every_pcen_parameter_even_through_silence(layers, tf):
    model = layers.build_network(FrontEnd(), Network(4, (1, 1)), np.random.default_rng(0))
    features = np.stack([FrontEnd().features(samples) for samples in (NOISE[:39_124], np.zeros(39_124))])
    with tf.GradientTape() as tape:
        loss = model(features, training=True)[0, 0]
    gradients = np.array(tape.gradient(loss, model.get_layer("compress").weights))
    assert gradients.shape == (3, 96)
    assert np.isfinite(gradients).all()
    assert (gradients != 0).all()


def test_the_papers_network_is_resnet_50_with_a_stride_1_stem(layers):
    model = layers.build_network(FrontEnd("log"), Network(), np.random.default_rng(0))
    assert model.count_params() == 23_530_369
    assert model.get_layer("stem").output.shape == (None, 128, 96, 64)
    assert model.get_layer("logit").input.shape == (None, 2048)


@pytest.mark.parametrize(
    ("compression", "mels", "network"),
    [
        ("pcen", 96, Network(4, (2, 1, 3, 2))),
        ("log", 37, Network(32, (1, 2, 1))),
        ("root", 18, Network(64, (1,))),
    ],
)
def test_compiling_changes_no_output(layers, compression, mels, network):
    front_end, rng = FrontEnd(compression, mels=mels), np.random.default_rng(0)
    model = layers.build_network(front_end, network, rng)
    for weight in model.weights:
        if weight.name != "kernel":
            weight.assign(weight + rng.uniform(-0.3, 0.3, weight.shape))
    features = front_end.features(NOISE)[: 3 * 128].reshape(3, 128, mels, 2)
    expected = np.asarray(model(features))
    assert np.ptp(expected) > 1e-3
    weights = {name: np.asarray(value) for name, value in named_weights(model).items()}
    found = Compiled(weights, front_end, network)(features)
    np.testing.assert_allclose(found, expected[:, 0], rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FrontEnd("cube"), "compression"),
        (lambda: FrontEnd(stride=30), "seconds"),
        (lambda: FrontEnd(band=(0, 8000)), "within 0 to 5000"),
        (lambda: Network(10_000), "width"),
        (lambda: Network(8, ()), "blocks"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_missing_tensorflow_is_explained(monkeypatch):
    path = importlib.util.find_spec("calldensity.detectors.humpback.layers").origin
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(ImportError, match=r"calldensity\[cnn\].*Intel Macs"):
        runpy.run_path(path)
