"""The plan of the paper's experiments, and the folder that they fill."""

from argparse import Namespace
from pathlib import Path

from hmcn_core import checkpoints, require

from . import baselines, flags, jobs, plots, report, results
from .jobs import Job, Overrides, Plan
from .tasks import Task


def plan(overrides: Overrides, quick: bool) -> Plan:
    """List the paper's experiments. The typed `overrides` win over the budgets that are set here."""

    def side_by_side(algorithms: list[str], task: Task, **own: int) -> dict[str, Job]:
        entries = jobs.side_by_side(everyone, task, own | overrides)
        return {name: shortened(entries[name], overrides) if quick else entries[name] for name in algorithms}

    preset = overrides.get("preset") == "paper"
    everyone = list(baselines.ALGORITHMS)[: 4 if preset else 5]
    experiments: Plan = {}
    for arms in 2, 4, 6:
        experiments[f"bandit-{arms}"] = side_by_side(everyone, Task("bandit", arms=arms))
    for pole in report.POLES:
        experiments[pole] = side_by_side(everyone, Task(pole), trials=50, adapt_steps=32)
    if not preset or "updates" in overrides:  # the preset's own budget is too short for the car to learn
        for net in "actor", "meta":
            entries = {}
            for depth in 1, 2, 3:
                layers = {f"{net}_depth": depth}
                entries[f"{net} depth {depth}"] = side_by_side(["hmcn"], Task("mountaincar"), **layers)[
                    "hmcn"
                ]
            experiments[f"depth-{net}"] = entries
    return experiments


def shortened(job: Job, typed: Overrides) -> Job:
    """Cut the budgets that were not typed. A bandit keeps its pulls, which Table 3 needs."""
    settings = job.check()
    names = {"updates", "maml_updates", "test_tasks", "" if job.task.train == "bandit" else "trials"}
    cut = names.intersection(settings.about()).difference(typed)
    return job.but(**{name: max(1, getattr(settings, name) // 10) for name in cut})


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
    checkpoints.check_writable(folder / "report.md")

    found = jobs.run_plan(experiments, seeds, args.workers, store)

    for name, result in found.items():
        require(not result["diverged"], f"in {name}, these diverged: {result['diverged']}")
        results.write(folder / f"{name}.json", result)
        if name in report.FIGURES:
            plots.save(plots.overview(result, brief=True), folder / f"figure-{report.FIGURES[name]}.png")
    text = report.paper(found, f"python experiments.py {args.line}", args.quick)
    checkpoints.write(folder / "report.md", text.encode())
    print(f"wrote {folder / 'report.md'}")
