"""An executor of `concurrent.futures` that runs Python functions as tasks."""

from __future__ import annotations

import atexit
import concurrent.futures
import itertools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from types import TracebackType
from typing import Any, TypeVar

from . import _calls
from ._batch import Batch, Task, complete
from ._calls import Outcome
from ._cluster import Cluster
from ._errors import InvalidArgument, WaitTimeout
from ._job import Job
from ._options import FilePath, JobOptions, TaskOptions, check_keywords
from ._typing import ParamSpec, Unpack

P = ParamSpec("P")
T = TypeVar("T")

# Calls of `submit` share a job if each follows the one before within this time, up to these limits.
_GATHERING_SECONDS = 0.02
_LONGEST_GATHERING_SECONDS = 1.0
_MOST_GATHERED_BYTES = 8 << 20
_MAX_TASKS = 1_000_000


class Executor(concurrent.futures.Executor):
    """Runs functions on a cluster, each call in a task. The keywords are those of `Cluster.run` that suit that.

    The nodes need this program's version of Python, and the installed packages that the functions use.
    `python` is its path there. By default that is this program's interpreter, else python3.X, else python3.

    A future can be cancelled until it is done, and that kills its task.
    """

    def __init__(
        self,
        cluster: Cluster | None = None,
        *,
        python: FilePath | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        check_keywords(options, TaskOptions.__annotations__, "Executor")
        self._cluster = Cluster() if cluster is None else cluster
        self._python = None if python is None else os.fspath(python)
        # Every job reads the options again, which a generator would not survive.
        self._options: Any = {
            key: list(it) if isinstance(it, Iterator) else it for key, it in options.items()
        }
        self._is_shut_down = False
        self._forget_jobs()
        _executors.add(self)

    def _forget_jobs(self) -> None:
        self.jobs: list[Job] = []
        """The jobs that have been submitted so far. They have the tasks' logs, and any files that those left."""
        self._lock = threading.Lock()
        # Each job has a thread.
        self._threads: dict[threading.Thread, list[Future[Any]]] = {}
        self._gathering: _Gathering | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Runs one call in a task. Calls that are submitted in quick succession share a job."""
        task = Task(_calls.pickled(fn), _calls.pickled([(args, kwargs)]), Future(), is_chunk=False)
        with self._lock:
            self._check_is_open()
            if self._gathering is None or not self._gathering.add(task):
                gathering = _Gathering(task)
                self._start_thread(gathering.futures, lambda: self._run_gathered(gathering, _name_of(fn)))
                self._gathering = gathering
        return task.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submits one job, with a task for each `chunksize` items, and yields the values in the items' order.

        The job is killed if an exception is raised, `timeout` seconds pass, or the iterator is closed.
        """
        if chunksize < 1:
            raise InvalidArgument("chunksize must be at least 1")
        if buffersize is not None:
            raise InvalidArgument("a map is one job, so it takes no buffersize; see max_parallel")
        self._check_is_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        function = _calls.pickled(fn)
        calls: Iterator[tuple[object, object]] = ((items, {}) for items in zip(*iterables))
        tasks: list[Task] = []
        while chunk := list(itertools.islice(calls, chunksize)):
            if len(tasks) == _MAX_TASKS:
                raise InvalidArgument(f"a job has at most {_MAX_TASKS:,} tasks; raise chunksize")
            tasks.append(Task(function, _calls.pickled(chunk), Future(), is_chunk=True))
        if not tasks:
            return iter(())

        batch = self._submit(tasks, _name_of(fn))
        futures = [task.future for task in tasks]
        try:
            with self._lock:
                self._check_is_open()
                self._start_thread(futures, batch.follow)
        except BaseException:
            batch.job.kill("Its executor was shut down or interrupted.")
            raise
        return _values(
            deque(futures), deadline, f"{batch.job.id} took more than {timeout} s, and is being killed"
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels all that are not done, and so does Ctrl-C during the wait."""
        with self._lock:
            self._is_shut_down = True
            threads = dict(self._threads)
        if cancel_futures:
            for future in itertools.chain.from_iterable(threads.values()):
                future.cancel()
        try:
            while wait and any(it in self._threads for it in threads if it is not threading.current_thread()):
                # Before Python 3.13, a `join` that Ctrl-C interrupts makes the thread look ended.
                time.sleep(_GATHERING_SECONDS)
        except KeyboardInterrupt:
            if not cancel_futures:
                self.shutdown(cancel_futures=True)
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Waits for the calls, or cancels them if an exception such as Ctrl-C ends the block."""
        self.shutdown(cancel_futures=error is not None)

    def _check_is_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _submit(self, tasks: list[Task], name: str) -> Batch:
        options: JobOptions = self._options.copy()
        options["name"] = options.get("name") or name
        batch = Batch(self._cluster, self._python, options, tasks)
        self.jobs.append(batch.job)
        return batch

    def _start_thread(self, futures: list[Future[Any]], work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                with self._lock:
                    del self._threads[thread]

        thread = threading.Thread(target=run, name="heddle-executor", daemon=True)
        thread.start()
        self._threads[thread] = futures

    def _run_gathered(self, gathering: _Gathering, name: str) -> None:
        while True:
            time.sleep(_GATHERING_SECONDS)
            with self._lock:
                if tasks := gathering.close_if_due():
                    break
        try:
            batch = self._submit(tasks, name)
        except BaseException as error:
            for task in tasks:
                complete(task.future, Outcome([], error))
            return
        del tasks
        batch.follow()


class _Gathering:
    """The calls of `submit` that will be one job. The executor's lock guards it."""

    def __init__(self, first: Task) -> None:
        self._tasks = [first]
        self._bytes = len(first.function.data) + len(first.calls.data)
        self._began = self._last_added = time.monotonic()
        self.futures = [first.future]

    def add(self, task: Task) -> bool:
        """Returns False if the task has to go into another job."""
        if not self._tasks:
            return False
        is_same_function = task.function.data == self._tasks[-1].function.data
        size = self._bytes + len(task.calls.data) + (0 if is_same_function else len(task.function.data))
        if size > _MOST_GATHERED_BYTES:
            return False
        self._tasks.append(task)
        self.futures.append(task.future)
        self._bytes, self._last_added = size, time.monotonic()
        return True

    def close_if_due(self) -> list[Task]:
        now = time.monotonic()
        if now - self._last_added < _GATHERING_SECONDS and now - self._began < _LONGEST_GATHERING_SECONDS:
            return []
        tasks, self._tasks = self._tasks, []
        return tasks


def _values(futures: deque[Future[Outcome]], deadline: float | None, on_timeout: str) -> Iterator[Any]:
    try:
        while futures:
            try:
                outcome = futures[0].result(None if deadline is None else max(0, deadline - time.monotonic()))
            except concurrent.futures.TimeoutError:
                raise WaitTimeout(on_timeout) from None
            futures.popleft()
            yield from outcome.values
            if outcome.error is not None:
                raise outcome.error
    finally:
        for future in futures:
            future.cancel()


def _name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


@atexit.register
def _shut_down_all() -> None:
    """Waits for the calls, as the standard executors do, unless an exception has ended the program."""
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for executor in list(_executors):
        executor.shutdown(cancel_futures=has_crashed)


def _leave_jobs_to_parent() -> None:
    for executor in _executors:
        executor._forget_jobs()


os.register_at_fork(after_in_child=_leave_jobs_to_parent)
