"""Long jobs: their progress, and where they are done, from a few threads to a Dask cluster."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, Never, TypeAlias, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

Item = TypeVar("Item")
Made = TypeVar("Made")
# A function and the items to call it on. A worker keeps the function, with all that it has loaded, for as
# long as the tasks that follow bring the same one.
Task: TypeAlias = tuple[Callable[[Item], Made], Sequence[Item]]

THREADS = min(os.cpu_count() or 1, 8)
TASKS_A_WORKER = 4
# Starting workers takes a few seconds, so a smaller job is quicker without them.
WORTH_A_POOL_S = 4.0
ATTEMPTS_ALONE = 2
MOST_CRASHES_IN_A_ROW = 5
MOST_BYTES_IN_A_GRAPH = 5_000_000
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ),
    "1",
)

_held = threading.local()


@contextmanager
def repeatable() -> Generator[None]:
    """Matrix products on one thread: more would round them otherwise, and that changes a seed's draws."""
    with threadpool_limits(1):
        yield


def in_lots(items: Iterable[Item], size: Callable[[Item], int], least: int) -> Iterator[list[Item]]:
    """Items gathered until their sizes add up to `least`."""
    lot, total = [], 0
    for item in items:
        lot.append(item)
        if (total := total + size(item)) >= least:
            yield lot
            lot, total = [], 0
    if lot:
        yield lot


def side_by_side(work: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """`map` on a few threads, never more than those few items ahead of the caller."""
    if isinstance(items, Sequence) and len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[Made]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_ahead(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Each item is fetched on another thread while the caller works on the one before."""
    with closing(items), ThreadPoolExecutor(1) as fetcher:
        coming = fetcher.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = fetcher.submit(next, items, None)
            yield item


def spread(
    tasks: Iterable[Task[Item, Made]],
    count: int,
    *,
    workers: int | None = None,
    cluster: Any = None,
    most_workers: Callable[[float], int | None] | None = None,
    owner: Callable[[Item], Hashable] = id,
) -> Generator[tuple[Item, Made | None]]:
    """Do `count` tasks, and yield each item with its result, in order.

    Parameters
    ----------
    workers
        The local processes. By default the work starts here, and moves to all cores once it proves long.
    cluster
        A Dask client, or the address of a scheduler.
    most_workers
        Limits that default, given the seconds that the rest would take here.
    owner
        An item that kills every worker has the result None, as have the next ones with the same owner.
    """
    import loky

    tasks = iter(tasks)
    if cluster is None and workers is None:
        workers, began = 1, time.perf_counter()
        for done, (function, items) in enumerate(tasks, 1):
            yield from ((item, function(item)) for item in items)
            spent = time.perf_counter() - began
            left = spent / done * (count - done)
            if spent >= WORTH_A_POOL_S / 4 and left > WORTH_A_POOL_S:
                workers = min((most_workers and most_workers(left)) or count, loky.cpu_count(), count - done)
                break
    if cluster is None and workers == 1:
        yield from ((item, function(item)) for function, items in tasks for item in items)
        return
    with closing(_Cores(min(workers or 1, count)) if cluster is None else _Cluster(cluster)) as pool:
        try:
            yield from _in_order(pool, tasks, owner)
        except CancelledError:
            raise ConnectionError(f"Lost the scheduler at {cluster}. Run this again to go on.") from None


def call_kept(pickled: bytes, items: Sequence[Any]) -> list[Any]:
    """Each thread has its own copy of the function, since a model need not be thread-safe."""
    if getattr(_held, "pickled", None) != pickled:
        _held.function = pickle.loads(pickled)
        _held.pickled = pickled
    return [_held.function(item) for item in items]


def local_processes(workers: int) -> Any:
    """An executor. loky needs no ``if __name__ == "__main__"`` in the user's script, and never forks."""
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit if it is killed, rather than wait for work for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leave behind
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class _Cores:
    lost: type[Exception] = BrokenExecutor

    def __init__(self, workers: int) -> None:
        self.workers, self.executor = workers, local_processes(workers)

    def submit(self, pickled: bytes, items: Sequence[Any]) -> Any:
        try:
            return self.executor.submit(call_kept, pickled, items)
        except BrokenExecutor:  # one worker's death ends them all
            self.close()
            self.executor = local_processes(self.workers)
            return self.submit(pickled, items)

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)


class _Cluster:
    def __init__(self, cluster: Any) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError as error:
            raise ImportError('A scheduler needs Dask: pip install "calldensity[cluster]"') from error
        self.lost: type[Exception] = KilledWorker
        self.ours = isinstance(cluster, str)
        self.client: Any = Client(cluster, set_as_default=False) if self.ours else cluster  # type: ignore[no-untyped-call]
        self.executor = self.client.get_executor(pure=False)
        self._sent = lru_cache(1)(self._send)

    @property
    def workers(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def _send(self, pickled: bytes) -> Any:
        """The scheduler keeps what is small, so that it outlives any worker."""
        if len(pickled) > MOST_BYTES_IN_A_GRAPH:
            return self.client.scatter(pickled, hash=False, broadcast=True)
        return self.client.submit(bytes, pickled, pure=False)

    def submit(self, pickled: bytes, items: Sequence[Any]) -> Any:
        return self.executor.submit(call_kept, self._sent(pickled), items)

    def close(self) -> None:
        self.executor.shutdown(wait=False)
        if self.ours:
            self.client.close()


def _in_order(
    pool: _Cores | _Cluster, tasks: Iterator[Task[Any, Any]], owner: Callable[[Any], Hashable]
) -> Iterator[tuple[Any, Any]]:
    """Lost items are redone with nothing beside them, so that one that crashes its worker takes no other."""
    import cloudpickle

    pickled, pending, crashed = lru_cache(1)(cloudpickle.dumps), deque[Any](), set[Hashable]()
    while True:
        for function, items in islice(tasks, max(0, TASKS_A_WORKER * pool.workers - len(pending))):
            pending.append((pickled(function), items, pool.submit(pickled(function), items)))
        if not pending:
            return
        sent, items, future = pending.popleft()
        if not isinstance(future.exception(), pool.lost):
            crashed.clear()
            yield from zip(items, future.result(), strict=True)
            continue
        wait([other for *_, other in pending])
        for item in items:
            tries = (
                pool.submit(sent, [item]) for _ in range(0 if owner(item) in crashed else ATTEMPTS_ALONE)
            )
            result = next((t.result()[0] for t in tries if not isinstance(t.exception(), pool.lost)), None)
            crashed = crashed | {owner(item)} if result is None else set()
            if len(crashed) == MOST_CRASHES_IN_A_ROW:
                raise ChildProcessError("Workers die on every task. Try fewer, in case memory is short.")
            yield item, result


_PATIENCE = 10  # seconds


def progress_bar(job: str, steps: int) -> "tqdm[Never]":
    """A bar that appears only if the job takes a while, and goes when it is done."""
    return tqdm(
        desc=job,
        total=steps,
        delay=_PATIENCE,
        mininterval=2,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}",
    )
