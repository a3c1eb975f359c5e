"""A job that has been submitted, and the cluster's report on it."""

from __future__ import annotations

import json
import logging
import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from ._connection import Connection
from ._errors import HeddleError, Incomplete, JobFailed, NotFound, Unavailable, WaitTimeout
from ._typing import Self

State = Literal["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"]

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.25
# However short the timeout, the cluster has this many seconds for its first answer.
_FIRST_ANSWER_SECONDS = 2.0
_SECONDS_BETWEEN_QUESTIONS = 2.0

_log = logging.getLogger("heddle")


@dataclass(frozen=True)
class Report:
    """An application at one moment. States and statuses have YARN's names."""

    id: str
    name: str
    type: str
    user: str
    queue: str
    priority: int
    tags: tuple[str, ...]
    state: State
    final_status: Literal["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"]
    diagnostics: str
    """Once a job has ended, its summary."""
    progress: float
    running_containers: int
    started: datetime
    finished: datetime | None

    @property
    def ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED", "KILLED")

    @property
    def succeeded(self) -> bool:
        return self.ended and self.final_status == "SUCCEEDED"

    def check(self) -> Report:
        """Raises `JobFailed` unless the application has succeeded."""
        if not self.succeeded:
            outcome = f"ended as {self.final_status}" if self.ended else f"is still {self.state}"
            raise JobFailed(f"{self.id} {outcome}.\n{self.diagnostics}".strip())
        return self


def report_from(fields: dict[str, Any]) -> Report:
    for key in ("started", "finished"):
        fields[key] = datetime.fromtimestamp(fields[key] / 1000, timezone.utc) if fields[key] > 0 else None
    return Report(**{**fields, "tags": tuple(fields["tags"])})


class Job:
    """An application on a cluster. It runs on when this object or this program is gone.

    At the end of a `with` block it is waited for, or killed if an exception such as Ctrl-C ends the block.
    """

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection

    def __repr__(self) -> str:
        return f"<heddle.Job {self.id}>"

    def report(self) -> Report:
        """The job as it is now."""
        return self._report(None)

    def _report(self, timeout: float | None) -> Report:
        return report_from(json.loads(self._connection.client.report(self.id, timeout)))

    def why(self) -> list[str]:
        """The reasons why the job, or some of its tasks, have to wait."""
        return [reason for reason, _ in self._connection.client.waits(self.id, None)]

    def wait(self, timeout: float | None = None) -> Report:
        """Waits for the job to end, through any outage of the cluster.

        After `timeout` seconds it raises `WaitTimeout`. Neither that nor Ctrl-C ends the job.
        """
        began = time.monotonic()
        deadline = began + (math.inf if timeout is None else timeout)
        next_question = began + _SECONDS_BETWEEN_QUESTIONS
        pause, has_warned = _FIRST_PAUSE, False
        situation = "the cluster has not answered"
        while True:
            warnings = []
            left = max(deadline, began + _FIRST_ANSWER_SECONDS) - time.monotonic()
            try:
                report = self._report(left)
                if report.ended:
                    return report
                situation = f"it is still {report.state}"
                # A report has diagnostics whenever something waits.
                if report.diagnostics and time.monotonic() >= next_question:
                    next_question = time.monotonic() + _SECONDS_BETWEEN_QUESTIONS
                    waits = self._connection.client.waits(self.id, left)
                    warnings = [reason for reason, is_lasting in waits if is_lasting]
            except Unavailable as error:
                situation = str(error)
                warnings = [situation]
            except WaitTimeout:
                pass
            if warnings and not has_warned:
                _log.warning("still waiting for %s: %s", self.id, warnings[0])
                has_warned = True
            if time.monotonic() >= deadline:
                raise WaitTimeout(
                    f"gave up waiting for {self.id} after {timeout} s, and left it running: {situation}"
                )
            time.sleep(max(0, min(pause, deadline - time.monotonic())))
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    def kill(self, reason: str | None = None) -> Report:
        """Ends the job, unless it has ended, and returns its last report."""
        self._connection.client.kill(self.id, reason)
        return self.report()

    def logs(self, task: int | None = None, file: str = "stdout") -> str:
        """What a task has printed so far, in its last run. Without `task`, all tasks' output in their order.

        `file` may also be "stderr". Bytes that are not UTF-8 are replaced.
        """
        has_ended = task is not None and self.report().ended
        output = self._read_logs({"master": False, "task": task, "file": file})
        if has_ended and not output:
            raise NotFound(f"{self.id} has run no task {task}")
        return "".join(output)

    def master_logs(self, file: str = "stdout") -> str:
        """What the application's master has printed so far, in all its attempts."""
        return "".join(self._read_logs({"master": True, "task": None, "file": file}))

    def _read_logs(self, selection: dict[str, object]) -> list[str]:
        pieces, losses = self._connection.client.logs(self.id, selection)
        output = [piece.decode(errors="replace") for piece in pieces]
        if losses:
            raise Incomplete(
                "\n".join([f"the logs of {self.id} are not complete:", *losses]), "".join(output)
            )
        return output

    def results(self, folder: str | os.PathLike[str], tasks: Iterable[int] | None = None) -> dict[int, Path]:
        """Fetches the files that the tasks have left, as FOLDER/INDEX/PATH. Returns each such task's folder.

        It resumes an earlier fetch. While the job runs, it brings the tasks that have succeeded so far.
        """
        chosen = None if tasks is None else list(tasks)
        fetched, losses = self._connection.client.fetch(self.id, os.fspath(folder), chosen)
        folders = {task: Path(folder, str(task)) for task in fetched}
        if losses:
            raise Incomplete("\n".join([f"some results of {self.id} are missing:", *losses]), folders)
        return folders

    def __enter__(self) -> Self:
        self._entered_by = os.getpid()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # A forked child that leaves its parent's block must not kill the job.
        if self._entered_by != os.getpid():
            return
        if kind is not None:
            self._abandon(kind)
            return
        try:
            self.wait()
        except KeyboardInterrupt:
            self._abandon(KeyboardInterrupt)
            raise

    def _abandon(self, cause: type[BaseException]) -> None:
        try:
            self.kill(f"Its Python program raised {cause.__name__}.")
        except HeddleError as error:
            _log.warning("%s may still run; end it with `heddle app kill %s`: %s", self.id, self.id, error)
