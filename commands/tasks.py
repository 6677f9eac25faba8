"""From `--task` and `--test-task` to families: a bundled name, or FILE.py:NAME."""

from __future__ import annotations

import functools
import runpy
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import envs

MEMBERS = "horizon", "sample", "reset", "step", "observe"  # every family has these


@dataclass(frozen=True)
class Task:
    """What to train on and to test on. Each is a family, or a string that `--task` accepts.

    Strings stay strings until `families` is called, so that a worker can load the file for itself.
    """

    train: Any
    test: Any = None
    arms: int | None = None
    test_height: float | None = None

    @property
    def tested(self) -> Any:
        return self.train if self.test is None else self.test

    def families(self) -> tuple[Any, Any]:
        """Return the training family and the test family."""
        if is_bundled(self.train):
            family, _ = envs.named(self.train, self.arms)
        else:
            family = own_family(self.train)

        if is_bundled(self.tested):
            _, test_family = envs.named(self.tested, self.arms, self.test_height)
            return family, test_family
        if self.test_height is not None:
            raise ValueError("--test-height does not apply to a family of your own")
        if self.arms is not None and not is_bundled(self.train):
            raise ValueError("--arms does not apply to a family of your own")
        if self.test is None:
            return family, family
        return family, own_family(self.test)

    def config(self) -> dict[str, Any]:
        """Return the flags that describe the task beyond its name, for a result file."""
        config = {}
        if is_bundled(self.tested):
            _, test_family = self.families()
            config = envs.describe(test_family)
        if self.arms is not None:
            config["arms"] = self.arms
        if self.test is not None:
            config["test_task"] = name_of(self.test)
        return config

    def training_flags(self) -> dict[str, Any]:
        """Return the flags that chose the training family, for a checkpoint."""
        config = Task(self.train, arms=self.arms).config() if is_bundled(self.train) else {}
        flags = {"task": name_of(self.train)}
        for name, value in config.items():
            if not name.startswith("test_"):
                flags[name] = value
        return flags

    def files(self) -> list[Path]:
        """List the user's files, with the Python files beside them, which they may import."""
        files = []
        for task in self.train, self.test:
            if isinstance(task, str) and not is_bundled(task):
                path, _ = split(task)
                files += sorted({path, *path.parent.glob("*.py")})
        return [file for file in files if file.is_file()]


def is_bundled(task: Any) -> bool:
    return isinstance(task, str) and task in envs.TASKS


def name_of(task: Any) -> str:
    return task if isinstance(task, str) else type(task).__name__


def split(task: str) -> tuple[Path, str]:
    """Split FILE.py:NAME at its last colon, since a Windows drive has one too."""
    file, _, name = task.rpartition(":")
    if not file or not name.isidentifier():
        names = ", ".join(envs.TASKS)
        raise ValueError(f"unknown task {task!r}: choose from {names}, or give FILE.py:NAME")
    return Path(file).expanduser().resolve(), name


def own_family(task: Any) -> Any:
    """Return the family that a user gave, either as an object or as FILE.py:NAME."""
    family = load(task) if isinstance(task, str) else task
    if isinstance(family, type):
        raise ValueError(f"{family.__name__} is a class, not a family: call it to make one")
    missing = [member for member in MEMBERS if not hasattr(family, member)]
    if missing:
        raise ValueError(f"{name_of(task)} is not a family of tasks: it has no {', '.join(missing)}")
    return family


def load(task: str) -> Any:
    """Return what FILE.py:NAME names. A class or a function is called without arguments."""
    path, name = split(task)
    if not path.is_file():
        raise ValueError(f"cannot load {task}: there is no file {path}")
    try:
        names = run_file(path, path.read_bytes())
        found = names.get(name)
        is_family = hasattr(found, "sample") and not isinstance(found, type)
        if callable(found) and not is_family:
            found = found()
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {error}"
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(path):
                cause = f"line {frame.lineno} raised {type(error).__name__}: {error}"
        raise ValueError(f"cannot load {task}: {cause}") from error
    if name not in names:
        raise ValueError(f"cannot load {task}: the file defines no {name}")
    return found


@functools.cache
def run_file(path: Path, source: bytes) -> dict[str, Any]:
    """Run a user's file once for each version of its `source`, and return the names it defines."""
    folder = str(path.parent)
    sys.path.insert(0, folder)  # as for a script, its siblings come first
    try:
        return runpy.run_path(str(path))
    finally:
        # From now on they come last, so that they hide no library from us or from a worker.
        sys.path.remove(folder)
        sys.path.append(folder)
