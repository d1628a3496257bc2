"""Runs jobs side by side in processes that can be stopped.

They are loky's, which never import the caller's main module: notebooks and scripts without a
`__main__` guard work. Idle ones stay for a while, so that the next call need not wait for them.
"""

import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache
from itertools import takewhile
from math import inf
from multiprocessing import current_process
from threading import TIMEOUT_MAX, RLock, Thread
from time import monotonic, sleep
from typing import Any, NamedTuple

import loky
from tqdm.auto import tqdm

from certtrain.deadline import OutOfTime

_GRACE = 0.3  # seconds that a job may overrun before its process is killed
_IDLE = 120  # seconds after which a process leaves
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_resting: list[loky.ProcessPoolExecutor] = []
if hasattr(os, "register_at_fork"):  # a forked child cannot reach its parent's workers
    os.register_at_fork(after_in_child=_resting.clear)


class Task(NamedTuple):
    key: int
    run: Callable[[], Any]
    seconds: float = inf


class Done(NamedTuple):
    key: int
    result: Any  # or the exception that ended the task; OutOfTime if it had to be killed
    seconds: float


def cores() -> int:
    """0 in a daemon, such as a worker of `multiprocessing.Pool`, which may start no process."""
    return 0 if current_process().daemon else int(loky.cpu_count())


def run_here(task: Task) -> Done:
    began = monotonic()
    try:
        result = task.run()
    except Exception as error:
        result = error
    return Done(task.key, result, monotonic() - began)


@cache
def _wake(parent: int) -> None:
    """Unpickling this function is what imports the package."""
    tqdm.set_lock(RLock())  # its own is a semaphore, which a killed process would leak
    Thread(target=_die_with, args=[parent], daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        sleep(_GRACE)
    os._exit(1)


def _new_process() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        1,
        timeout=_IDLE,
        env=dict.fromkeys(_THREAD_SETTINGS, "1"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is the caller's to handle
    )


class _Slot:
    """One process. It wakes first, so that its start is not charged to a task."""

    def __init__(self) -> None:
        self.task: Task | None = None
        self.began, self.is_new = monotonic(), not _resting
        self.process = _resting.pop() if _resting else _new_process()
        self.future = self._submitted(_wake, os.getpid())

    def _submitted(self, *call: Any) -> Future[Any]:
        try:
            return self.process.submit(*call)
        except loky.BrokenProcessPool as error:  # it died while it was idle
            (failed := Future[Any]()).set_exception(error)
            return failed

    @property
    def end(self) -> float:
        return inf if self.task is None else self.began + self.task.seconds + _GRACE

    def start(self, task: Task) -> None:
        self.task, self.began = task, monotonic()
        self.future = self._submitted(run_here, task)

    def outcome(self) -> tuple[Done | None, bool]:
        """Of its task, if it had one; and whether the process can take another."""
        failure = self.future.exception() if self.future.done() else OutOfTime()
        if self.task is None:
            if failure and self.is_new:
                raise RuntimeError("A worker process could not start; set workers=0.") from failure
            return None, not failure
        if failure:
            return Done(self.task.key, failure, monotonic() - self.began), False
        return self.future.result(), True

    def release(self, is_usable: bool) -> None:
        if is_usable:
            _resting.append(self.process)
        else:
            self.process.shutdown(wait=False, kill_workers=True)


def run_tasks(
    tasks: Iterable[Task], processes: int, until: float = inf
) -> Generator[Done, None, None]:
    """In the order of finishing; with no processes, in this one. None starts after `until`."""
    if processes:
        yield from _run_apart(deque(tasks), processes, until)
    else:
        yield from map(run_here, takewhile(lambda _: monotonic() < until, tasks))


def _run_apart(waiting: deque[Task], processes: int, until: float) -> Iterator[Done]:
    """A task that crashes its process takes no other with it."""
    slots: list[_Slot] = []
    try:
        while waiting or any(slot.task for slot in slots):
            while len(slots) < processes and sum(not slot.task for slot in slots) < len(waiting):
                slots.append(_Slot())
            pause = min(TIMEOUT_MAX, min(slot.end for slot in slots) - monotonic())
            wait([slot.future for slot in slots], max(0, pause), FIRST_COMPLETED)
            if monotonic() > until:
                waiting.clear()
            for slot in [slot for slot in slots if slot.future.done() or monotonic() > slot.end]:
                done, is_usable = slot.outcome()
                if is_usable and waiting:
                    slot.start(waiting.popleft())
                else:
                    slots.remove(slot)
                    slot.release(is_usable)
                if done:
                    yield done
    finally:
        for slot in slots:
            slot.release(is_usable=slot.task is None)
