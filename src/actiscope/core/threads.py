"""This module provides actiscope's background threads, and counts their CPU time.

A `Worker` is a viewer's thread, and a `PeriodicTask` repeats work such as writing a recording. They
share the GIL with training, so their CPU time counts as a cost of watching.
"""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from time import thread_time
from typing import TypeVar

VIEWER, OUTPUT, ANALYSIS = "viewer", "output", "analysis"

# The CPU time of each kind of thread, for the whole process.
cpu_seconds = dict.fromkeys((VIEWER, OUTPUT, ANALYSIS), 0.0)


T = TypeVar("T")

_ATTEMPTS = 3  # failures in a row that end a PeriodicTask
_TIMEOUT = 30.0  # seconds; a file system that has hung must not hold up a cell or an exit for good


@contextlib.contextmanager
def counted_as(kind: str) -> Iterator[None]:
    """Add the CPU time that this thread spends in the block to `cpu_seconds[kind]`."""
    began = thread_time()
    try:
        yield
    finally:
        seconds = thread_time() - began
        cpu_seconds[kind] += seconds


class JobQueue:
    """Holds the jobs that wait for a `Worker`, and tells it when its data has changed.

    No method blocks or takes a lock that the worker could hold, so a hook may call them.
    """

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.has_changed = False
        self.is_polled = False  # the worker looks at `has_changed` by itself, and needs no waking

    def wake(self) -> None:
        # Any job that is waiting will be followed by a refresh.
        if self.jobs.empty():
            self.jobs.put(lambda: None)

    def changed(self) -> None:
        self.has_changed = True
        if not self.is_polled:
            self.wake()


class Worker:
    """A worker is a thread that runs posted jobs in order, and calls `refresh` after each batch.

    `refresh` returns the seconds until it should run again, or None to wait for a job. Posting
    never blocks and takes no lock that the worker could hold, so a hook may post.
    """

    def __init__(
        self,
        jobs: JobQueue,
        refresh: Callable[[], float | None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._refresh, self._failed = refresh, failed
        self._jobs, self.wake = jobs.jobs, jobs.wake
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="actiscope", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def post(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def run(self, job: Callable[[], object]) -> None:
        """Post `job`, or run it at once on the worker's own thread, before any refresh."""
        if threading.current_thread() is self._thread:
            self._attempt(job)
        else:
            self.post(job)

    def call(self, job: Callable[[], T]) -> T:
        """Run `job` on the worker's thread and wait for its result."""
        if threading.current_thread() is self._thread or not self._thread.is_alive():
            return job()
        future: Future[T] = Future()

        def answer() -> None:
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)

        self.post(answer)
        return future.result()

    def stop(self) -> None:
        self.post(self._stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        give_way_to_training()
        delay: float | None = None
        while not self._stopped:
            with counted_as(VIEWER):
                with contextlib.suppress(queue.Empty):
                    self._attempt(self._jobs.get(timeout=delay))
                    for _ in range(self._jobs.qsize()):
                        self._attempt(self._jobs.get())
                if not self._stopped:
                    delay = self._attempt(self._refresh)

    def _attempt(self, job: Callable[[], T]) -> T | None:
        try:
            return job()
        except Exception as error:
            self._failed(error)
            return None


def soonest(delays: Iterable[float | None]) -> float | None:
    """Return the shortest of some refresh delays, where None means never."""
    return min((delay for delay in delays if delay is not None), default=None)


def give_way_to_training() -> None:
    """On Linux, stop this thread, and any process it starts, from preempting training on waking."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class StopError(Exception):
    """Raised by a PeriodicTask's work when it cannot go on. The message is for the user."""


class PeriodicTask:
    """Calls `work` every `interval` seconds, on a thread of its own.

    A StopError ends the task, and is passed to `stopped`. Other errors do so only if they repeat or
    come in the last call, since the model may have been changing during the work.
    """

    def __init__(
        self, work: Callable[[], object], interval: float, stopped: Callable[[Exception], None]
    ) -> None:
        self._work, self._interval, self._stopped = work, interval, stopped
        self._asked: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._last: threading.Event | None = None
        self._thread = threading.Thread(target=self._run, name="actiscope output", daemon=True)
        self._is_over = False
        self._thread.start()

    def do_now(self) -> None:
        """Have the work done once more, and wait for it."""
        self._ask(threading.Event())

    def finish(self) -> bool:
        """Do the work one last time and stop. Return whether the thread has ended."""
        self._last = threading.Event()
        if self._ask(self._last):
            self._thread.join()
        return not self._thread.is_alive()

    def _ask(self, done: threading.Event) -> bool:
        self._asked.put(done)
        return self._is_over or done.wait(_TIMEOUT)

    def _run(self) -> None:
        give_way_to_training()
        failures = 0
        while not self._is_over:
            try:
                done = self._asked.get(timeout=self._interval)
            except queue.Empty:
                done = threading.Event()
            try:
                with counted_as(OUTPUT):
                    self._work()
                failures = 0
            except Exception as error:
                failures += 1
                if isinstance(error, StopError) or failures == _ATTEMPTS or done is self._last:
                    self._is_over = True
                    self._stopped(error)
            self._is_over |= done is self._last
            done.set()
        while not self._asked.empty():
            self._asked.get().set()
