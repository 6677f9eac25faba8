"""The flags that the commands share. Those of the settings come from the fields of `Settings`."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser, Namespace
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

import hmcn_files

from . import envs
from .tasks import Task

COMMON_SETTINGS = "trials", "test_tasks", "updates", "seed"  # --help shows these with the first flags


class Parser(ArgumentParser):
    """A parser that takes no abbreviations, and raises its errors so that they take one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_task(parser: ArgumentParser) -> None:
    """Add the flags that choose the families."""
    parser.usage = "%(prog)s --task TASK [options]"
    names = ", ".join(envs.TASKS)
    add = parser.add_argument
    add("--task", required=True, help=f"the family of tasks: {names}, or your own as FILE.py:NAME")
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
    families = {task: envs.named(task)[0] for task in envs.TASKS}
    defaults = {task: settings_class.of(family) for task, family in families.items()}
    papers = {task: settings_class.of(family, "paper") for task, family in families.items()}

    groups: dict[str, Any] = {}
    for spec in fields(settings_class):
        group: Any = parser
        if spec.name not in COMMON_SETTINGS:
            title = spec.metadata["group"]
            if title not in groups:
                groups[title] = parser.add_argument_group(f"settings: {title}")
            group = groups[title]
        flag = "--" + spec.name.replace("_", "-")
        about = explain(spec, defaults, papers).replace("%", "%%")
        if spec.metadata["type"] is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        else:
            group.add_argument(flag, type=spec.metadata["type"], metavar="N", help=about)


def explain(spec: Field, defaults: dict[str, Any], papers: dict[str, Any]) -> str:
    """Return a setting's help, with its default and the preset's value if that differs."""
    values = "default: " + with_exceptions(spec.name, spec.default, defaults)
    paper = with_exceptions(spec.name, spec.metadata.get("paper", spec.default), papers)
    if values != "default: " + paper:
        values += f"; paper: {paper}"
    return f"{spec.metadata['help']} ({values})"


def with_exceptions(name: str, usual: Any, by_task: dict[str, Any]) -> str:
    """Return a setting's usual value, followed by the tasks that have another."""
    values = [str(usual)]
    for task, settings in by_task.items():
        value = getattr(settings, name)
        if value != usual:
            values.append(f"{task} {value}")
    return ", ".join(values)


def task_of(args: Namespace) -> Task:
    return Task(args.task, args.test_task, args.arms, args.test_height)


def settings_of(args: Namespace, settings_class: Any) -> dict[str, Any]:
    """Return the preset and the settings that the user typed."""
    names = ["preset"] + [spec.name for spec in fields(settings_class)]
    typed = vars(args)
    return {name: typed[name] for name in names if typed[name] is not None}


def check_outputs(*outputs: str | Path | None, inputs: list) -> None:
    """Refuse outputs that cannot be written, or that would overwrite each other or one of `inputs`."""
    taken = [Path(name).expanduser().resolve() for name in inputs if name is not None]
    for name in outputs:
        if name is None:
            continue
        hmcn_files.check_writable(name)
        path = Path(name).expanduser().resolve()
        if path in taken:
            raise ValueError(f"{name} is named twice: it would be overwritten")
        taken.append(path)
