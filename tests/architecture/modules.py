"""Finds which files of a crate import which, and the circles among them that cross a folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

Name = tuple[str, ...]
Imports = dict[Path, set[Path]]

NOT_CODE = re.compile(
    r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
FOR_TESTS = r"#\[cfg\((?:test|any\(test, fuzzing\))\)\]\s*(?:pub\S* )?"
TEST_MODULE = re.compile(FOR_TESTS + r"mod (\w+);")
TEST_CODE = re.compile(FOR_TESTS + r"(?:use [^;]*;|mod \w+ \{.*?\n\})", re.DOTALL)
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
VISIBILITY = re.compile(r"pub\(in [^)]*\)")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
ITEM = re.compile(
    r"\b(?:struct|enum|trait|macro_rules!) (\w+)|^(?:pub\S* )?(?:async |const |unsafe )*(?:fn|const|static|type) (\w+)",
    re.MULTILINE,
)


@dataclass
class Module:
    file: Path
    # The names that it defines.
    items: set[str]
    # The path of each name that a `use` brings in, and of each `use path::*`.
    names: dict[str, Name]
    globs: list[Name]
    # The paths that it needs itself. To pass a name on with `pub use` is not to need it.
    needs: list[Name]


def flatten(tree: str) -> Iterator[tuple[Name, str]]:
    """Each path in the tree of a `use`, with the name that it gets."""
    outer: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = text.strip().partition(" as ")
        name = outer[-1] + tuple(part for part in path.split("::") if part)
        if mark == "{":
            outer.append(name)
        elif path:
            name = name[:-1] if name[-1] == "self" else name
            yield name, alias or name[-1]
        if mark == "}":
            outer.pop()


def read_module(file: Path) -> tuple[Module, list[str]]:
    """The module in `file`, and the names of its submodules, without those for tests."""
    code = TEST_CODE.sub("", NOT_CODE.sub("", file.read_text()))
    code = VISIBILITY.sub("pub(crate)", TEST_MODULE.sub("", code))
    body = USE.sub("", code)
    words = set(re.findall(r"\w+", body))
    module = Module(file, {a or b for a, b in ITEM.findall(body)}, {}, [], [])
    for is_public, tree in USE.findall(code):
        for path, name in flatten(tree):
            if name == "*":
                module.globs.append(path[:-1])
            else:
                module.names[name] = path
                if not is_public:
                    module.needs.append(path)
    module.needs += [tuple(path.split("::")) for path in PATH.findall(body)]
    module.needs += [(word,) for word in words]
    return module, re.findall(r"^(?:pub\S* )?mod (\w+);", code, re.MULTILINE)


class Crate:
    def __init__(self, root: Path) -> None:
        self.modules: dict[Name, Module] = {}
        self.add((), root, root.parent)

    def add(self, name: Name, file: Path, folder: Path) -> None:
        self.modules[name], children = read_module(file)
        for child in children:
            flat = folder / f"{child}.rs"
            file = flat if flat.exists() else folder / child / "mod.rs"
            self.add((*name, child), file, folder / child)

    def find(
        self, at: Name, path: Name, tried: frozenset[tuple[Name, Name]] = frozenset()
    ) -> tuple[Name, bool] | None:
        """The module that `path` names, or else the one that defines it, and whether it is the first of these."""
        if not path:
            return at, True
        if (at, path) in tried:
            return None
        tried |= {(at, path)}
        module = self.modules[at]
        first, rest = path[0], path[1:]
        starts = {"crate": (), "self": at, "super": at[:-1]}
        if first in starts and (rest or len(tried) > 1):
            return self.find(starts[first], rest, tried)
        if (*at, first) in self.modules and (rest or first not in module.items):
            return self.find((*at, first), rest, tried)
        if first in module.items:
            return at, False
        if module.names.get(first, path)[0] != first:
            return self.find(at, module.names[first] + rest, tried)
        for glob in module.globs:
            if first != glob[0] and (found := self.find(at, glob + path, tried)):
                return found
        return None

    def imports(self) -> Imports:
        imports: Imports = {}
        for name, module in self.modules.items():
            places = filter(None, (self.find(name, path) for path in module.needs))
            files = {self.modules[at].file for at, is_module in places if not is_module}
            imports[module.file] = files - {module.file}
        return imports


def circles(folder: Path, imports: Imports) -> Iterator[str]:
    """Each subfolder counts as one. Files that lie side by side may import each other, but no circle may include a subfolder."""

    def entry(file: Path) -> Path:
        return folder / file.relative_to(folder).parts[0]

    inside = [file for file in imports if file.is_relative_to(folder)]
    examples = {
        (entry(file), entry(other)): f"{file} imports {other}"
        for file in sorted(inside)
        for other in sorted(imports[file])
        if other in inside and entry(file) != entry(other)
    }
    for start in sorted({entry(file) for file in inside if entry(file) != file}):
        yield from circles(start, imports)
        chains = [[start]]
        seen: set[Path] = set()
        for chain in chains:
            for source, target in examples:
                if source == chain[-1] and target not in seen:
                    seen.add(target)
                    chains.append([*chain, target])
        for chain in chains[1:]:
            if chain[-1] == start:
                steps = [examples[pair] for pair in pairwise(chain)]
                yield f"an import circle crosses {start}/:\n  " + "\n  ".join(steps)
