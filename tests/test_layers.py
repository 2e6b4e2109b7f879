"""The folders of `src/` import each other in one direction only."""

import graphlib
import re

from testbed import ROOT


def test_no_folder_imports_itself_through_others():
    imports = {}
    for path in (ROOT / "src").rglob("*.rs"):
        name = path.relative_to(ROOT / "src").parts[0].removesuffix(".rs")
        code = re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])
        groups = re.findall(r"\bcrate::(\w+|\{.*?\})", "" if path.name == "tests.rs" else code)
        imports.setdefault(name, set()).update({*re.findall(r"\w+", " ".join(groups))} - {name})
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("cache") < order.index("answer") < order.index("commands")
