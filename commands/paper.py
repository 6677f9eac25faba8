"""The plan of the paper's experiments, and the folder that they fill."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import hmcn_files

from . import jobs, plots, report, results
from .jobs import Job, Plan
from .tasks import Task


def plan(overrides: dict[str, Any], quick: bool) -> Plan:
    """List the paper's experiments. The typed `overrides` win over the budgets that are set here."""

    def job(algorithm: str, task: Task, **own: Any) -> Job:
        if quick:
            own |= quick_budgets(Job("hmcn", task, own | overrides))
        return Job(algorithm, task, own | overrides)

    experiments: Plan = {}
    for arms in 2, 4, 6:
        bandit = Task("bandit", arms=arms)
        experiments[f"bandit-{arms}"] = {name: job(name, bandit) for name in results.NAMES}

    for pole in report.POLES:
        budget = {"trials": 50}
        if overrides.get("preset") == "paper" and not quick:  # each of these runs takes minutes
            budget |= {"updates": report.UPDATES[pole], "max_steps": 10**8}
        experiments[pole] = {name: job(name, Task(pole), **budget) for name in results.NAMES}
        longer = job("ac", Task(pole), trials=200, test_tasks=20)
        experiments[f"{pole}-ac"] = {"AC, longer": longer}

    for net in "actor", "meta":
        entries = {}
        for depth in 1, 2, 3:
            layers = {f"{net}_depth": depth}
            entries[f"depth {depth}"] = job("hmcn", Task("mountaincar"), **layers)
        experiments[f"depth-{net}"] = entries
    return experiments


def quick_budgets(job: Job) -> dict[str, int]:
    """Cut a job's budgets down. A bandit keeps its pulls, which are cheap and which Table 3 needs."""
    settings = job.check()
    budgets = {
        "updates": max(1, settings.updates // 5),
        "test_tasks": max(1, settings.test_tasks // 5),
        "maml_updates": 2,
    }
    if job.task.train != "bandit":
        budgets["trials"] = max(1, settings.trials // 10)
    return budgets


def reproduce(folder: Path, overrides: dict[str, Any], seeds: int, workers: int, quick: bool) -> None:
    """Run the plan, and write its result files, its figures and the report into `folder`."""
    if seeds < 2:
        raise ValueError("the report's intervals and tests need --seeds 2 or more")
    for name in "trials", "actor_depth", "meta_depth":
        if name in overrides:
            raise ValueError(f"the paper's experiments set {name} themselves")
    experiments = plan(overrides, quick)
    plots.check("figure.png")
    store = folder / "runs"
    store.mkdir(parents=True, exist_ok=True)
    hmcn_files.check_writable(folder / "report.md")

    found = jobs.run_plan(experiments, seeds, workers, store)

    for name, result in found.items():
        results.write(folder / f"{name}.json", result)
    for name, number in report.FIGURES.items():
        more = [found[f"{name}-ac"]] if name in report.POLES else []
        figure = plots.curves(found[name] | {"task": name}, *more)
        plots.save(figure, folder / f"figure-{number}.png")
    command = command_line(overrides | {"seeds": seeds}, quick)
    text = report.paper(found, command, quick)
    hmcn_files.write(folder / "report.md", text.encode())


def command_line(typed: dict[str, Any], quick: bool) -> str:
    """Spell out the command that would write this report again."""
    words = ["python experiments.py paper"]
    for name, value in typed.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words.append(f"--{flag} {value}")
    if quick:
        words.append("--quick")
    return " ".join(words)
