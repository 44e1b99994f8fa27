"""Trials in batches, run here, on the local cores or on a Dask cluster."""

import hashlib
import pickle
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from calldensity.simulations.outcomes import as_table
from calldensity.simulations.settings import Settings
from calldensity.simulations.shortcut import PaperTrials, has_shortcut
from calldensity.simulations.trial import PublicTrials
from calldensity.simulations.world import World

if TYPE_CHECKING:
    from distributed import Client

_PUBLIC_BATCH, _SHORTCUT_BATCH = 5, 250
# Starting workers takes about this long, so a smaller job is quicker without them.
_WORTH_A_POOL_S = 6.0
_thread_pools = lru_cache(ThreadpoolController)


@dataclass(frozen=True)
class Batch:
    world: int
    settings: Settings
    trials: range
    seed: int
    shortcut: bool


def batches(world: int, settings: Settings, trials: int, seed: int, shortcut: bool) -> list[Batch]:
    shortcut = shortcut and has_shortcut(settings)
    size = _SHORTCUT_BATCH if shortcut else _PUBLIC_BATCH
    return [
        Batch(world, settings, range(trials)[at : at + size], seed, shortcut) for at in range(0, trials, size)
    ]


class Runner:
    """Runs a world's batches, and sets up once for those that share settings."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._name = int.from_bytes(hashlib.blake2b(world.name.encode(), digest_size=8).digest())
        self._trials = lru_cache(2)(self._set_up)

    def _set_up(self, settings: Settings, shortcut: bool) -> PaperTrials | PublicTrials:
        if shortcut and (paper := PaperTrials(self.world, settings)).valid:
            return paper
        return PublicTrials(self.world, settings)

    def run(self, batch: Batch) -> pd.DataFrame:
        """A trial's seed is made of the run's, the world's name and its number, so no split can change it."""
        trials = self._trials(batch.settings, batch.shortcut)
        rngs = [np.random.default_rng([batch.seed, self._name, number]) for number in batch.trials]
        # Threads would add up a matrix product in another order.
        with _thread_pools().limit(limits=1):
            return as_table(list(trials.run(batch.trials, rngs)))


@lru_cache(2)
def _unpickled(world: bytes) -> Runner:
    return Runner(pickle.loads(world))


def _run_pickled(world: bytes, batch: Batch) -> pd.DataFrame:
    return _unpickled(world).run(batch)


def execute(
    worlds: Sequence[World], work: list[Batch], workers: int | None, client: "Client | None"
) -> Iterator[tuple[Batch, pd.DataFrame]]:
    """Each batch with its trials, in any order."""
    if client is not None:
        yield from _on_cluster(worlds, work, client)
        return
    from loky import cpu_count

    cores, began = workers or cpu_count(), time.perf_counter()
    runner = lru_cache(1)(lambda world: Runner(worlds[world]))
    for done, batch in enumerate(work):
        spent, left = time.perf_counter() - began, len(work) - done
        if min(cores, left) > 1 and (workers or (spent > 1 and spent / done * left > _WORTH_A_POOL_S)):
            yield from _on_cores(worlds, work[done:], min(cores, left))
            return
        yield batch, runner(batch.world).run(batch)


def _on_cores(worlds: Sequence[World], work: list[Batch], cores: int) -> Iterator[tuple[Batch, pd.DataFrame]]:
    from loky import ProcessPoolExecutor

    pickled = {world: pickle.dumps(worlds[world]) for world in {batch.world for batch in work}}
    pool = ProcessPoolExecutor(cores)
    try:
        futures = {pool.submit(_run_pickled, pickled[batch.world], batch): batch for batch in work}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _on_cluster(
    worlds: Sequence[World], work: list[Batch], client: Any
) -> Iterator[tuple[Batch, pd.DataFrame]]:
    import distributed

    sent = client.scatter([pickle.dumps(world) for world in worlds], hash=False)
    futures = {client.submit(_run_pickled, sent[batch.world], batch, pure=False): batch for batch in work}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            yield futures[future], future.result()
    finally:
        client.cancel(list(futures))
