"""The build backend that pip calls. It is maturin's, and also puts the `heddle` program into the wheel."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import maturin

BACKEND = Path(__file__).resolve().parent
# `data` in pyproject.toml. pip installs the files of its `scripts` folder on the PATH.
DATA = BACKEND.parent / "made-by-pip"


class UnsupportedOperation(Exception):
    """PEP 517's way to tell a frontend to build the wheel straight from the checkout."""


def check_prerequisites() -> None:
    if sys.platform != "linux":
        sys.exit("Heddle runs only on Linux.")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("Heddle needs Python's stable ABI, which only CPython's usual build, with the GIL, has.")
    if not (BACKEND.parent.parent / "Cargo.lock").exists():
        sys.exit("Build this package inside a checkout of Heddle, with pip 21.3 or later.")


def with_program(hook: Callable[..., str]) -> Callable[..., str]:
    """Makes one of maturin's hooks run cargo.py in place of Cargo."""

    def run(*arguments: Any, **keywords: Any) -> str:
        check_prerequisites()
        cargo = shutil.which(os.environ.get("CARGO", "cargo"))
        if cargo is None:
            sys.exit("Building Heddle needs Rust, and `cargo` is not on the PATH. Install Rust with rustup.")
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        environment = dict(os.environ)
        try:
            # Not in /tmp, which may forbid running programs.
            with tempfile.TemporaryDirectory(dir=BACKEND) as folder:
                words = [sys.executable, str(BACKEND / "cargo.py"), cargo, str(DATA / "scripts" / "heddle")]
                script = Path(folder, "cargo")
                script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
                script.chmod(0o755)
                os.environ.update(CARGO=str(script), MATURIN_NO_MISSING_BUILD_BACKEND_WARNING="1")
                return hook(*arguments, **keywords)
        finally:
            os.environ.clear()
            os.environ.update(environment)
            shutil.rmtree(DATA)

    return run


build_wheel = with_program(maturin.build_wheel)
build_editable = with_program(maturin.build_editable)
prepare_metadata_for_build_wheel = with_program(maturin.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: object = None) -> NoReturn:
    raise UnsupportedOperation("Heddle's source is its git repository. Build a wheel: pip wheel ./python")
