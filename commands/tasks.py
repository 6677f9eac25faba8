"""From `--task` and `--test-task` to families: a bundled name, or FILE.py:NAME."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmcn_core import require

from . import envs, imports

CHOICES = ", ".join(envs.TASKS) + ", or give FILE.py:NAME"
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
        require(self.arms is None or "bandit" in self.names(), "--arms applies only to --task bandit")
        if paths := self.paths():
            imports.use(*paths)
        family = envs.named(self.train, self.arms)[0] if is_bundled(self.train) else own_family(self.train)
        if is_bundled(self.tested):
            return family, envs.named(self.tested, self.arms, self.test_height)[1]
        require(self.test_height is None, "--test-height does not apply to a family of your own")
        return family, family if self.test is None else own_family(self.test)

    def config(self) -> dict[str, Any]:
        """Return the flags that describe the task beyond its name, for a result file."""
        config = envs.describe(self.families()[1]) if is_bundled(self.tested) else {}
        if self.arms is not None:
            config["arms"] = self.arms
        if self.test is not None:
            config["test_task"] = name_of(self.test)
        return config

    def training_flags(self) -> dict[str, Any]:
        """Return the flags that chose the training family, for a checkpoint."""
        arms = {"arms": self.families()[0].n_actions} if self.train == "bandit" else {}
        return {"task": name_of(self.train)} | arms

    def names(self) -> list[str]:
        """List the families that are given as strings."""
        return [task for task in (self.train, self.tested) if isinstance(task, str)]

    def paths(self) -> list[Path]:
        return [split(task)[0] for task in self.names() if not is_bundled(task)]

    def files(self) -> list[Path]:
        """List the user's files, with the Python files beside them, which they may import."""
        files = [file for path in self.paths() for file in (path, *path.parent.glob("*.py"))]
        return sorted(filter(Path.is_file, files))


def is_bundled(task: Any) -> bool:
    return isinstance(task, str) and task in envs.TASKS


def is_bandit(tasks: Any) -> bool:
    return tasks.horizon == 1 and getattr(tasks, "n_actions", None) is not None


def name_of(task: Any) -> str:
    return task if isinstance(task, str) else type(task).__name__


def split(task: str) -> tuple[Path, str]:
    """Split FILE.py:NAME at its last colon, since a Windows drive has one too."""
    file, _, name = task.rpartition(":")
    require(file and name.isidentifier(), f"unknown task {task!r}: choose from {CHOICES}")
    return Path(file).expanduser().resolve(), name


def own_family(task: Any) -> Any:
    """Return the family that a user gave, either as an object or as FILE.py:NAME."""
    family = load(task) if isinstance(task, str) else task
    require(not isinstance(family, type), "this is a class, not a family: call it to make one")
    missing = [member for member in MEMBERS if not hasattr(family, member)]
    require(not missing, f"{name_of(task)} is not a family of tasks: it has no {', '.join(missing)}")
    return family


def load(task: str) -> Any:
    """Return what FILE.py:NAME names. A class or a function is called without arguments."""
    path, name = split(task)
    require(path.is_file(), f"cannot load {task}: there is no file {path}")
    try:
        found: Any = getattr(imports.module_of(path), name, None)
        require(found is not None, f"the file defines no {name}")
        is_maker = isinstance(found, type) or callable(found) and not hasattr(found, "sample")
        return found() if is_maker else found
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        where = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(path):
                where = f"line {frame.lineno} raised "
        raise ValueError(f"cannot load {task}: {where}{type(error).__name__}: {error}") from error
