"""Meta-train HMCN, freeze it, and test it on new tasks."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import numpy as np

import hmcn
from hmcn_scoring import changed_settings

from . import flags, plots, results, tables
from .jobs import Job
from .tasks import Task, name_of
from .terminal import ProgressLine, as_command

DIAGNOSED = {
    "actor": "the taught actor",
    "critic": "the critic, played greedily",
    "shuffled": "an actor taught with another task's embedding",
    "random": "the random policy",
}


def parse() -> Namespace:
    parser = flags.Parser(description=__doc__)
    flags.add_task(parser)
    flags.add_settings(parser, hmcn.Settings)
    add = parser.add_argument
    add("--diagnose", action="store_true", help="also check whether the critic infers the task")
    add("--json", metavar="FILE", help="write the result")
    add("--plot", metavar="FILE", help="draw the result, as .png, .svg or .pdf")
    add("--save", metavar="FILE", help="write the trained critic")
    add("--load", metavar="FILE", help="read a critic, and skip stage 1")
    parser.add_argument_group("about").add_argument("--version", action="version", version=hmcn.__version__)
    return parser.parse_args()


@as_command()
def main() -> None:
    args = parse()
    task = flags.task_of(args)
    job = Job("hmcn", task, flags.settings_of(args, hmcn.Settings))
    flags.check_outputs(args.json, args.plot, args.save, inputs=[args.load, *task.files()])
    if args.plot:
        plots.check(args.plot)

    # Stage 1, or a checkpoint in its place.
    critic = None if args.load is None else load(args.load, job)
    settings = job.check() if critic is None else critic.settings
    if args.diagnose and settings.test_tasks < 2:
        raise ValueError("--diagnose needs --test-tasks 2 or more")
    if critic is None:
        critic = job.train(ProgressLine("stage 1"))
    if args.save:
        hmcn.save(critic, args.save)

    # Stage 2.
    tasks, run, random = job.test(critic, ProgressLine("stage 2"))
    record = results.record(critic, tasks, run, random)
    if args.diagnose:
        record["diagnosis"] = diagnose(critic, tasks)
    result = results.gather(task, [critic.settings], {"hmcn": [record]})

    # The files come first, so that a reader who stops early, as `head` does, costs no result.
    if args.json:
        results.write(args.json, result)
    if args.plot:
        plots.save(plots.overview(result), args.plot)
    cost = f"{critic.train_steps:,} steps and {critic.train_seconds:.1f} s"
    print(f"HMCN on {results.title(result)}; stage 1 took {cost}")
    if args.load:
        print(origin(critic, task))
    digits = tables.digits_of(result)
    print_scores(tasks, run, random, digits)
    if args.diagnose:
        print_diagnosis(record["diagnosis"], digits)


def load(path: str, job: Job) -> Any:
    """Read a critic, and give it the typed settings of stage 2. Any others must be as they were."""
    critic = hmcn.load(path)
    typed = dict(job.overrides)
    if typed.pop("preset", None):  # a preset stands for all the settings of stage 1
        for name, value in asdict(job.check()).items():
            if name not in hmcn.STAGE_2:
                typed[name] = value
    critic.settings = changed_settings(critic, typed)
    return critic


def origin(critic: Any, task: Task) -> str:
    """Say what a loaded critic was trained on, which need not be what it is tested on."""
    details = dict(critic.trained_on)
    details.pop("retired_settings", None)
    family = details.pop("family", "a task that its file does not name")
    name = details.pop("task", family)
    listed = ", ".join(f"{key} {value}" for key, value in details.items())
    tested = f"{name_of(task.tested)} (seed {critic.settings.seed})"
    return f"The loaded critic was trained on {name} ({listed}), and is tested on {tested}."


def diagnose(critic: Any, tasks: Any) -> dict[str, Any]:
    """Return the critic's diagnosis as plain values, for the result file."""
    diagnosis = hmcn.diagnose(critic, tasks)
    scores = {name: float(getattr(diagnosis, name)) for name in DIAGNOSED}
    return scores | {"inferred": bool(diagnosis.inferred), "verdict": diagnosis.verdict}


def print_scores(tasks: Any, run: Any, random: np.ndarray, digits: int) -> None:
    """Print the learning curve. Its intervals are over the test tasks, for this one critic."""
    is_bandit = tasks.horizon == 1 and getattr(tasks, "n_actions", None) is not None
    termination = getattr(tasks, "termination", None)

    def print_row(label: Any, scores: np.ndarray, note: str = "") -> None:
        shown = tables.mean_and_interval(scores, digits)
        print(f"{label:>8}  {shown:15}  {note}".rstrip())

    unit = "pulls" if is_bandit else "episodes"
    print(f"{unit:>8}  score on {len(tasks):,} new tasks, with 95% interval")
    for trials, scores, share in zip(run.trials, run.task_scores, run.terminated):
        print_row(trials, scores, f"{termination} {share:4.0%}" if termination else "")
    print_row("random", random)
    best = results.best_scores(tasks)
    if best is not None:
        print_row("best arm" if is_bandit else "best", best)


def print_diagnosis(diagnosis: dict[str, Any], digits: int) -> None:
    print()
    for name, meaning in DIAGNOSED.items():
        print(f"{name:>8}  {diagnosis[name]:<15.{digits}f}  {meaning}")
    print(diagnosis["verdict"])
