"""The flags that the commands share. Those of the settings come from the fields of `Settings`."""

import argparse
import shlex
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import Field, fields
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import hmcn_files

from . import envs, plots, results
from .jobs import Job, Overrides, known_to
from .results import Result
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
        args = self.parse_args(namespace=Namespace(line=shlex.join(sys.argv[1:])))
        del sys.argv[1:]
        return args


def add_task(parser: ArgumentParser) -> None:
    """Add the flags that choose the families."""
    parser.usage = "%(prog)s --task TASK [options]"
    add = parser.add_argument
    add("--task", required=True, help=f"the family of tasks: {CHOICES}")
    add("--test-task", type=not_a_number, metavar="TASK", help="another family to test on (default: --task)")
    add("--arms", type=int, metavar="K", help="arms of the bandit (default: 4)")
    add("--test-height", type=float, metavar="H", help="height of mountain car's test goal (default: 0.5)")


def not_a_number(text: str) -> str:
    """Catch `--test-task 100`, which is one letter short of `--test-tasks 100`."""
    try:
        float(text)
    except ValueError:
        return text
    raise argparse.ArgumentTypeError(f"it takes a family; for a number of tasks, use --test-tasks {text}")


def add_settings(parser: ArgumentParser, settings_class: Any) -> None:
    """Add a flag for each setting. The common ones join the first flags, and the rest form groups."""
    about = "paper: use the paper's own settings (default: default)"
    parser.add_argument("--preset", choices=["default", "paper"], help=about)
    parser.set_defaults(settings_class=settings_class)
    group_of = cache(parser.add_argument_group)
    for spec in fields(settings_class):
        group = parser if spec.name in COMMON_SETTINGS else group_of(f"settings: {spec.metadata['group']}")
        default = values_of(spec, settings_class, "default")
        paper = values_of(spec, settings_class, "paper")
        values = default if paper == default else f"{default}; paper: {paper}"
        about = f"{spec.metadata['help']} (default: {values})".replace("%", "%%")
        flag = "--" + spec.name.replace("_", "-")
        if spec.metadata["type"] is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        else:
            group.add_argument(flag, type=spec.metadata["type"], metavar="N", help=about)


def values_of(spec: Field, settings_class: Any, preset: str) -> str:
    """Return a setting's usual value under a preset, followed by the tasks that have another."""
    usual = spec.metadata.get(preset, spec.default)
    text = str(usual)
    for task, settings in by_task(settings_class, preset).items():
        if (value := getattr(settings, spec.name)) != usual:
            text += f", {task} {value}"
    return text


@cache
def by_task(settings_class: Any, preset: str) -> dict:
    return {task: settings_class.of(make(), preset) for task, make in envs.TASKS.items()}


def add_outputs(parser: ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="write the result")
    parser.add_argument("--plot", metavar="FILE", help="draw the result, as .png, .svg or .pdf")


def job_of(args: Namespace) -> Job:
    """Return the job that the flags ask for, once it is clear that its outputs can be written."""
    task = Task(args.task, args.test_task, args.arms, args.test_height)
    check_outputs(args, [vars(args).get("load"), *task.files()])
    return Job("hmcn", task, settings_of(args))


def settings_of(args: Namespace) -> Overrides:
    """Return the preset and the settings that the user typed."""
    typed = {name: value for name, value in vars(args).items() if value is not None}
    return known_to(args.settings_class, typed)


def check_outputs(args: Namespace, inputs: list) -> None:
    """Refuse outputs that cannot be written, or that would overwrite each other or one of `inputs`."""
    taken = [Path(name).expanduser().resolve() for name in inputs if name]
    for flag in "json", "plot", "save", "out":
        name = vars(args).get(flag)
        if name is None:
            continue
        hmcn_files.check_writable(name)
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


def write_outputs(args: Namespace, result: Result) -> None:
    """Write the files. This comes before any printing, so that a closed pipe costs no result."""
    if args.json:
        results.write(args.json, result)
    if args.plot:
        plots.save(plots.overview(result), args.plot)
