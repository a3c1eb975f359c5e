"""Gives each process its own connections to a cluster."""

from __future__ import annotations

import os

from . import _native


class Connection:
    """A forked child must not use its parent's sockets, so it opens the cluster again, as an unpickled copy does."""

    def __init__(self, conf: str | None) -> None:
        self._client = _native.Client(conf)
        self._pid = os.getpid()
        self.conf = self._client.conf()

    @property
    def client(self) -> _native.Client:
        if self._pid != os.getpid():
            self._client = _native.Client(self.conf)
            self._pid = os.getpid()
        return self._client

    def __reduce__(self) -> tuple[type[Connection], tuple[str]]:
        return Connection, (self.conf,)
