"""Importing users' files as Python would, but afresh, so that every process gets the same code."""

import functools
import importlib
import site
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import hmcn

HOME = Path(hmcn.__file__.removesuffix("__init__.py")).parent  # holds our top-level modules


def is_library(name: str) -> bool:
    """Say whether a top-level name is Python's, ours, or that of an installed package."""
    ours = [path.stem for path in HOME.glob("hmcn*")]
    installed = PathFinder.find_spec(name, [*site.getsitepackages(), site.getusersitepackages()])
    return bool(installed) or name in {"__main__", *ours, *sys.stdlib_module_names}


def root_of(path: Path) -> Path:
    """Return the folder that Python imports a file from: the first above it that is no package."""
    while path.with_name("__init__.py").exists() and "." not in path.parent.name:
        path = path.parent
    return path.parent


class Siblings:
    """Finds the modules beside users' files. Unlike `sys.path`, it notices one that is there twice."""

    files: tuple[Path, ...] = ()
    served: set[str] = set()  # the top-level names that they have taken
    displaced: dict[str, ModuleType] = {}  # what those names meant before
    loading = False  # only a file that is being loaded may prefer its sibling to a library

    def specs(self, name: str) -> dict[str, ModuleSpec]:
        """Return, by their places, the users' modules that a top-level name could mean."""
        found = {}
        for file in self.files:
            spec = PathFinder.find_spec(name, [str(root_of(file)), str(file.parent)])
            if spec and (self.loading and spec.origin or not is_library(name)):
                found[str(spec.origin or spec.submodule_search_locations)] = spec
        return found

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        found = {} if path else self.specs(name)
        if len(found) > 1:
            raise ValueError(f"`import {name}` could mean {' or '.join(found)}: rename one of them")
        for spec in found.values():
            self.served.add(name)
            return spec
        return None


SIBLINGS = Siblings()
sys.meta_path.insert(0, SIBLINGS)  # it finds nothing until files are in use


def take_modules(is_wanted: Callable) -> dict[str, ModuleType]:
    """Remove modules from `sys.modules`, by their top-level names."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_wanted(name.partition(".")[0])}


@functools.lru_cache(maxsize=1)
def use(*files: Path) -> None:
    """Undo the imports of the last files, and set aside every module whose name these could need."""
    take_modules(SIBLINGS.served.__contains__)
    sys.modules.update(SIBLINGS.displaced)
    importlib.invalidate_caches()
    SIBLINGS.files = files
    SIBLINGS.served = set()
    SIBLINGS.displaced = take_modules(functools.cache(SIBLINGS.specs))


def module_of(path: Path) -> ModuleType:
    """Import one of the files in use."""
    root = root_of(path)
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    has_name = root != path.parent or "." not in name and list(SIBLINGS.specs(name)) == [str(path)]
    # Cached bytecode would miss an edit that keeps a file's size and comes within a second.
    with patch.object(sys, "dont_write_bytecode", True), patch.object(SIBLINGS, "loading", True):
        if has_name:
            module = importlib.import_module(name)
            if Path(str(module.__file__)) != path:
                raise ImportError(f"{name} already means {module.__file__}: rename your package")
            return module
        name = f"task_file_{SIBLINGS.files.index(path)}"  # a library or the other file has its name
        if name not in sys.modules:
            SIBLINGS.served.add(name)
            loader = SourceFileLoader(name, str(path))
            spec: Any = spec_from_loader(name, loader)
            sys.modules[name] = module_from_spec(spec)
            loader.exec_module(sys.modules[name])
        return sys.modules[name]
