"""The command that trains and tests one critic."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NoReturn

import hmcn.envs as envs
import numpy as np

from hmcn import STAGE_2, Learner, Settings, adapt, for_stage_2, load, meta_train, random_scores
from hmcn_files import FORMAT, save, write
from hmcn_parts import Array, Progress, Run, Tasks, require, use_one_core


def new_tasks(family: Tasks, settings: Settings) -> Any:
    """The test tasks of a seed: the same for every algorithm, and apart from those of stage 1."""
    return family.sample(settings.test_tasks, seed=settings.seed + 1)


def record(learner: Learner, run: Run) -> dict[str, Any]:
    """One seed's entry in each list of a result file."""
    curves = dict(seeds=learner.settings.seed, scores=run.scores.tolist(), terminated=run.terminated.tolist())
    return curves | dict(train_steps=learner.train_steps, train_seconds=learner.train_seconds)


def result(task: str, config: dict, trials: list[int], random: float, records: dict[str, list]) -> dict:
    """A result file (docs/usage.md), from the `record`s of each algorithm."""
    lists = {name: {key: [r[key] for r in rows] for key in rows[0]} for name, rows in records.items()}
    return dict(format=FORMAT, task=task, config=config, trials=trials, random=random, results=lists)


# ------------------------------------------ The command ------------------------------------------


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_task_flags(parser: argparse.ArgumentParser, envs: Any) -> None:
    parser.add_argument("--task", required=True, choices=envs.TASKS, help="the family of tasks")
    parser.add_argument("--arms", type=int, help="arms of the bandit (default: 4)")
    parser.add_argument("--test-height", type=float, help="height of mountain car's test goal (default: 0.5)")


def add_setting_flags(parser: argparse.ArgumentParser, envs: Any, kind: type[Settings]) -> None:
    add = parser.add_argument
    add("--preset", choices=["default", "paper"], help="paper: its letter (default: default)")
    by_task = {task: kind.of(envs.named(task)[0]) for task in envs.TASKS}
    for spec in fields(kind):
        defaults = {"default": spec.default} | {task: getattr(s, spec.name) for task, s in by_task.items()}
        defaults["paper"] = spec.metadata.get("paper", spec.default)
        shown = "; ".join(f"{k}: {v}" for k, v in defaults.items() if k == "default" or v != spec.default)
        how: dict[str, Any] = dict(type=type(spec.default), metavar="N")
        if isinstance(spec.default, bool):
            how = dict(action=argparse.BooleanOptionalAction)
        add("--" + spec.name.replace("_", "-"), help=f"{spec.metadata['help']} ({shown})", **how)


def chosen(flags: argparse.Namespace, kind: type[Settings]) -> dict[str, Any]:
    """The preset and the settings that the user typed."""
    names = "preset", *(spec.name for spec in fields(kind))
    return {name: getattr(flags, name) for name in names if getattr(flags, name) is not None}


def check_outputs(*outputs: str | None, source: str | None = None) -> None:
    paths = [Path(name).expanduser().resolve() for name in outputs if name is not None]
    sources = [Path(source).expanduser().resolve()] if source else []
    for path in paths:
        require((paths + sources).count(path) == 1, f"{path} is named twice: it would be overwritten")
        require(path.is_file() or not path.exists(), f"cannot write {path}: it is not a regular file")
        require(path.parent.is_dir(), f"cannot write {path}: its folder does not exist")
        require(os.access(path, os.W_OK) or not path.exists(), f"cannot write {path}: it is read-only")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from error


def progress_line(label: str) -> Progress:
    """A live line with the time left, on a terminal only."""
    began = shown = time.monotonic()

    def show(done: float) -> None:
        nonlocal shown
        if sys.stderr.isatty() and done > 0 and (time.monotonic() > shown + 0.1 or done == 1):
            shown = time.monotonic()
            line = f"{label} {done:.0%}, {(shown - began) * (1 / done - 1):.0f} s left"
            print(f"\r{line if done < 1 else '':50}\r", end="", file=sys.stderr, flush=True)

    return show


def mean_and_interval(scores: Array, digits: int) -> str:
    text = f"{scores.mean():.{digits}f}"
    if len(scores) > 1:  # Student's 97.5% quantile, as a series in 1 / df
        t = np.polyval([1.4, 1.59, 2.556, 2.823, 2.372, 1.96], 1 / (len(scores) - 1))
        text += f" +- {t * scores.std(ddof=1) / len(scores) ** 0.5:.{digits}f}"
    return text


def print_scores(name: str, tasks: Any, run: Run, random: Array) -> None:
    bandit = name == "bandit"
    rows = [*zip(run.trials, run.task_scores, run.terminated), ("random", random[0], random[1].mean())]
    rows += [("best arm", tasks.params.max(1), 1)] if bandit else []
    print(f"{'pulls' if bandit else 'episodes':>8}  score on {len(tasks):,} new tasks, with 95% interval")
    for label, scores, reached in rows:
        goal = f"  goal reached {reached:4.0%}" if name == "mountaincar" else ""
        print(f"{label:>8}  {mean_and_interval(scores, 3 if bandit else 1):15}{goal}".rstrip())


@contextmanager
def as_command() -> Iterator[None]:
    """Bad input, divergence and Ctrl-C end in one line, not a traceback."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    use_one_core()
    try:
        yield
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)


@as_command()
def main() -> None:
    parser = Parser(description="Meta-train HMCN, freeze it, and test it on new tasks.", allow_abbrev=False)
    parser.add_argument("--json", metavar="FILE", help="write the result (default: no file)")
    parser.add_argument("--save", metavar="FILE", help="write the trained critic (default: no file)")
    parser.add_argument("--load", metavar="FILE", help="read a critic and skip stage 1 (default: train)")
    add_task_flags(parser, envs)
    add_setting_flags(parser, envs, Settings)
    flags = parser.parse_args()
    overrides = chosen(flags, Settings)
    family, test_family = envs.named(flags.task, flags.arms, flags.test_height)
    check_outputs(flags.json, flags.save, source=flags.load)

    if flags.load is None:
        critic: Learner = meta_train(family, progress=progress_line("stage 1"), **overrides)
    else:
        if flags.preset:  # it stands for all the settings of stage 1
            full = asdict(Settings.of(family, **overrides))
            overrides = {name: x for name, x in full.items() if name in overrides or name not in STAGE_2}
        critic = load(flags.load)
        critic.settings = for_stage_2(critic, overrides)
        critic.check_test(family, critic.settings)
    if flags.save:
        save(critic, flags.save)
    tasks = new_tasks(test_family, critic.settings)
    run, random = adapt(critic, tasks, progress_line("stage 2")), random_scores(tasks, critic.settings)

    print(f"HMCN on {flags.task}; stage 1 took {critic.train_steps:,} steps and {critic.train_seconds:.1f} s")
    print_scores(flags.task, tasks, run, random)
    if flags.json:
        config = asdict(critic.settings) | envs.describe(test_family)
        content = result(flags.task, config, run.trials, random[0].mean(), {"hmcn": [record(critic, run)]})
        write(flags.json, json.dumps(content).encode())
