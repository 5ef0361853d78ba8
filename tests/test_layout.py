"""Rules for the whole package, beside those that the linters check."""

import ast
from collections import Counter
from pathlib import Path

import sketch_pe

FILES = sorted(Path(sketch_pe.__file__).parent.rglob("*.py"))
NODES = [node for path in FILES for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def test_no_two_classes_share_a_name():
    names = Counter(node.name for node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []


def test_imports_are_absolute_so_that_the_kernel_cache_follows_them():
    assert [node.module for node in NODES if isinstance(node, ast.ImportFrom) and node.level] == []
