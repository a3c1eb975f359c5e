"""Real clusters for the tests, started by the `heddle` program of the installed wheel."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import heddle

T = TypeVar("T")

PROGRAM = Path(sys.executable).with_name("heddle")
# The interpreter behind the virtual environment, which has none of its packages.
BARE_PYTHON = os.path.realpath(sys.executable)
# Only a failing test waits this many seconds.
PATIENCE = 120

for _name in ["YARN_CONF_DIR", "HADOOP_CONF_DIR", "HADOOP_USER_NAME", "HADOOP_TOKEN_FILE_LOCATION"]:
    os.environ.pop(_name, None)


def wait_for(what: str, find: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


class LocalCluster:
    """It is removed when a pipe from this process closes, so also if the tests are killed."""

    def __init__(self, *flags: str) -> None:
        self._cleanup = subprocess.Popen(
            [PROGRAM, "cleanup"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self._cleanup.stdout is not None
        self.dir = Path(self._cleanup.stdout.readline().strip())
        self.conf = self.dir / "conf"
        self.variables = {"YARN_CONF_DIR": str(self.conf), "XDG_STATE_HOME": str(self.dir / "state")}
        if "--secure" in flags:
            self.variables["HADOOP_TOKEN_FILE_LOCATION"] = str(self.dir / "admin.token")
        size = ["yarn.nodemanager.resource.memory-mb=4096", "yarn.nodemanager.resource.cpu-vcores=8"]
        self.output("up", "--dir", str(self.dir), *flags, *(f"--set={it}" for it in size))

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, **self.variables}
        return subprocess.run(
            [PROGRAM, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def output(self, *arguments: str) -> str:
        done = self.command(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments: str) -> Any:
        return json.loads(self.output(*arguments, "--json"))

    def remove(self) -> None:
        self._cleanup.communicate()


@functools.cache
def shared_cluster() -> LocalCluster:
    local = LocalCluster("--rms=1", "--nodes=2")
    atexit.register(local.remove)
    return local


class ClusterTest(unittest.TestCase):
    """A test with a folder of its own, on the cluster that most tests share."""

    def setUp(self) -> None:
        self.local = self.start_cluster()
        self.cluster = heddle.Cluster(conf=self.local.conf)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start_cluster(self) -> LocalCluster:
        return shared_cluster()

    def write(self, name: str, text: str = "") -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def gate(self, name: str) -> str:
        """Shell text that blocks until the test has written the file `name`."""
        return f"until [ -e '{self.folder / name}' ]; do sleep 0.05; done"

    @contextlib.contextmanager
    def script(self, text: str) -> Iterator[subprocess.Popen[str]]:
        """Runs a program of its own in the test's folder. It finds the cluster by a variable."""
        with subprocess.Popen(
            [sys.executable, "-u", self.write("script.py", text)],
            cwd=self.folder,
            env={**os.environ, **self.local.variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A job in the background of a shell would ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        ) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def output_of(self, text: str) -> str:
        with self.script(text) as process:
            stdout, stderr = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, stderr)
        return stdout

    def interrupt(self, process: subprocess.Popen[str]) -> None:
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=PATIENCE)[1]
        self.assertEqual(stderr.splitlines()[-1], "KeyboardInterrupt", stderr)


def read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout is not None and process.stderr is not None
    line: str = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()
