import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner

from calldensity.cli.scores import detect
from calldensity.detectors import from_function, get, names, plugins, register

TEMPLATE = Path(__file__).parents[2] / "detectors" / "template"


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """An empty folder on the import path, and a registry that looks at it afresh."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(plugins, "_registered", {})
    return folder


def install_template(site_packages):
    wheels = site_packages.parent / "wheels"
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", wheels]
    subprocess.run(build, cwd=TEMPLATE, check=True, capture_output=True)
    with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
        wheel.extractall(site_packages)


def command(*arguments):
    return CliRunner().invoke(detect, list(map(str, arguments)))


def test_the_template_installs_and_runs_in_workers(site_packages, tmp_path, song):
    install_template(site_packages)
    soundfile.write(tmp_path / "a.wav", song([7], seconds=12), 10_000)
    result = command(tmp_path / "a.wav", "--detector", "tonality", "--out", tmp_path / "out", "--workers", 2)
    assert result.exit_code == 0, result.exception
    assert (pd.read_parquet(tmp_path / "out" / "scores")["score"] > 6).tolist() == [False, False, True, False]


def test_a_package_that_takes_a_name_in_use_is_an_error(site_packages):
    info = site_packages / "rival-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rival\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[calldensity.detectors]\ngpl = rival:make\n")
    with pytest.raises(ValueError, match="registered twice, by calldensity and rival"):
        get("gpl")
    assert get("energy").spec.name == "energy"


@pytest.mark.usefixtures("site_packages")
def test_registering_in_code():
    register("range", lambda window=2: from_function(np.ptp, rate=100, window=window))
    assert "range" in names()
    assert get("range", window=5).spec.window == 5
    for name in ("range", "gpl"):
        with pytest.raises(ValueError, match="already"):
            register(name, dict)
    register("table", lambda: {})
    with pytest.raises(ValueError, match="no detector"):
        get("table")
    with pytest.raises(ValueError, match=r"Choose from birdnet, energy, gpl, .*range"):
        get("gbl")


def test_the_command_passes_options_on_and_shows_progress(tmp_path, song):
    soundfile.write(tmp_path / "a.wav", song([7], seconds=10), 10_000)
    start = [tmp_path, "--detector", "gpl", "--out", tmp_path / "out", "--window", 5, "--band", 150, 900]
    result = command(*start, "--set", "preset=helble", "--set", "min-duration=0.5")
    assert "Scored 1 of 1 recordings" in result.stdout
    assert "100%" in result.stderr
    assert pd.read_parquet(tmp_path / "out" / "scores")["end"].tolist() == [5, 10]
    assert "gamma was 1.0, now 2.0" in str(command(*start).exception)
    assert "NAME=VALUE" in command(*start, "--set", "helble").stderr
    assert isinstance(command(*start, "--set", "min_duration=long").exception, ValueError)
