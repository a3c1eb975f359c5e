"""What the wheel installs, and what needs no cluster."""

from __future__ import annotations

import ast
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any
from unittest import mock

from support import PROGRAM

import heddle
from heddle import _native, _options


class Package(unittest.TestCase):
    def test_it_is_installed_with_its_types_and_the_native_program(self) -> None:
        folder = Path(heddle.__file__).parent
        self.assertIn(Path(sys.prefix), folder.parents)
        for name in ["py.typed", "_native.pyi", "_native.abi3.so"]:
            self.assertTrue((folder / name).is_file(), name)
        self.assertEqual(shutil.which("heddle"), str(PROGRAM))
        with open(PROGRAM, "rb") as program:
            self.assertEqual(program.read(4), b"\x7fELF")
        version = subprocess.check_output([PROGRAM, "--version"], text=True)
        self.assertEqual(version, f"heddle {heddle.__version__}\n")

    def test_the_stubs_declare_what_the_extension_has(self) -> None:
        stubs = ast.parse(Path(heddle.__file__).with_name("_native.pyi").read_text())
        classes = [node for node in stubs.body if isinstance(node, ast.ClassDef)]
        self.assertEqual({it.name for it in classes} | {"VERSION", "job_flags"}, set(_native.__all__))
        for stub in classes:
            methods = [it for it in stub.body if isinstance(it, ast.FunctionDef) and it.name != "__new__"]
            declared = {it.name: [argument.arg for argument in it.args.args] for it in methods}
            members = vars(getattr(_native, stub.name)).items()
            found = {name: list(inspect.signature(it).parameters) for name, it in members if name[0] != "_"}
            self.assertEqual(declared, found)

    def test_every_option_of_a_job_has_a_keyword(self) -> None:
        flags = {_options.flag_of(keyword) for keyword in heddle.JobOptions.__annotations__}
        self.assertEqual(flags, set(_native.job_flags()), "see JobOptions in python/heddle/_options.py")

    def test_python_values_become_the_commands_words(self) -> None:
        cases: list[tuple[dict[str, Any], list[str]]] = [
            ({"gang": True, "opportunistic": False, "queue": None}, ["--gang"]),
            ({"name": "-x", "memory": 512}, ["--name=-x", "--memory=512"]),
            ({"files": "a b"}, ["--file=a b"]),
            ({"files": (Path("a"), b"b")}, ["--file=a", "--file=b"]),
            ({"env": {"A": 0.5, "B": None, "C": ""}}, ["--env=A=0.5", "--env=B", "--env=C="]),
            ({"indexes": range(2, 5)}, ["--indexes=2,3,4"]),
            ({"indexes": "3,40-50"}, ["--indexes=3,40-50"]),
            ({"time_limit": timedelta(minutes=2)}, ["--time-limit=120.000000s"]),
        ]
        for options, flags in cases:
            self.assertEqual(_options.arguments(["echo", 1], options), [*flags, "--", "echo", "1"])
        moment = datetime(2030, 1, 31, 3, tzinfo=timezone.utc)
        self.assertEqual(datetime.fromisoformat(_options.option_word(moment)), moment)

    def test_without_a_cluster_the_error_says_how_to_get_one(self) -> None:
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, XDG_STATE_HOME=empty):
            with self.assertRaisesRegex(heddle.ConfigurationError, "heddle up"):
                heddle.Cluster()
            with self.assertRaisesRegex(heddle.ConfigurationError, empty):
                heddle.Cluster(conf=empty)
        with self.assertRaisesRegex(heddle.ConfigurationError, "Cluster.submit"):
            heddle.am.Master.register()
