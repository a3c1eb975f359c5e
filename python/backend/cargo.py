"""Runs Cargo for maturin, and widens its build of the extension to include the `heddle` program.

Cargo chooses the features of dependencies by the packages that one command builds. So if one command built
the extension and another the program, most of the crates that they share would be compiled twice.

usage: cargo.py CARGO LINK ARGUMENT...        LINK becomes a link to the program
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

TARGETS = ["--lib", "--bin=heddle"]
PACKAGES = ["--package=heddle", "--package=heddle-python"]
# An example turns on the features of the dev-dependencies, so this reuses what `cargo test` has compiled.
PACKAGES_AS_IN_TESTS = ["--workspace", "--example=hello"]


def widened(arguments: list[str]) -> list[str]:
    """Turns the arguments of maturin's `cargo rustc` into a `cargo build`."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--crate-type")
    for flag in ["--lib", "--locked", "--release"]:
        parser.add_argument(flag, action="store_true")
    known, others = parser.parse_known_args(arguments)
    if "--" in arguments:
        sys.exit("This build takes no flags for rustc, such as maturin's --strip. Put them in RUSTFLAGS.")
    packages = PACKAGES_AS_IN_TESTS if known.profile == "dev" else PACKAGES
    return ["build", "--locked", f"--profile={known.profile}", *packages, *TARGETS, *others]


def main() -> int:
    cargo, link, *arguments = sys.argv[1:]
    # maturin describes the interpreter in these. The stable ABI does not depend on it, and any change of
    # them would compile pyo3 again.
    for name in ["CARGO", "PYO3_CONFIG_FILE", "PYO3_ENVIRONMENT_SIGNATURE", "PYO3_PYTHON"]:
        os.environ.pop(name, None)
    if arguments[:1] != ["rustc"]:
        os.execv(cargo, [cargo, *arguments])

    build = subprocess.run([cargo, *widened(arguments[1:])], stdout=subprocess.PIPE, check=False)
    sys.stdout.buffer.write(build.stdout)
    if build.returncode == 0:
        messages = [json.loads(line) for line in build.stdout.splitlines() if line.startswith(b"{")]
        programs = {it["target"]["name"]: it["executable"] for it in messages if it.get("executable")}
        Path(link).unlink(missing_ok=True)
        Path(link).symlink_to(programs["heddle"])
    return build.returncode


if __name__ == "__main__":
    sys.exit(main())
