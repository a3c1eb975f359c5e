"""The Python programs in the manual."""

from __future__ import annotations

import re
from pathlib import Path

from support import ClusterTest

DOCS = Path(__file__).parents[2] / "docs"


class Docs(ClusterTest):
    def outputs_of(self, page: str) -> list[str]:
        programs = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
        return [self.output_of(program) for program in programs]

    def test_the_packages_page(self) -> None:
        outputs = ["True\ntask 0\n[0, 1, 4, 9, 16]\n", "261\n111\n", "0\n"]
        self.assertEqual(self.outputs_of("python.md"), outputs)

    def test_the_recipe(self) -> None:
        self.assertEqual(self.outputs_of("recipes.md"), ["[10, 20, 30]\n"])
