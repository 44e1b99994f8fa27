"""Where the work is done: in this process, on the local cores, or on a Dask cluster."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import closing
from itertools import chain
from typing import Any, Protocol, TypeAlias

from calldensity.detectors.protocol import Detector
from calldensity.detectors.work import Piece, Result, score_pickled, score_piece

Task: TypeAlias = list[Piece]
Answers: TypeAlias = Generator[tuple[Piece, Result], None, None]

TASKS_A_WORKER = 4
# Starting workers takes about this long, so a smaller job is quicker without them.
WORTH_A_POOL_S = 2.0
ATTEMPTS_ALONE = 2
MOST_CRASHES_IN_A_ROW = 5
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


class _Pool(Protocol):
    lost: type[Exception]

    def size(self) -> int: ...
    def submit(self, pickled: bytes, task: Task) -> "Future[list[Result]]": ...
    def recover(self) -> None: ...
    def close(self) -> None: ...


class _Cores:
    """Local processes. loky needs no ``if __name__ == "__main__"`` in the user's script, and never forks."""

    lost: type[Exception] = BrokenExecutor

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._start()

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(
            self.workers, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
        )

    def size(self) -> int:
        return self.workers

    def submit(self, pickled: bytes, task: Task) -> "Future[list[Result]]":
        future: Future[list[Result]] = Future()
        try:
            future = self.executor.submit(score_pickled, pickled, task)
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
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError as error:
            raise ImportError("A scheduler needs Dask: pip install 'calldensity[cluster]'") from error
        self.lost: type[Exception] = KilledWorker
        self.client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]

    def size(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def submit(self, pickled: bytes, task: Task) -> "Future[list[Result]]":
        executor = self.client.get_executor(pure=False)
        future: Future[list[Result]] = executor.submit(score_pickled, pickled, task)
        return future

    def recover(self) -> None:
        """The scheduler replaces its own workers."""

    def close(self) -> None:
        self.client.close()


def execute(
    detector: Detector, tasks: Iterator[Task], *, share: float, workers: int | None, scheduler: str | None
) -> Answers:
    """Score every piece, and yield the results in order. ``share`` is one task's part of the whole job."""
    if scheduler is None and workers is None:
        began = time.perf_counter()
        first = [(piece, score_piece(detector, piece)) for piece in next(tasks, [])]
        left = (time.perf_counter() - began) * (1 / share - 1)
        yield from first
        wanted = getattr(detector, "workers_for", lambda seconds: None)(left)
        workers = 1 if left < WORTH_A_POOL_S else min(wanted or _cores(), _cores(), round(1 / share))
    if scheduler is None and workers == 1:
        yield from ((piece, score_piece(detector, piece)) for piece in chain.from_iterable(tasks))
        return

    import cloudpickle

    pickled = cloudpickle.dumps(detector)
    with closing(_Cluster(scheduler) if scheduler else _Cores(workers or 1)) as pool:
        try:
            yield from _in_order(pool, pickled, tasks)
        except CancelledError:
            raise ConnectionError(f"Lost the scheduler at {scheduler}. Run this again to go on.") from None


def _cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


def _in_order(pool: _Pool, pickled: bytes, tasks: Iterator[Task]) -> Answers:
    pending: deque[tuple[Task, Future[list[Result]]]] = deque()
    while True:
        room = TASKS_A_WORKER * pool.size() - len(pending)
        pending += [(task, pool.submit(pickled, task)) for _, task in zip(range(room), tasks, strict=False)]
        if not pending:
            return
        if isinstance(pending[0][1].exception(), pool.lost):
            yield from _salvage(pool, pickled, pending)
            pending.clear()
        else:
            task, future = pending.popleft()
            yield from zip(task, future.result(), strict=True)


def _salvage(pool: _Pool, pickled: bytes, pending: Iterable[tuple[Task, "Future[list[Result]]"]]) -> Answers:
    """Redo the lost pieces one at a time, so that a file that crashes its worker takes no other with it."""
    wait([future for _, future in pending])
    pool.recover()
    crashed: set[str] = set()
    for task, future in pending:
        if not isinstance(future.exception(), pool.lost):
            yield from zip(task, future.result(), strict=True)
            continue
        for piece in task:
            result = None if piece.file in crashed else _alone(pool, pickled, piece)
            crashed = crashed | {piece.file} if result is None else set()
            if len(crashed) == MOST_CRASHES_IN_A_ROW:
                raise ChildProcessError("Workers die on every recording. Try fewer, in case memory is short.")
            yield piece, result or f"Every worker that scored {piece.path} died."


def _alone(pool: _Pool, pickled: bytes, piece: Piece) -> Result | None:
    for _ in range(ATTEMPTS_ALONE):
        try:
            return pool.submit(pickled, [piece]).result()[0]
        except pool.lost:
            pool.recover()
    return None
