"""The package's exceptions. The extension raises several of them by name."""

from __future__ import annotations

import concurrent.futures
import sys


class HeddleError(Exception):
    """The base of all of Heddle's exceptions."""


class ConfigurationError(HeddleError):
    """No cluster was found, or its configuration folder or the user's token cannot be used."""


class InvalidArgument(HeddleError, ValueError):
    """An option, an id or a file is wrong. Nothing was sent to the cluster."""


class Unavailable(HeddleError):
    """The cluster has no leader, or does not answer. The same call may succeed later."""


class Refused(HeddleError):
    """The cluster refused the call."""


class AccessDenied(Refused):
    """The user may not do this, or their token is not valid."""


class NotFound(Refused):
    """The cluster has no such application, task or container."""


if sys.version_info >= (3, 11):
    _Timeout = TimeoutError
else:

    class _Timeout(TimeoutError, concurrent.futures.TimeoutError):
        """Python 3.11 made these two classes one."""


class WaitTimeout(HeddleError, _Timeout):
    """The timeout has passed. What was waited for goes on."""


class JobFailed(HeddleError):
    """The job ended without success. The message has its summary."""


class Incomplete(HeddleError):
    """Some logs or results are missing. `partial` is what the call would have returned."""

    def __init__(self, message: str, partial: object = None) -> None:
        super().__init__(message)
        self.partial = partial


class TaskFailed(HeddleError):
    """An executor's task gave neither a value nor an exception that can be raised here."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class OutOfMemory(TaskFailed):
    """The task exceeded its memory limit, and its node killed it."""


class PythonMismatch(TaskFailed):
    """The task's node has no Python of this program's version."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a task. Its text is the traceback on the node."""
