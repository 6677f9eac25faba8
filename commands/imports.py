"""Importing users' files as Python would, but afresh, so that every process gets the same code."""

import importlib
import site
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import spec_from_loader
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hmcn_core import require

LIBRARIES = {"__main__", "hmcn", "hmcn_core", "hmcn_plus", *sys.stdlib_module_names}
ALIASES = "task_file_0", "task_file_1"  # for a file whose own name a library or the other file has
INSTALLED = [*site.getsitepackages(), site.getusersitepackages()]


def root_of(path: Path) -> Path:
    """Return the folder that Python imports a file from: the first above it that is no package."""
    while path.with_name("__init__.py").exists() and "." not in path.parent.name:
        path = path.parent
    return path.parent


class Siblings:
    """Finds the modules beside users' files. Unlike `sys.path`, it notices one that is there twice."""

    files: dict = {}  # by their aliases
    served: set = set()  # the top-level names that they have taken
    displaced: dict = {}  # what those names meant before
    loading = False  # only a file that is being loaded may prefer its sibling to a library

    def specs(self, name: str) -> dict:
        """Return, by their places, the users' modules that a top-level name could mean."""
        if name in self.files:
            return {name: spec_from_loader(name, SourceFileLoader(name, str(self.files[name])))}
        is_library = name in LIBRARIES or PathFinder.find_spec(name, INSTALLED)
        found = {}
        for file in self.files.values():
            spec = PathFinder.find_spec(name, [str(root_of(file)), str(file.parent)])
            if spec and (self.loading and spec.origin or not is_library):
                found[str(spec.origin or spec.submodule_search_locations)] = spec
        return found

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        found = {} if path else self.specs(name)
        require(len(found) < 2, f"`import {name}` could mean {' or '.join(found)}: rename one of them")
        if found:
            self.served.add(name)
        return next(iter(found.values()), None)


SIBLINGS = Siblings()
sys.meta_path.insert(0, SIBLINGS)  # it finds nothing until files are in use


def take_modules(is_wanted: Callable) -> dict:
    """Remove modules from `sys.modules`, by their top-level names."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_wanted(name.partition(".")[0])}


@lru_cache(maxsize=1)
def use(*files: Path) -> None:
    """Undo the imports of the last files, and set aside every module whose name these could need."""
    take_modules(SIBLINGS.served.__contains__)
    sys.modules.update(SIBLINGS.displaced)
    importlib.invalidate_caches()
    SIBLINGS.files = dict(zip(ALIASES, files))
    SIBLINGS.served = set()
    SIBLINGS.displaced = take_modules(cache(SIBLINGS.specs))


def module_of(path: Path) -> object:
    """Import one of the files in use."""
    root = root_of(path)
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if root == path.parent and ("." in name or list(SIBLINGS.specs(name)) != [str(path)]):
        name = ALIASES[list(SIBLINGS.files.values()).index(path)]
    # Cached bytecode would miss an edit that keeps a file's size and comes within a second.
    with patch.object(sys, "dont_write_bytecode", True), patch.object(SIBLINGS, "loading", True):
        module = importlib.import_module(name)
    require(module.__file__ == str(path), f"{name} already means {module.__file__}: rename your package")
    return module
