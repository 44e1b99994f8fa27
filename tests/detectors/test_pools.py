import os
import sys
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import soundfile

from calldensity import workers
from calldensity.detectors import Spec, detect, from_function, run

MEAN = from_function(np.mean, rate=100, window=75)


@pytest.fixture(autouse=True)
def _workers_cannot_import_this_module():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler, and two workers in processes of their own, on loopback only."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(params=["cores", "cluster"])
def where(request):
    return {"workers": 2} if request.param == "cores" else {"scheduler": request.getfixturevalue("cluster")}


@dataclass
class Crashing:
    """Ends its own process on the fourth recording: once if it has a marker to leave, else always."""

    marker: Path | None
    spec: Spec = MEAN.spec

    def score(self, samples, windows):
        if round(samples[0] * 2**15) == 3000 and not (self.marker and self.marker.exists()):
            if self.marker:
                self.marker.touch()
            os._exit(1)
        return MEAN.score(samples, windows)


def test_workers_give_the_same_scores_and_events_as_one_process(tmp_path, song, where):
    for number in range(3):
        samples = song([20, 24, 28, 100, 400], [20, 0, 10, 0, 5], seconds=500, seed=number)
        soundfile.write(tmp_path / f"{number}.wav", samples, 10_000)
    alone = detect("gpl", tmp_path, tmp_path / "alone", workers=1)
    shared = detect("gpl", tmp_path, tmp_path / "shared", **where)
    assert len(alone.events()) == 15
    pd.testing.assert_frame_equal(shared.scores(), alone.scores(), check_exact=True)
    pd.testing.assert_frame_equal(shared.events(), alone.events(), check_exact=True)


def test_the_loss_of_a_worker_loses_and_repeats_nothing(archive, tmp_path, where):
    audio = archive([900] * 20)
    frame = run(Crashing(tmp_path / "crashed"), audio, **where)
    assert (tmp_path / "crashed").exists()
    pd.testing.assert_frame_equal(frame, run(MEAN, audio))


def test_a_recording_that_always_kills_its_worker_is_left_out_alone(archive):
    frame = run(Crashing(None), archive([150] * 6), workers=2)
    assert list(frame.attrs["left_out"]) == ["03.wav"]
    assert len(frame) == 10


def test_workers_that_die_on_everything_stop_the_run(archive, monkeypatch):
    monkeypatch.setattr(workers, "MOST_CRASHES_IN_A_ROW", 2)
    monkeypatch.setattr(workers, "ATTEMPTS_ALONE", 1)
    with pytest.raises(ChildProcessError, match="every task"):
        run(from_function(lambda _: os._exit(1), rate=100, window=75), archive([75] * 6), workers=2)


def test_a_long_job_spreads_over_the_cores_by_default(archive, monkeypatch):
    audio, process = archive([900] * 8), from_function(lambda _: os.getpid(), rate=100, window=75)
    monkeypatch.setattr(workers, "WORTH_A_POOL_S", np.inf)
    assert set(run(process, audio)["score"]) == {os.getpid()}
    monkeypatch.setattr(workers, "WORTH_A_POOL_S", 0)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    assert os.getpid() not in set(run(process, audio)["score"][16:])


def test_audio_that_vanishes_stops_the_run_rather_than_shrink_the_effort(archive, tmp_path):
    audio = archive([75, 75])

    def unplug(samples):
        (audio / "01.wav").unlink()
        return 0

    with pytest.raises(FileNotFoundError):
        detect(from_function(unplug, rate=100, window=75), audio, tmp_path / "out", workers=1)


def test_without_dask_the_extra_is_named(archive, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"calldensity\[cluster\]"):
        run(MEAN, archive([75]), scheduler="never contacted")
