"""Prints each import that the architecture does not allow. Arguments name the crates to look into [default: all]."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import crates
import modules


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments], text=True)


def dependencies() -> dict[str, set[str]]:
    """The direct dependencies of every crate that the programs contain."""
    tree = cargo("tree", "--workspace", "--edges=normal", "--prefix=depth")
    uses: dict[str, set[str]] = {}
    chain: list[str] = []
    for line in filter(None, tree.splitlines()):
        text = line.lstrip("0123456789")
        name = text.split()[0]
        del chain[int(line.removesuffix(text)) :]
        uses.setdefault(name, set())
        if chain:
            uses[chain[-1]].add(name)
        chain.append(name)
    return uses


def problems(chosen: list[str]) -> Iterator[str]:
    metadata = json.loads(cargo("metadata", "--format-version=1", "--no-deps"))
    packages = metadata["packages"]
    yield from crates.problems([each["name"] for each in packages], dependencies())
    for package in packages:
        if package["name"] in chosen or not chosen:
            source = Path(os.path.relpath(package["manifest_path"])).parent / "src"
            library = source / "lib.rs"
            crate = modules.Crate(library if library.exists() else source / "main.rs")
            yield from modules.circles(source, crate.imports())


def main() -> int:
    os.chdir(Path(__file__).resolve().parent.parent.parent)
    found = list(problems(sys.argv[1:]))
    print("\n".join(found) or "imports point one way")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
