"""The folders of `src/`, and the files in each, import each other in one direction only."""

import graphlib
import re

from testbed import ROOT


def code_of(path):
    """The file without its comments and tests."""
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])


def test_no_folder_imports_itself_through_others():
    imports = {}
    for path in (ROOT / "src").rglob("*.rs"):
        name = path.relative_to(ROOT / "src").parts[0].removesuffix(".rs")
        groups = re.findall(r"\bcrate::(\w+|\{.*?\})", "" if path.name == "tests.rs" else code_of(path))
        imports.setdefault(name, set()).update({*re.findall(r"\w+", " ".join(groups))} - {name})
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("cache") < order.index("answer") < order.index("commands")


def test_no_file_imports_itself_through_the_others_of_its_folder():
    """A file may use what its folder's `mod.rs` defines."""
    circles = {}
    for folder in {path.parent for path in (ROOT / "src").glob("*/**/*.rs")}:
        names = {path.stem for path in folder.iterdir()} - {"mod", "tests"}
        imports = {}
        for path in (path for path in folder.glob("*.rs") if path.stem in names):
            uses = re.findall(r"\bsuper::(\w+|\{.*?\})", code_of(path), re.DOTALL)
            imports[path.stem] = {*re.findall(r"\w+", " ".join(uses))} & names - {path.stem}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as circle:
            circles[folder.name] = circle.args[1]
    assert circles == {}
