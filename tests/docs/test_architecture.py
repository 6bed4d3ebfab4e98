"""The files, classes and methods that the page on the architecture names are in the source."""

import re

from launcher import ROOT

QUOTED = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs/internals/architecture.md").read_text()))
SUFFIXES = (".py", ".pyx", ".pxd", ".h")
SOURCES = [
    path
    for folder in ("mpips", "cython_ext")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in SUFFIXES
]


def test_its_files_exist():
    named = {name for name in QUOTED if name.endswith(SUFFIXES)}
    assert named
    assert {name for name in named if not any(path.match(name) for path in SOURCES)} == set()


def test_its_methods_stand_in_the_files_of_their_classes():
    texts = [path.read_text() for path in SOURCES]
    methods = {name for name in QUOTED if re.fullmatch(r"[A-Z]\w+\.[a-z]\w+", name)}
    assert methods
    for name in methods:
        kind, method = name.split(".")
        definitions = rf"class {kind}\b", rf"def .*\b{method}\("
        assert any(all(re.search(it, text) for it in definitions) for text in texts), name


def test_its_classes_and_functions_exist():
    words = {word for path in SOURCES for word in re.findall(r"\w+", f"{path} {path.read_text()}")}
    named = {name for name in QUOTED if re.fullmatch(r"[A-Z]\w+|[a-z]+(_[a-z]+)+", name)}
    assert named
    assert named - words == set()
