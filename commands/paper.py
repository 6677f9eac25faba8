"""The plan of the paper's experiments, and the folder that they fill."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import hmcn_files
from hmcn_rollouts import require

from . import flags, jobs, plots, report, results
from .jobs import Job, Overrides, Plan
from .tasks import Task


def plan(overrides: Overrides, quick: bool) -> Plan:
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


def quick_budgets(job: Job) -> Overrides:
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


def paper(args: Namespace) -> None:
    """Rerun every experiment of the paper into one report. Run it again to go on after a stop."""
    seeds = args.seeds
    if seeds is None:
        seeds = 2 if args.quick else 10
    require(seeds > 1, "the report's intervals and tests need --seeds 2 or more")
    overrides = flags.settings_of(args)
    for name in "trials", "actor_depth", "meta_depth":
        require(name not in overrides, f"the paper's experiments set {name} themselves")
    experiments = plan(overrides, args.quick)
    folder = Path(args.out).expanduser()
    plots.check("figure.png")
    store = folder / "runs"
    store.mkdir(parents=True, exist_ok=True)
    hmcn_files.check_writable(folder / "report.md")

    found = jobs.run_plan(experiments, seeds, args.workers, store)

    for name, result in found.items():
        results.write(folder / f"{name}.json", result)
    for name, number in report.FIGURES.items():
        entries = dict(found[name]["results"])
        if longer := found.get(f"{name}-ac"):
            entries["AC, longer"] = longer["results"]["AC, longer"] | {"trials": longer["trials"]}
        figure = plots.overview(found[name] | {"task": name, "results": entries}, brief=True)
        plots.save(figure, folder / f"figure-{number}.png")
    text = report.paper(found, f"python experiments.py {args.line}", args.quick)
    hmcn_files.write(folder / "report.md", text.encode())
    print(f"wrote {folder / 'report.md'}")
