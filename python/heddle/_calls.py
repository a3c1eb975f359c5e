"""What an executor sends to its tasks, and how it reads what they send back. `_task.py` is the other end."""

from __future__ import annotations

import io
import linecache
import os
import pickle
import re
import shlex
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, BinaryIO

import cloudpickle

from . import _task
from ._errors import RemoteTraceback, TaskFailed

MODULES_FILE = "heddle-modules.zip"
# A task's exit code when its node has no suitable Python.
WRONG_PYTHON = 121
VERSION = "{}.{}".format(*sys.version_info)
_NO_FILE = "<dynamic-code>"
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)

# Every version of Python can run this. A function's pickle holds bytecode, which only one version can.
_BOOTSTRAP = f"""\
import os, sys
found = "%d.%d" % sys.version_info[:2]
if found != "{VERSION}":
    sys.stderr.write("%s is Python %s\\n" % (sys.executable, found))
    sys.exit({WRONG_PYTHON})
modules = os.path.abspath("{MODULES_FILE}")
sys.path = [modules + "/own", os.getcwd(), modules + "/first"] + sys.path + [modules + "/last"]
import {_task.MODULE}
sys.exit({_task.MODULE}.main())
"""
_CHOOSE_PYTHON = f"""\
for python do
  if command -v "$python" >/dev/null; then exec "$python" -B -c {shlex.quote(_BOOTSTRAP)}; fi
done
echo "it has none of these programs: $*" >&2
exit {WRONG_PYTHON}
"""


def command(python: str | None) -> list[str]:
    """Runs the first of the interpreters that the node has."""
    versioned = Path(sys.executable).with_name(f"python{VERSION}")
    own = str(versioned) if versioned.exists() else sys.executable
    candidates = [own, versioned.name, "python3"] if python is None else [python]
    return ["/bin/sh", "-c", _CHOOSE_PYTHON, "sh", *candidates]


@dataclass(frozen=True)
class Pickled:
    data: bytes
    classes: dict[int, type]
    """Each class in the pickle, by the key with which a task refers to it."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle would leave out the file's name, which a traceback needs.
            make, fields = self.dispatch_table[CodeType](obj)
            return make, tuple(
                obj.co_filename if isinstance(it, str) and it == _NO_FILE else it for it in fields
            )
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented and obj.__module__ != "builtins":
            self.classes[id(obj)] = obj
        return reduced


def pickled(value: object) -> Pickled:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    pickler.dump(value)
    # The pickler remembers what it has written, so this adds only references.
    pickler.dump(dict(pickler.classes))
    return Pickled(buffer.getvalue(), pickler.classes)


def write_files(folder: Path, tasks: Sequence[tuple[Pickled, Pickled]]) -> list[Path]:
    """Writes what the job uploads. Each task is a function, and a list of its calls' arguments."""
    offsets: dict[bytes, int] = {}
    end = len(tasks) * _task.ENTRY.size
    with open(folder / _task.CALLS_FILE, "wb") as file:
        for task in tasks:
            entry: list[int] = []
            for part in task:
                if part.data not in offsets:
                    offsets[part.data] = end
                    end += len(part.data)
                entry += [offsets[part.data], len(part.data)]
            file.write(_task.ENTRY.pack(*entry))
        file.writelines(offsets)

    with zipfile.ZipFile(folder / MODULES_FILE, "w", zipfile.ZIP_DEFLATED) as archive:
        sources = {f"own/{_task.MODULE}.py": Path(_task.__file__), **dict(_module_sources())}
        # Python finds a package without an __init__.py only if the archive lists its folder.
        for parent in {parent for name in sources for parent in list(Path(name).parents)[:-1]}:
            archive.writestr(f"{parent}/", b"")
        for name, source in sources.items():
            archive.writestr(name, source.read_bytes())
    return [folder / _task.CALLS_FILE, folder / MODULES_FILE]


def _module_sources() -> Iterator[tuple[str, Path]]:
    """cloudpickle, and the modules that this program has imported and that are not installed.

    Those from the program's own folder come first on a task's path, as they do here. The others come last.
    """
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own_folder = Path(os.path.realpath(script)).parent if script else Path.cwd()
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed = tuple(os.path.join(folder, "") for folder in libraries)
    for name, module in list(sys.modules.items()):
        try:
            # Looking at a lazy module in the usual way would load it.
            spec = object.__getattribute__(module, "__dict__")["__spec__"]
            file = spec.origin
        except (AttributeError, KeyError):
            continue
        package = name.partition(".")[0]
        if spec.name != name or not str(file).endswith(".py") or package in ("__main__", "heddle"):
            continue
        if (file.startswith(installed) and package != "cloudpickle") or not os.path.isfile(file):
            continue
        relative = name.replace(".", "/") + (
            ".py" if spec.submodule_search_locations is None else "/__init__.py"
        )
        is_beside_script = os.path.realpath(own_folder / relative) == os.path.realpath(file)
        place = "own" if package == "cloudpickle" else "first" if is_beside_script else "last"
        yield f"{place}/{relative}", Path(file)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, classes: dict[int, type]) -> None:
        super().__init__(io.BytesIO(data))
        self.classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (_task.MODULE, _task.submitters_class.__name__):
            return self.classes.__getitem__
        return super().find_class(module, name)


@dataclass(frozen=True)
class Outcome:
    """The values of a task's calls, up to the one that failed."""

    values: list[Any]
    error: BaseException | None = None


def read_outcome(folder: Path, classes: dict[int, type], task_name: str) -> Outcome:
    """Reads a task's results."""
    with open(folder / _task.OUTCOME_FILE, "rb") as file:
        pickles, pickled_error, trace = pickle.load(file)
    values: list[Any] = []
    for data in pickles:
        try:
            values.append(_Unpickler(data, classes).load())
        except Exception as cause:
            failure = TaskFailed(f"the value of {task_name} cannot be unpickled here: {cause!r}", 0)
            failure.__cause__ = cause
            return Outcome(values, failure)
    if trace is None:
        return Outcome(values)
    try:
        error = _Unpickler(pickled_error or b"", classes).load()
    except Exception:
        error = None
    if not isinstance(error, BaseException):
        last_line = trace.rstrip().splitlines()[-1]
        error = TaskFailed(f"{task_name} raised an exception that cannot be pickled: {last_line}", 1)
    trace = _FRAME_WITHOUT_SOURCE.sub(_with_source, trace)
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        advice = "\nInstall the module on the nodes, or send it with files=[...]."
    error.__cause__ = RemoteTraceback(f"in {task_name}\n{trace.rstrip()}{advice}")
    return Outcome(values, error)


def _with_source(frame: re.Match[str]) -> str:
    """The node lacks this program's own file, so the line is added here."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]
