"""Long jobs: their progress, and where they are done, from a few threads to a Dask cluster."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import islice
from typing import Any, Never, TypeAlias, TypeVar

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
    tasks = iter(tasks)
    if cluster is None and workers is None:
        workers, began = 1, time.perf_counter()
        for done, (function, items) in enumerate(tasks, 1):
            yield from ((item, function(item)) for item in items)
            spent = time.perf_counter() - began
            left = spent / done * (count - done)
            if spent >= WORTH_A_POOL_S / 4 and left > WORTH_A_POOL_S:
                workers = min((most_workers and most_workers(left)) or _cores(), _cores(), count - done)
                break
    if cluster is None and workers == 1:
        yield from ((item, function(item)) for function, items in tasks for item in items)
        return
    with closing(_Cores(min(workers or 1, count)) if cluster is None else _Cluster(cluster)) as pool:
        try:
            yield from _in_order(pool, _sent(pool, tasks), owner)
        except CancelledError:
            raise ConnectionError(f"Lost the scheduler at {cluster}. Run this again to go on.") from None


def _cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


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


class _Cores:
    lost: type[Exception] = BrokenExecutor

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._start()

    def _start(self) -> None:
        self.executor = local_processes(self.workers)

    def size(self) -> int:
        return self.workers

    def send(self, pickled: bytes) -> Any:
        return pickled

    def submit(self, function: Any, items: Sequence[Any]) -> "Future[list[Any]]":
        future: Future[list[Any]] = Future()
        try:
            future = self.executor.submit(call_kept, function, items)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def recover(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)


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

    def size(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def send(self, pickled: bytes) -> Any:
        """The scheduler keeps what is small, so that it outlives any worker."""
        if len(pickled) > MOST_BYTES_IN_A_GRAPH:
            return self.client.scatter(pickled, hash=False, broadcast=True)
        return self.client.submit(bytes, pickled, pure=False)

    def submit(self, function: Any, items: Sequence[Any]) -> "Future[list[Any]]":
        future: Future[list[Any]] = self.executor.submit(call_kept, function, items)
        return future

    def recover(self) -> None:
        """The scheduler replaces its own workers."""

    def close(self) -> None:
        self.executor.shutdown(wait=False)
        if self.ours:
            self.client.close()


_Pool: TypeAlias = _Cores | _Cluster
_Pending: TypeAlias = "deque[tuple[Any, Sequence[Any], Future[list[Any]]]]"


def _sent(pool: _Pool, tasks: Iterator[Task[Any, Any]]) -> Iterator[tuple[Any, Sequence[Any]]]:
    """A function is pickled and sent once for all the tasks in a row that have it."""
    import cloudpickle

    last = sent = None
    for function, items in tasks:
        if function is not last:
            last, sent = function, pool.send(cloudpickle.dumps(function))
        yield sent, items


def _in_order(
    pool: _Pool, tasks: Iterator[tuple[Any, Sequence[Any]]], owner: Callable[[Any], Hashable]
) -> Iterator[tuple[Any, Any]]:
    pending: _Pending = deque()
    while True:
        room = max(0, TASKS_A_WORKER * pool.size() - len(pending))
        pending += [(*task, pool.submit(*task)) for task in islice(tasks, room)]
        if not pending:
            return
        if isinstance(pending[0][2].exception(), pool.lost):
            yield from _salvage(pool, pending, owner)
            pending.clear()
        else:
            _, items, future = pending.popleft()
            yield from zip(items, future.result(), strict=True)


def _salvage(pool: _Pool, pending: _Pending, owner: Callable[[Any], Hashable]) -> Iterator[tuple[Any, Any]]:
    """Redo the lost items one at a time, so that one that crashes its worker takes no other with it."""
    wait([future for *_, future in pending])
    pool.recover()
    crashed: set[Hashable] = set()
    for function, items, future in pending:
        if not isinstance(future.exception(), pool.lost):
            yield from zip(items, future.result(), strict=True)
            continue
        for item in items:
            result = None if owner(item) in crashed else _alone(pool, function, item)
            crashed = crashed | {owner(item)} if result is None else set()
            if len(crashed) == MOST_CRASHES_IN_A_ROW:
                raise ChildProcessError("Workers die on every task. Try fewer, in case memory is short.")
            yield item, result


def _alone(pool: _Pool, function: Any, item: Any) -> Any:
    for _ in range(ATTEMPTS_ALONE):
        try:
            return pool.submit(function, [item]).result()[0]
        except pool.lost:
            pool.recover()
    return None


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
