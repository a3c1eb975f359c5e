"""Run jobs, Python functions and application masters on a Heddle cluster.

import heddle

cluster = heddle.Cluster()
job = cluster.run(["sh", "-c", "echo task $HEDDLE_TASK_INDEX"], tasks=3)
job.wait().check()
print(job.logs(task=0))

with heddle.Executor(cluster, memory="512m") as executor:
    print(list(executor.map(lambda x: x * x, range(10))))
"""

from . import am
from ._cluster import Cluster
from ._errors import (
    AccessDenied,
    ConfigurationError,
    HeddleError,
    Incomplete,
    InvalidArgument,
    JobFailed,
    NotFound,
    OutOfMemory,
    PythonMismatch,
    Refused,
    RemoteTraceback,
    TaskFailed,
    Unavailable,
    WaitTimeout,
)
from ._executor import Executor
from ._job import Job, Report
from ._native import VERSION
from ._options import JobOptions, TaskOptions

__version__ = VERSION
__all__ = [
    "AccessDenied",
    "Cluster",
    "ConfigurationError",
    "Executor",
    "HeddleError",
    "Incomplete",
    "InvalidArgument",
    "Job",
    "JobFailed",
    "JobOptions",
    "NotFound",
    "OutOfMemory",
    "PythonMismatch",
    "Refused",
    "RemoteTraceback",
    "Report",
    "TaskFailed",
    "TaskOptions",
    "Unavailable",
    "WaitTimeout",
    "am",
]

# A traceback then shows heddle.Refused, and not a private module.
for _name in __all__:
    if isinstance(_item := globals()[_name], type) and issubclass(_item, BaseException):
        _item.__module__ = __name__
