"""One job of an executor: submits its calls, follows its tasks, and completes their futures."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _calls, _native, _task
from ._calls import Outcome, Pickled
from ._cluster import Cluster
from ._errors import HeddleError, OutOfMemory, PythonMismatch, Refused, TaskFailed, Unavailable, WaitTimeout
from ._job import Job, Report
from ._options import JobOptions, many

_EXCEEDED_MEMORY = -104
_EXCEEDED_TIME_LIMIT = -1002
# How long a cancelled call may go unnoticed, and the least time between two fetches of results.
_ROUND_SECONDS = 0.1
_SECONDS_BETWEEN_QUESTIONS = 2.0

_log = logging.getLogger("heddle")


@dataclass(frozen=True)
class Task:
    """Calls of one function, which one container makes in turn."""

    function: Pickled
    calls: Pickled
    future: Future[Any]
    is_chunk: bool
    """The future gets an `Outcome`, and not the value of the only call."""


@dataclass(frozen=True)
class _End:
    """How one run of a task ended."""

    task: int
    node: str
    exit_code: int
    blameless: bool
    has_results: bool
    stderr: str


class Batch:
    def __init__(self, cluster: Cluster, python: str | None, options: JobOptions, tasks: list[Task]) -> None:
        """Submits the job."""
        self._options = options
        self._futures = {index: (task.future, task.is_chunk) for index, task in enumerate(tasks)}
        self._classes = {
            key: kind
            for task in tasks
            for part in (task.function, task.calls)
            for key, kind in part.classes.items()
        }
        self._failures: Counter[int] = Counter()
        self._last_ends: dict[int, _End] = {}
        # The tasks that will not run again, and whose futures are still to be completed.
        self._finished: set[int] = set()
        # The thread that cancels a future adds its task here, and the job's own thread moves it to `_unkilled`.
        self._cancelled: list[int] = []
        self._unkilled: list[int] = []
        for index, task in enumerate(tasks):
            task.future.add_done_callback(functools.partial(self._note_if_cancelled, index))

        # A TemporaryDirectory would also be removed at the exit of a forked child.
        folder = Path(tempfile.mkdtemp(prefix="heddle-"))
        try:
            files = _calls.write_files(folder, [(task.function, task.calls) for task in tasks])
            job_options: JobOptions = {**options, "tasks": len(tasks)}
            job_options["files"] = [*many(options.get("files") or []), *files]
            if output := many(options.get("output") or []):
                job_options["output"] = [*output, _task.OUTCOME_FILE]
            self.job: Job = cluster.run(_calls.command(python), **job_options)
        finally:
            shutil.rmtree(folder)
        self._client = cluster._connection.client

    def follow(self) -> None:
        """Returns once every future is done, and the job has ended."""
        try:
            self._follow()
        except BaseException as error:
            self._kill(f"Its executor failed: {error}")
            for index in list(self._futures):
                self._complete(index, Outcome([], error))

    def _follow(self) -> None:
        watch = _native.Watch(self._client, self.job.id)
        next_question = time.monotonic() + _SECONDS_BETWEEN_QUESTIONS
        while True:
            text, is_over = watch.take(_ROUND_SECONDS)
            for fields in json.loads(text):
                self._note(_End(**fields))
            if is_over:
                self._complete_all(self.job.wait())
                return
            self._forget_cancelled()
            if not self._futures and self._unkilled:
                self._kill("Its calls were cancelled.")
                return
            # Whatever an outage interrupts is tried again in the next round.
            with contextlib.suppress(Unavailable, WaitTimeout):
                self._collect(self._finished, None)
                self._kill_cancelled_tasks()
                if not self._last_ends and time.monotonic() >= next_question:
                    next_question = time.monotonic() + _SECONDS_BETWEEN_QUESTIONS
                    self._check_can_run()

    def _note(self, end: _End) -> None:
        self._last_ends[end.task] = end
        self._failures[end.task] += end.exit_code != 0 and not end.blameless
        has_no_retry = self._failures[end.task] > int(self._options.get("retries") or 0)
        # After any other end, only the job's end shows whether the task runs again.
        is_own_fault = end.exit_code > 0 or end.exit_code in (_EXCEEDED_MEMORY, _EXCEEDED_TIME_LIMIT)
        if end.task in self._futures and (end.exit_code == 0 or (has_no_retry and is_own_fault)):
            self._finished.add(end.task)

    def _note_if_cancelled(self, index: int, future: Future[Any]) -> None:
        if future.cancelled():
            self._cancelled.append(index)

    def _forget_cancelled(self) -> None:
        while self._cancelled:
            index = self._cancelled.pop()
            if index in self._futures:
                self._unkilled.append(index)
                self._complete(index, Outcome([]))

    def _kill_cancelled_tasks(self) -> None:
        """It stops early if more calls are being cancelled, since it may then be enough to kill the job."""
        began = time.monotonic()
        while self._unkilled and not self._cancelled and time.monotonic() - began < _ROUND_SECONDS:
            try:
                self._client.kill_task(self.job.id, self._unkilled[-1], _SECONDS_BETWEEN_QUESTIONS)
            except Refused:
                # The job's master has yet to start, or the job has just ended.
                return
            self._unkilled.pop()

    def _check_can_run(self) -> None:
        """A job that has run tasks may wait for lost nodes to come back, so this is asked only until one has."""
        waits = self._client.waits(self.job.id, _SECONDS_BETWEEN_QUESTIONS)
        for reason, is_lasting in waits:
            if is_lasting and self.job.report().running_containers <= 1:
                raise TaskFailed(f"{self.job.id} cannot run, and was killed: {reason}")

    def _complete_all(self, report: Report) -> None:
        while self._futures:
            try:
                self._collect(self._futures, report)
            except Unavailable:
                time.sleep(_ROUND_SECONDS)
                self._forget_cancelled()

    def _collect(self, tasks: Iterable[int], report: Report | None) -> None:
        """Completes these tasks' futures. With the last `report` of the job it leaves none for later."""
        tasks = sorted(tasks)
        if not tasks:
            return
        folder = Path(tempfile.mkdtemp(prefix="heddle-"))
        try:
            # If a task's end is unknown, its node may still have uploaded its results.
            wanted = [it for it in tasks if it not in self._last_ends or self._last_ends[it].has_results]
            losses = self._client.fetch(self.job.id, str(folder), wanted)[1] if wanted else []
            missing = set(wanted)
            for index in tasks:
                name = f"task {index} of {self.job.id}"
                if (folder / str(index) / _task.OUTCOME_FILE).exists():
                    self._complete(index, _calls.read_outcome(folder / str(index), self._classes, name))
                elif report is not None or not (losses and index in missing):
                    self._complete(index, Outcome([], self._failure(index, name, report, losses)))
                else:
                    self._finished.discard(index)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _failure(self, index: int, name: str, report: Report | None, losses: list[str]) -> TaskFailed:
        """Says why a task has left no outcome."""
        end = self._last_ends.get(index)
        code = end.exit_code if end else None
        if end is not None:
            name += f" on {end.node}"
        if code == _EXCEEDED_MEMORY:
            limit = self._options.get("memory") or "256m"
            advice = "raise it with memory=, such as memory='2g', or let tasks grow with memory='256m..4g'"
            return OutOfMemory(f"{name} exceeded its memory limit ({limit}), and was killed; {advice}", code)
        if end is not None and code == _calls.WRONG_PYTHON:
            return PythonMismatch(
                f"{name} needs Python {_calls.VERSION}, as this program has, but {end.stderr.strip()}. "
                "Install that version on the nodes, or name its path there with python=",
                code,
            )
        if code == _EXCEEDED_TIME_LIMIT:
            lines = [f"{name} reached its time limit, and was stopped."]
        elif end is not None and end.exit_code > 0:
            lines = [f"{name} ended with exit code {code}{_signal_name(end.exit_code)}.", end.stderr]
        elif code == 0 or (report is not None and report.succeeded):
            lines = [f"{name} has left no value.", *(losses or ["Did the function call os._exit?"])]
        else:
            lines = [f"{name} did not finish.", report.diagnostics if report else ""]
        return TaskFailed("\n".join(lines).strip(), code)

    def _complete(self, index: int, outcome: Outcome) -> None:
        future, is_chunk = self._futures.pop(index)
        self._finished.discard(index)
        complete(future, outcome, is_chunk)

    def _kill(self, reason: str) -> None:
        try:
            self._client.kill(self.job.id, reason)
        except HeddleError as error:
            _log.warning(
                "%s may still run; end it with `heddle app kill %s`: %s", self.job.id, self.job.id, error
            )


def complete(future: Future[Any], outcome: Outcome, is_chunk: bool = False) -> None:
    """Gives the future its outcome. If it has been cancelled, this tells `wait` and `as_completed` so."""
    if not future.set_running_or_notify_cancel():
        return
    if is_chunk:
        future.set_result(outcome)
    elif outcome.error is not None:
        future.set_exception(outcome.error)
    else:
        future.set_result(outcome.values[0])


def _signal_name(exit_code: int) -> str:
    try:
        return f" ({signal.Signals(exit_code - 128).name})"
    except ValueError:
        return ""
