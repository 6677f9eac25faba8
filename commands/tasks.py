"""From `--task` and `--test-task` to families: a bundled name, or FILE.py:NAME."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmcn_core import require

from . import envs, imports

CHOICES = ", ".join(envs.TASKS) + ", or give FILE.py:NAME"
MEMBERS = "horizon", "sample", "reset", "step", "observe"  # every family has these


@dataclass
class Task:
    """What to train on and to test on. Each is a family, or a string that `--task` accepts.

    Strings stay strings until `families` is called, so that a worker can load the file for itself.
    """

    train: Any
    test: Any = None
    arms: int | None = None
    test_height: float | None = None

    def __post_init__(self) -> None:
        self.tested = self.train if self.test is None else self.test
        self.names = [task for task in (self.train, self.tested) if isinstance(task, str)]
        self.paths = [split(name)[0] for name in self.names if name not in envs.TASKS]

        self.options: dict = {}  # of `envs.named`
        if "bandit" in self.names:
            self.options["arms"] = 4
        if self.tested == "mountaincar":
            self.options["test_height"] = 0.5
        for name, owner in ("arms", "bandit"), ("test_height", "mountaincar"):
            if (value := getattr(self, name)) is not None:
                require(name in self.options, f"--{name.replace('_', '-')} applies only to --task {owner}")
                self.options[name] = value

    def families(self) -> tuple:
        """Return the training family and the test family."""
        if self.paths:
            imports.use(*self.paths)
        family, test_family = self.pair(self.train)
        return family, test_family if self.test is None else self.pair(self.test)[1]

    def pair(self, task: Any) -> tuple:
        if isinstance(task, str) and task in envs.TASKS:
            return envs.named(task, **self.options)
        family = load(task) if isinstance(task, str) else task
        require(not isinstance(family, type), "this is a class, not a family: call it to make one")
        missing = [member for member in MEMBERS if not hasattr(family, member)]
        require(not missing, f"{name_of(task)} is not a family of tasks: it has no {', '.join(missing)}")
        return family, family

    def files(self) -> list[Path]:
        """List the user's files, with the Python files beside them, which they may import."""
        files = [file for path in self.paths for file in (path, *path.parent.glob("*.py"))]
        return sorted(filter(Path.is_file, files))


def is_bandit(tasks: Any) -> bool:
    return tasks.horizon == 1 and getattr(tasks, "n_actions", False)


def name_of(task: Any) -> str:
    return task if isinstance(task, str) else type(task).__name__


def split(task: str) -> tuple[Path, str]:
    """Split FILE.py:NAME at its last colon, since a Windows drive has one too."""
    require(not task.isdecimal(), f"{task} is no family; for a number of new tasks, use --test-tasks {task}")
    file, _, name = task.rpartition(":")
    require(file and name.isidentifier(), f"unknown task {task!r}: choose from {CHOICES}")
    return Path(file).expanduser().resolve(), name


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
