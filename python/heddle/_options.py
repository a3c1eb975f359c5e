"""A job's keywords, and how they become the arguments of `heddle run`, whose parser then checks them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from numbers import Real
from typing import Any, TypedDict, TypeVar, Union

from . import _native
from ._errors import InvalidArgument
from ._job import Job

T = TypeVar("T")

Many = Union[T, Iterable[T]]
"""One value, or several."""
FilePath = Union[str, "os.PathLike[str]"]
Word = Union[str, bytes, float, "os.PathLike[str]"]
"""An argument of a command, or the value of a variable."""
Command = Sequence[Word]
Size = Union[str, int]
"""Text such as "512m" or "2g", or a number of MiB."""
Time = Union[str, float, timedelta]
"""Text such as "90s" or "2h", or a number of seconds."""


class TaskOptions(TypedDict, total=False):
    """The keywords of `Executor`. Each is the flag of `heddle run` with that name. None means the default."""

    memory: Size | None
    vcores: int | None
    queue: str | None
    reservation: str | None
    label: str | None
    name: str | None
    files: Many[FilePath] | None
    shared_files: Many[FilePath] | None
    shared_archives: Many[FilePath] | None
    env: Mapping[str, Word | None] | Many[str] | None
    env_files: Many[FilePath] | None
    output: Many[str] | None
    tags: Many[str] | None
    priority: int | None
    retries: int | None
    opportunistic: bool | None
    max_parallel: int | None
    time_limit: Time | None
    grace: Time | None
    after: Many[Job | str] | None
    start: Time | datetime | None


class JobOptions(TaskOptions, total=False):
    """The keywords of `Cluster.run`."""

    tasks: int | None
    each_line: FilePath | None
    each_row: FilePath | None
    decimal_mark: str | None
    indexes: Many[int] | str | None
    gang: bool | None
    chdir: FilePath | None
    every: Time | None


_PLURALS = {
    "files": "file",
    "shared_files": "shared-file",
    "shared_archives": "shared-archive",
    "env_files": "env-file",
    "tags": "tag",
}


def flag_of(keyword: str) -> str:
    return _PLURALS.get(keyword, keyword.replace("_", "-"))


def check_keywords(options: Iterable[str], allowed: Iterable[str], function: str) -> None:
    for keyword in set(options).difference(allowed):
        advice = "".join(f"; did you mean {it!r}?" for it in difflib.get_close_matches(keyword, allowed, 1))
        raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}{advice}")


def arguments(command: Command, options: Mapping[str, Any]) -> list[str]:
    forms = _native.job_flags()
    flags = []
    for keyword, value in options.items():
        if value is None:
            continue
        flag = flag_of(keyword)
        try:
            if forms[flag] != "switch":
                # With `=`, a value that starts with a dash is still a value.
                flags += [f"--{flag}={text}" for text in _values(keyword, value, forms[flag] == "repeated")]
            elif not isinstance(value, bool):
                raise TypeError(f"expected True or False, not {value!r}")
            elif value:
                flags.append(f"--{flag}")
        except TypeError as error:
            raise TypeError(f"{keyword}: {error}") from None
    return [*flags, "--", *command_words(command)]


def _values(keyword: str, value: Any, is_repeated: bool) -> list[str]:
    if keyword == "env" and isinstance(value, Mapping):
        return [_name(name) + ("" if it is None else f"={word(it)}") for name, it in value.items()]
    if keyword == "indexes":
        return [",".join(map(word, many(value)))]
    return [option_word(it) for it in (many(value) if is_repeated else [value])]


def option_word(value: Any) -> str:
    if isinstance(value, Job):
        return value.id
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, datetime):
        return value.astimezone().isoformat(timespec="seconds")
    return word(value)


def many(values: Any) -> list[Any]:
    is_one = isinstance(values, (str, bytes, os.PathLike)) or not isinstance(values, Iterable)
    return [values] if is_one else list(values)


def word(value: object) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        text: str = os.fsdecode(value)
    elif isinstance(value, Real) and not isinstance(value, bool):
        text = str(value)
    else:
        raise TypeError(f"expected text, a number or a path, not {type(value).__name__}")
    if "\0" in text:
        raise InvalidArgument("an argument, a path or a variable cannot hold a null character")
    return text


def command_words(command: Command) -> list[str]:
    if isinstance(command, (str, bytes, os.PathLike)):
        raise TypeError(
            "a command is a list of words, and no shell reads it; for one, write ['sh', '-c', TEXT]"
        )
    words = [word(it) for it in command]
    if not words:
        raise InvalidArgument("the command is empty; give at least a program")
    return words


def variables(env: Mapping[str, Word] | None) -> dict[str, str]:
    return {_name(name): word(value) for name, value in (env or {}).items()}


def _name(name: str) -> str:
    if not name or "=" in name:
        raise InvalidArgument(f"a variable's name cannot be empty or hold `=`, as {name!r} does")
    return word(name)
