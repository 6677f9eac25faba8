"""The flags that the commands share. Those of the settings come from the fields of `Settings`."""

import re
import shlex
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any, NoReturn

from hmcn_core import Settings, checkpoints, require

from . import plots, results
from .jobs import Job
from .tasks import CHOICES, Task

COMMON_SETTINGS = "trials", "test_tasks", "updates", "seed"  # --help shows these with the first flags


class Parser(ArgumentParser):
    """A parser that takes no abbreviations, and raises its errors so that they take one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def take_flags(self) -> Namespace:
        """Parse the flags and remove them, since a user's file may parse `sys.argv` for its own."""
        args, unknown = self.parse_known_args(namespace=Namespace(line=shlex.join(sys.argv[1:])))
        rest = shlex.join(unknown)
        Settings.refuse_others(re.findall(r"__(?:no_)?(\w+)", rest.replace("-", "_")))
        require(not rest, f"unrecognized arguments: {rest}")
        del sys.argv[1:]
        return args


def add_task(parser: ArgumentParser) -> None:
    """Add the flags that choose the families."""
    parser.usage = "%(prog)s --task TASK [options]"
    add = parser.add_argument
    add("--task", required=True, help=f"the family of tasks: {CHOICES}")
    add("--test-task", metavar="TASK", help="another family to test on (default: --task)")
    add("--arms", type=int, metavar="K", help="arms of the bandit (default: 4)")
    add("--test-height", type=float, metavar="H", help="height of mountain car's test goal (default: 0.5)")


def add_settings(parser: ArgumentParser, *classes: type[Settings]) -> None:
    """Add a flag for each setting, with the values that it has in the first of `classes` to know it."""
    parser.add_argument("--preset", choices=["default", "paper"], help="paper: use the paper's own numbers")
    owners = {name: owner for owner in reversed(classes) for name in owner.about()}
    parser.set_defaults(setting_names=["preset", *owners])
    rest = parser.add_argument_group("settings", "A learner or family may have other defaults: see --json.")
    for name, owner in owners.items():
        usual = getattr(owner, name)
        about = owner.about()[name]
        paper = f"; paper: {about['paper']}" if "paper" in about and owner.has_preset else ""
        text = f"{about['help']} (default: {usual}{paper})"
        kind: dict = {"type": type(usual), "metavar": "N"}
        if isinstance(usual, bool):
            kind = {"action": BooleanOptionalAction}
        group = parser if name in COMMON_SETTINGS else rest
        group.add_argument("--" + name.replace("_", "-"), help=text, **kind)


def add_outputs(parser: ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="write the result")
    parser.add_argument("--plot", metavar="FILE", help="draw the result, as .png, .svg or .pdf")


def job_of(args: Namespace) -> Job:
    """Return the job that the flags ask for, once it is clear that its outputs can be written."""
    task = Task(args.task, args.test_task, args.arms, args.test_height)
    check_outputs(args, [vars(args).get("load"), *task.files()])
    return Job(args.algo, task, settings_of(args))


def settings_of(args: Namespace) -> dict:
    """Return the preset and the settings that the user typed."""
    return {name: value for name in args.setting_names if (value := vars(args)[name]) is not None}


def check_outputs(args: Namespace, inputs: list) -> None:
    """Refuse outputs that cannot be written, or that would overwrite each other or one of `inputs`."""
    taken = [Path(name).expanduser().resolve() for name in inputs if name]
    for flag in "json", "plot", "save", "out":
        if (name := vars(args).get(flag)) is None:
            continue
        checkpoints.check_writable(name)
        path = Path(name).expanduser().resolve()
        for other in taken:
            # Many file systems are blind to case, and only files that exist can be asked.
            alike = str(path).casefold() == str(other).casefold()
            linked = path.exists() and other.exists() and path.samefile(other)
            if alike or linked:
                raise ValueError(f"{name} is named twice, also as {other}: it would be overwritten")
        taken.append(path)
        if flag in plots.SUFFIXES:
            plots.check(name, flag)


def write_outputs(args: Namespace, result: dict) -> None:
    """Write the files. This comes before any printing, so that a closed pipe costs no result."""
    if args.json:
        results.write(args.json, result)
    if args.plot:
        plots.save(plots.overview(result), args.plot)
