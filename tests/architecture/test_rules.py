"""The check of imports must be able to fail."""

import tempfile
import unittest
from pathlib import Path

import crates
import modules


def circles(files):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        found = modules.circles(root, modules.Crate(root / "lib.rs").imports())
        return [text.replace(f"{root}/", "") for text in found]


class Circles(unittest.TestCase):
    def with_child(self, child):
        return circles(
            {
                "lib.rs": "mod a;\nmod b;\npub use a::A;\n",
                "a.rs": "use crate::b::{self, B};\npub struct A(B);\n",
                "b/mod.rs": "mod c;\npub use c::*;\n",
                "b/c.rs": child + "\npub struct B;\n",
            }
        )

    def test_each_way_to_name_an_item_closes_a_circle(self):
        for child in [
            "use crate::a::A;",
            "use crate::{A as Other};",
            "use super::super::a;\nfn f(_: a::A) {}",
            "use crate::a::*;\nfn f(_: A) {}",
            "use crate::*;\nfn f(_: A) {}",
            "fn f(_: crate::a::A) {}",
        ]:
            expected = "an import circle crosses b/:\n  b/c.rs imports a.rs\n  a.rs imports b/c.rs"
            self.assertEqual(self.with_child(child), [expected], child)

    def test_comments_texts_and_tests_close_none(self):
        for child in [
            "// crate::a::A",
            'const T: &str = "crate::a::A";',
            "#[cfg(test)]\nmod tests {\n    use crate::a::A;\n}",
        ]:
            self.assertEqual(self.with_child(child), [], child)

    def test_files_of_one_folder_may_import_each_other(self):
        files = {
            "lib.rs": "mod a;\nuse a::A;\nstruct Root(A);\n",
            "a.rs": "use super::Root;\npub struct A;\n",
        }
        self.assertEqual(circles(files), [])


class Dependencies(unittest.TestCase):
    def problems(self, **uses):
        graph = {name: set() for name in [*crates.ALLOWED, "tokio", "other"]}
        return list(crates.problems(list(crates.ALLOWED), graph | uses))

    def test_a_crate_uses_only_what_its_row_allows(self):
        self.assertEqual(self.problems(config={"model"}), [])
        self.assertEqual(
            self.problems(model={"config"}), ["model may not depend on config"]
        )

    def test_a_pure_crate_reaches_no_runtime(self):
        self.assertEqual(
            self.problems(scheduler={"other"}, other={"tokio"}),
            ["scheduler may not reach tokio: scheduler -> other -> tokio"],
        )
