"""Makes one call of an executor's, on a node. It is sent with each job, so it imports nothing of `heddle`."""

from __future__ import annotations

import io
import os
import pickle
import struct
import sys
import traceback
from typing import Any, BinaryIO

import cloudpickle

# This module's name on a node.
MODULE = "heddle_task"
CALLS_FILE = "heddle-calls"
OUTCOME_FILE = "heddle-outcome.pickle"
# The file of calls starts with one of these for each task: the offset and length of the function's pickle,
# and then of the pickle of the arguments.
ENTRY = struct.Struct("<4Q")


def submitters_class(key: int) -> type:
    """Stands in a pickle for one of the submitter's classes. The submitter's unpickler replaces this function."""
    raise pickle.UnpicklingError("only the executor that submitted this call can read its outcome")


class OutcomePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Refers to the submitter's classes by their keys.

    If it sent their definitions back, cloudpickle would replace the methods of the originals by copies, and
    those would no longer see the program's global variables.
    """

    def __init__(self, file: BinaryIO, classes: dict[int, type]) -> None:
        super().__init__(file)
        self.keys = {id(kind): key for key, kind in classes.items()}

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type) and id(obj) in self.keys:
            return submitters_class, (self.keys[id(obj)],)
        return super().reducer_override(obj)


def dumps(value: object, classes: dict[int, type]) -> bytes:
    buffer = io.BytesIO()
    OutcomePickler(buffer, classes).dump(value)
    return buffer.getvalue()


def read_call(index: int, classes: dict[int, type]) -> list[Any]:
    """Returns the function, and the arguments of each call. Adds the classes in them to `classes`."""
    parts = []
    with open(CALLS_FILE, "rb") as file:
        file.seek(index * ENTRY.size)
        entry = ENTRY.unpack(file.read(ENTRY.size))
        for offset, length in (entry[:2], entry[2:]):
            file.seek(offset)
            unpickler = pickle.Unpickler(io.BytesIO(file.read(length)))
            parts.append(unpickler.load())
            classes.update(unpickler.load())
    return parts


def main() -> int:
    # The function may change the working directory, or fork.
    outcome_path, pid = os.path.abspath(OUTCOME_FILE), os.getpid()
    classes: dict[int, type] = {}
    values, error, trace = [], None, None
    try:
        function, calls = read_call(int(os.environ["HEDDLE_TASK_INDEX"]), classes)
        for arguments, keywords in calls:
            # Each value is pickled at once, since the next call could change it.
            values.append(dumps(function(*arguments, **keywords), classes))
    except BaseException as raised:
        if os.getpid() != pid:
            raise
        trace = traceback.format_exc()
        sys.stderr.write(trace)
        try:
            error = dumps(raised, classes)
        except Exception:
            error = None
    with open(outcome_path, "wb") as file:
        pickle.dump((values, error, trace), file)
    return 0 if trace is None else 1
