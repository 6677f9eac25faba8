"""The plan of the paper's experiments, and the folder that they fill."""

from argparse import Namespace
from pathlib import Path

from hmcn_core import checkpoints, require

from . import baselines, flags, jobs, plots, report, results
from .tasks import Task


def plan(overrides: dict, quick: bool) -> dict:
    """List the paper's experiments. The typed `overrides` win over the budgets that are set here."""

    def side_by_side(task: Task, **own: int) -> jobs.Jobs:
        entries = jobs.side_by_side(everyone, task, own | overrides)
        return {name: shortened(entries[name], overrides) for name in entries} if quick else entries

    preset = overrides.get("preset") == "paper"
    everyone = list(baselines.ALGORITHMS)[: 4 if preset else 5]
    experiments = {f"bandit-{arms}": side_by_side(Task("bandit", arms=arms)) for arms in (2, 4, 6)}
    for pole in report.POLES:
        experiments[pole] = side_by_side(Task(pole), trials=50, adapt_steps=32)
    if not preset or "updates" in overrides:  # the preset's own budget is too short for the car to learn
        car = side_by_side(Task("mountaincar"))["hmcn"]
        for net in "actor", "meta":
            entries = {f"{net} depth {depth}": car.but(**{f"{net}_depth": depth}) for depth in (1, 2, 3)}
            experiments[f"depth-{net}"] = entries
    return experiments


def shortened(job: jobs.Job, typed: dict) -> jobs.Job:
    """Cut the budgets that were not typed. A bandit keeps its pulls, which Table 3 needs."""
    settings = job.check()
    names = {"updates", "maml_updates", "test_tasks", "" if job.task.train == "bandit" else "trials"}
    cut = names.intersection(settings.about()).difference(typed)
    return job.but(**{name: max(1, getattr(settings, name) // 10) for name in cut})


def paper(args: Namespace) -> None:
    """Rerun every experiment of the paper into one report. Run it again to go on after a stop."""
    seeds = (2 if args.quick else 10) if args.seeds is None else args.seeds
    require(seeds > 1, "the report's intervals and tests need --seeds 2 or more")
    overrides = flags.settings_of(args)
    for name in "trials", "actor_depth", "meta_depth":
        require(name not in overrides, f"the paper's experiments set {name} themselves")
    experiments = plan(overrides, args.quick)
    folder = Path(args.out).expanduser()
    plots.check("figure.png", "plot")
    store = folder / "runs"
    store.mkdir(parents=True, exist_ok=True)
    page = folder / "report.md"
    checkpoints.check_writable(page)

    found = dict(zip(experiments, jobs.run_plan(experiments.values(), seeds, args.workers, store)))

    for name, result in found.items():
        require(not result["diverged"], f"in {name}, these diverged: {result['diverged']}")
        results.write(folder / f"{name}.json", result)
        if number := report.PUBLISHED[name].get("figure"):
            plots.save(plots.overview(result, brief=True), folder / f"figure-{number}.png")
    text = report.paper(found, f"python experiments.py {args.line}", args.quick)
    checkpoints.write(page, text.encode())
    print(f"wrote {page}")
