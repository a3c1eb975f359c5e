"""A cluster, and everything that can be started on it."""

from __future__ import annotations

import builtins
import json
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from . import am
from ._connection import Connection
from ._job import Job, Report, report_from
from ._options import (
    Command,
    FilePath,
    JobOptions,
    Many,
    Size,
    Time,
    Word,
    arguments,
    check_keywords,
    command_words,
    many,
    option_word,
    variables,
    word,
)
from ._typing import Unpack


class Cluster:
    """A cluster, named by its configuration folder.

    Without `conf`, that is YARN_CONF_DIR, else HADOOP_CONF_DIR, else the folder of the cluster that `heddle up`
    starts. The user's token or ticket is found as the command finds it. Nothing is contacted before the first call.
    """

    def __init__(self, conf: FilePath | None = None) -> None:
        self._connection = Connection(None if conf is None else os.fspath(conf))

    @property
    def conf(self) -> Path:
        """The configuration folder."""
        return Path(self._connection.conf)

    def __repr__(self) -> str:
        return f"heddle.Cluster(conf={self._connection.conf!r})"

    def run(self, command: Command, **options: Unpack[JobOptions]) -> Job:
        """Submits a job, as `heddle run --detach` does, and returns once its queue has accepted it.

        Each keyword is a flag of `heddle run`: `JobOptions` lists them.
        """
        check_keywords(options, JobOptions.__annotations__, "run")
        return Job(self._connection, self._connection.client.run(arguments(command, options)))

    def job(self, id: str) -> Job:
        """The application with this id, whoever submitted it. It raises `NotFound` if there is none."""
        return Job(self._connection, Job(self._connection, id).report().id)

    def kill(self, job: Job | Report | str, reason: str | None = None) -> Report:
        """Ends an application, unless it has ended, and returns its last report."""
        return Job(self._connection, job if isinstance(job, str) else job.id).kill(reason)

    def list(
        self,
        *,
        state: Many[str] = (),
        queue: Many[str] = (),
        user: Many[str] = (),
        tag: Many[str] = (),
        name: str | None = None,
        since: Time | datetime | None = None,
        limit: int | None = None,
    ) -> builtins.list[Report]:
        """The applications that match, the newest last, as `heddle app list` finds them."""
        search = {
            "states": many(state),
            "queues": many(queue),
            "users": many(user),
            "tags": many(tag),
            "name": name,
            "since": None if since is None else option_word(since),
            "limit": limit,
        }
        return [report_from(fields) for fields in json.loads(self._connection.client.applications(search))]

    def master(
        self,
        name: str,
        *,
        files: Many[FilePath] = (),
        queue: str | None = None,
        label: str | None = None,
        priority: int | None = None,
        tags: Many[str] = (),
    ) -> am.Master:
        """Submits an application whose master is this program. Each of its containers gets `files`."""
        application = _application(name, files, queue, label, priority, tags)
        return am.Master(self._connection.client.submit_unmanaged(application))

    def submit(
        self,
        command: Command,
        *,
        name: str,
        memory: Size = "256m",
        vcores: int = 1,
        env: Mapping[str, Word] | None = None,
        files: Many[FilePath] = (),
        queue: str | None = None,
        label: str | None = None,
        priority: int | None = None,
        tags: Many[str] = (),
        max_attempts: int = 1,
        keep_containers: bool = False,
    ) -> Job:
        """Submits an application whose master is `command`, which a node runs and which calls `Master.register`.

        The master and each of its containers get `files`. With `keep_containers`, those outlive a failed master.
        """
        master = {
            "command": command_words(command),
            "env": variables(env),
            "memory": word(memory),
            "vcores": vcores,
            "max_attempts": max_attempts,
            "keep_containers": keep_containers,
        }
        application = _application(name, files, queue, label, priority, tags)
        return Job(self._connection, self._connection.client.submit(application, master))


def _application(
    name: str,
    files: Many[FilePath],
    queue: str | None,
    label: str | None,
    priority: int | None,
    tags: Many[str],
) -> dict[str, object]:
    paths = [word(file) for file in many(files)]
    return {
        "name": name,
        "files": paths,
        "queue": queue,
        "label": label,
        "priority": priority,
        "tags": many(tags),
    }
