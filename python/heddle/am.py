"""The library for writing an application master (AM), which asks for containers and starts them itself."""

from __future__ import annotations

import json
import logging
import os
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Literal, Union

from . import _native
from ._errors import HeddleError, InvalidArgument, NotFound, WaitTimeout
from ._native import Ticket
from ._options import Command, Many, Size, Word, command_words, many, variables, word
from ._typing import Self

__all__ = [
    "Completed",
    "Container",
    "ContainerStatus",
    "Event",
    "Granted",
    "Master",
    "NodeChanged",
    "PreemptionNotice",
    "Ticket",
    "UpdateRefused",
    "Updated",
]

_log = logging.getLogger("heddle")


@dataclass(frozen=True)
class Container:
    """A granted container, as it was at one moment. A `Master`'s methods always act on its latest version."""

    id: str
    node: str
    memory_mb: int
    vcores: int
    opportunistic: bool
    priority: int
    request_id: int


@dataclass(frozen=True)
class ContainerStatus:
    """A container as its node sees it. The amounts of memory are known while it runs."""

    phase: Literal["SCHEDULED", "RUNNING", "PAUSED", "COMPLETING", "DONE"]
    opportunistic: bool
    used_mb: int | None
    peak_mb: int | None
    limit_mb: int | None


@dataclass(frozen=True)
class Granted:
    """The request `ticket` has got its container. Start it or release it."""

    container: Container
    ticket: Ticket


@dataclass(frozen=True)
class Completed:
    """A container has ended. It is `blameless` if the cluster took it away, or it was released."""

    container_id: str
    exit_code: int
    blameless: bool
    diagnostics: str


@dataclass(frozen=True)
class Updated:
    """A container has been promoted, demoted or resized. If it has been started, its node has been told."""

    container: Container
    kind: Literal["INCREASE_RESOURCE", "DECREASE_RESOURCE", "PROMOTE_EXECUTION_TYPE", "DEMOTE_EXECUTION_TYPE"]


@dataclass(frozen=True)
class UpdateRefused:
    """The container is unchanged. `reason` is YARN's, such as RESOURCE_OUTSIDE_ALLOWED_RANGE."""

    container_id: str
    reason: str


@dataclass(frozen=True)
class PreemptionNotice:
    """The container will be preempted unless it ends within the grace period."""

    container_id: str


@dataclass(frozen=True)
class NodeChanged:
    """A node became usable or unusable, or is being drained."""

    node: str
    state: str


Event = Union[Granted, Completed, Updated, UpdateRefused, PreemptionNotice, NodeChanged]
_EVENTS = {
    kind.__name__: kind
    for kind in (Granted, Completed, Updated, UpdateRefused, PreemptionNotice, NodeChanged)
}


class Master:
    """A registered AM. Get one from `Cluster.master`, or from `Master.register` inside an AM's container.

    Requests, releases and updates are sent while the program waits for an event. That is also the AM's
    heartbeat, so keep reading events. Any thread may call any method, but only one should read events.

    At the end of a `with` block the application finishes: as FAILED if an exception ended the block, as
    KILLED after Ctrl-C, and otherwise as SUCCEEDED.
    """

    def __init__(self, native: _native.Master) -> None:
        self.application_id = native.application_id()
        self._native = native
        self._has_finished = False
        self._pid = os.getpid()
        self._started = set(self.containers)
        # An event stays here until it has been returned, so that Ctrl-C does not lose it.
        self._unread: deque[Event] = deque()

    @classmethod
    def register(cls) -> Master:
        """Registers the AM that `Cluster.submit` has had a node start."""
        return cls(_native.Master())

    @property
    def containers(self) -> dict[str, Container]:
        """The containers that have not completed, by id. At first, those that an earlier attempt left running."""
        return {fields["id"]: Container(**fields) for fields in json.loads(self._native.containers())}

    def request(
        self,
        *,
        memory: Size = "256m",
        vcores: int = 1,
        resources: Mapping[str, int] | None = None,
        opportunistic: bool = False,
        priority: int = 1,
        hosts: Many[str] = (),
        racks: Many[str] = (),
        strict: bool = False,
        label: str | None = None,
        request_id: int = 0,
    ) -> Ticket:
        """Asks for one container. `hosts` and `racks` are preferred, or with `strict` demanded."""
        return self._native.request(
            {
                "memory": word(memory),
                "vcores": vcores,
                "resources": dict(resources or {}),
                "opportunistic": opportunistic,
                "priority": priority,
                "hosts": many(hosts),
                "racks": many(racks),
                "strict": strict,
                "label": label,
                "id": request_id,
            }
        )

    def withdraw(self, ticket: Ticket) -> None:
        """Takes back a request. Do this if `next_event` raises `Refused` for it, or it is sent again."""
        self._native.withdraw(ticket)

    def next_event(self, timeout: float | None = None) -> Event:
        """Waits for the next event, through any failover. After `timeout` seconds it raises `WaitTimeout`."""
        if not self._unread:
            try:
                text, ticket = self._native.next_event(timeout)
            except WaitTimeout:
                raise WaitTimeout(f"{self.application_id} has had no event for {timeout} s") from None
            fields = json.loads(text)
            if "container" in fields:
                fields["container"] = Container(**fields["container"])
            if ticket is not None:
                fields["ticket"] = ticket
            self._unread.append(_EVENTS[fields.pop("event")](**fields))
        event = self._unread[0]
        if isinstance(event, Completed):
            self._started.discard(event.container_id)
        elif isinstance(event, Updated) and event.container.id in self._started:
            problem = self._native.apply(event.container.id)
            if problem:
                _log.warning("%s has been updated, but %s", event.container.id, problem)
        return self._unread.popleft()

    def events(self) -> Iterator[Event]:
        """Yields each event, until `finish` has been called."""
        while not self._has_finished:
            yield self.next_event()

    def start(self, container: Container, command: Command, env: Mapping[str, Word] | None = None) -> None:
        """Starts a program, with no shell, in a work folder that holds the application's `files`."""
        self._native.start(container.id, command_words(command), variables(env))
        self._started.add(container.id)

    def stop(self, container: Container) -> None:
        """Kills the container's processes. It completes with exit code -105."""
        try:
            self._native.stop(container.id)
        except NotFound:
            pass

    def release(self, container: Container) -> None:
        """Gives a container back, whether or not it has started. It completes with exit code -100."""
        self._native.release(container.id)

    def status(self, container: Container) -> ContainerStatus:
        """Asks the node about a container that has been started."""
        return ContainerStatus(**json.loads(self._native.status(container.id)))

    def promote(self, container: Container) -> None:
        """Asks to make an opportunistic container guaranteed. `Updated` follows once there is room."""
        self._native.set_opportunistic(container.id, False)

    def demote(self, container: Container) -> None:
        """Asks to make a guaranteed container opportunistic. `Updated` follows."""
        self._native.set_opportunistic(container.id, True)

    def resize(self, container: Container, *, memory: Size | None = None, vcores: int | None = None) -> None:
        """Asks for another size. `Updated` follows once there is room, or else `UpdateRefused`."""
        self._native.resize(container.id, None if memory is None else word(memory), vcores)

    def blacklist(self, host_or_rack: str) -> None:
        """Places no more containers there."""
        self._native.set_blacklisted(host_or_rack, True)

    def unblacklist(self, host_or_rack: str) -> None:
        """Undoes `blacklist`."""
        self._native.set_blacklisted(host_or_rack, False)

    def set_progress(self, progress: float) -> None:
        """Sets the share of the work that is done, from 0 to 1."""
        self._native.set_progress(progress)

    def set_tracking_url(self, url: str) -> None:
        """Sets the URL of the AM's own web page."""
        self._native.set_tracking_url(url)

    def finish(
        self, status: Literal["SUCCEEDED", "FAILED", "KILLED"] = "SUCCEEDED", diagnostics: str = ""
    ) -> None:
        """Ends the application, and so all its containers."""
        if status not in ("SUCCEEDED", "FAILED", "KILLED"):
            raise InvalidArgument(f"the status must be SUCCEEDED, FAILED or KILLED, not {status!r}")
        self._has_finished = True
        self._native.finish(status, diagnostics)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._has_finished or self._pid != os.getpid():
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
            return
        status: Literal["KILLED", "FAILED"] = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        try:
            self.finish(status, "".join(traceback.format_exception(kind, error, trace)))
        except HeddleError as failure:
            # The exception that ended the block says more.
            _log.warning("cannot finish %s: %s", self.application_id, failure)
