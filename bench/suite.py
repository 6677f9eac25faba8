"""Score the learners on every family, beside what blind and all-knowing policies get.

    python bench/suite.py [--families NAME ...] [--columns NAME ...] [--seeds N] [--out FILE]
    python bench/suite.py --show --out results/suite.json

The scores join those already in FILE, and the table is made of all of them.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

import hmcn
from hmcn.commands import jobs, results, tables
from hmcn.commands.tasks import Task
from hmcn.commands.terminal import as_command
from hmcn_core.scoring import greedy_scores, judge


class Family(NamedTuple):
    task: Task
    trials: tuple[int, ...] = (10,)  # the counts to show; the last is the budget
    blind: Any = ""  # the best policy that ignores the task
    known: Any = ""  # the best policy that is told the task


def task(file: str, *names: str) -> Task:
    train, *test = [f"bench/{file}.py:{name}" for name in names]
    return Task(train, test[0] if test else None)


FAMILIES = {
    "gridworld": Family(Task("gridworld"), (3, 10), -0.77, 11.07),
    "gridworld-unseen": Family(task("families", "most_goals", "other_goals"), (3, 10), "", 10.82),
    "dark-room": Family(task("families", "DarkRoom"), (20,), 0.25, 16.5),
    "bernoulli-10": Family(task("families", "BernoulliBandit"), (100,), 0.5, 0.909),
    "bernoulli-50": Family(task("families", "FiftyArms"), (100,), 0.5, 0.98),
    "linear-bandit": Family(task("families", "LinearBandit"), (50,), 0, 0.97),
    "random-mdp": Family(task("families", "RandomMDP"), (25,), 10, 21.9),
    "navigation-9": Family(task("families", "DiscreteNavigation"), (5,), -38.3, -4.2),
    "navigation": Family(Task("navigation"), (3, 10), -38.3, -0.5),
    "pendulum-3": Family(task("families", "DiscretePendulum"), (5,)),
    "pendulum": Family(task("families", "Pendulum"), (3,)),
    "pendulum-gym": Family(task("families", "gym_pendulum"), (3,)),
    "uneven-corridors": Family(task("families", "UnevenCorridors", "small_corridors")),
    "cartpole": Family(Task("cartpole"), (3, 10), 200, 200),
    "cartpole-mass": Family(Task("cartpole-mass"), (3, 10), 200, 200),
    "cartpole-reversed": Family(Task("cartpole-reversed"), (5, 10), "", 200),
    "mountaincar": Family(Task("mountaincar"), (5, 10), -71, -60.1),
    "offers": Family(task("held_out", "Offers")),
    "lock": Family(task("held_out", "Lock"), known=5),
    "reach-6": Family(task("held_out", "Reach"), blind=-27.8),
    "frozen-lakes": Family(task("held_out", "frozen_lakes"), known=1),
    "pricing": Family(task("brought", "Pricing"), (10,), 57.5, 80.2),
    "recommender": Family(task("brought", "Recommender"), (10,), 1.76, 3.44),
    "velocity": Family(task("brought", "Velocity"), (10,), -38.9, -4.5),
}
EXACT = {
    "line": Family(task("exact", "Line"), known=43),
    "cash-out": Family(task("exact", "CashOut"), blind=1),
    "corridor": Family(task("exact", "Corridor")),
    "waged-corridor": Family(task("exact", "WagedCorridor")),
    "fined-corridor": Family(task("exact", "FinedCorridor")),
    "fined-arm": Family(task("exact", "FinedArm"), known=1),
    "offset-arms": Family(task("exact", "OffsetArms")),
    "scaled-arms": Family(task("exact", "ScaledArms")),
    "rare-rich-arms": Family(task("exact", "RareRichArms")),
    "hill": Family(task("exact", "Hill"), (3,), known=1),
    "two-peaks": Family(task("exact", "TwoPeaks"), known=1),
    "orchard": Family(task("exact", "Orchard"), (10,), 12, 24),
    "currencies": Family(task("exact", "Currencies", "plain_currency")),
    "walls": Family(task("exact", "Walls")),
    "recipe": Family(task("exact", "Recipe"), (10,), 0.36, 1),
    "mine": Family(task("exact", "Mine"), (10,), 6, 18.8),
    "ledge": Family(task("untried", "Ledge"), known=100),
    "exits": Family(task("untried", "Exits"), (10,), 0.84, 1.15),
    "thermostat": Family(task("untried", "Thermostat", "plain_thermostat"), (10,), -40, -2),
    "mirror": Family(task("untried", "Mirror"), (10,), 2.3, 5),
}
LONG = {
    "cheetah-directions": Family(task("brought", "cheetah_directions"), (2,), 0),
    "cheetah-speeds": Family(task("brought", "cheetah_speeds"), (2,)),
}
COLUMNS: dict[str, tuple[str, dict]] = {
    "AC": ("ac", {}),
    "MAML": ("maml", {}),
    "HMCN": ("hmcn", {}),
    "HMCN+ untrained": ("hmcn+", dict(critic_rate=0, updates=40)),  # the updates only measure its scales
    "HMCN+": ("hmcn+", {}),
    "HMCN+, 3 x updates": ("hmcn+", {}),
}
KEPT = "seeds", "scores", "random", "best", "critic", "verdict", "solved"


class Job(jobs.Job):
    """A job that also counts the tasks that are solved, and diagnoses HMCN+ as `hmcn.diagnose` does."""

    def run(self) -> dict:
        try:
            learner = self.train()
            tasks, run, random = self.test(learner)
        except FloatingPointError as error:
            return {"diverged": str(error)}
        record = results.record(learner, tasks, run, random) | dict.fromkeys(["critic", "verdict", "solved"])
        if self.algorithm == "hmcn+" and "updates" not in self.overrides:
            greedy = greedy_scores(learner, tasks, run.embeddings, learner.settings)
            shuffled = hmcn.adapt(learner, tasks, shuffled=True).task_scores[-1]
            _, record["verdict"] = judge(run.task_scores[-1], greedy, shuffled, random)
            record["critic"] = greedy.mean()
        if (best := results.best_scores(tasks)) is not None:
            record["solved"] = np.mean(best - run.task_scores[-1] < 0.01 * (best - random))
        return record


def measure(name: str, column: str) -> Job:
    family = (FAMILIES | EXACT | LONG)[name]
    algorithm, overrides = COLUMNS[column]
    job = Job(algorithm, family.task, overrides | {"trials": family.trials[-1]})
    if column == "HMCN+, 3 x updates":
        return Job(algorithm, job.task, job.overrides | {"updates": 3 * job.check().updates})
    return job


def cell(entry: dict, trials: int, digits: int) -> str:
    """One or two seeds give no useful interval, so they show only their mean."""
    scores = np.array(entry["scores"])[:, entry["trials"].index(trials)]
    return tables.mean_and_interval(scores if len(scores) > 2 else scores.mean(keepdims=True), digits)


def table(stored: dict[str, dict], families: dict[str, Family]) -> str:
    families = {name: family for name, family in families.items() if name in stored}
    columns = [column for column in COLUMNS if any(column in stored[name] for name in families)]
    rows = []
    for name, family in families.items():
        entries = [entry for entry in stored[name].values() if entry != "diverged"]
        ours = stored[name].get("HMCN+") or entries[0]
        digits = tables.digits_of({"results": {"": ours}, "random": ours["random"]})
        for trials in family.trials:
            row = [name, trials, f"{np.mean(ours['random']):.{digits}f}", family.blind]
            for entry in map(stored[name].get, columns):
                row.append(cell(entry, trials, digits) if isinstance(entry, dict) else entry or "")
            critic = ours["critic"][0] is not None and trials == family.trials[-1]
            rows.append([*row, f"{np.mean(ours['critic']):.{digits}f}" if critic else "", family.known])
    return tables.table(["family", "trials", "random", "blind", *columns, "its critic", "known"], rows)


@as_command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [*FAMILIES, *EXACT]
    parser.add_argument("--families", nargs="+", choices=[*names, *LONG], default=names, metavar="NAME")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=["HMCN+"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=jobs.usable_cores())
    parser.add_argument("--out", type=Path, default="report/suite.json")
    parser.add_argument("--show", action="store_true", help="only print the stored scores")
    args = parser.parse_args()
    file = args.out.resolve()
    os.chdir(ROOT)  # the families' files are named from here
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    if not args.show:
        # Stored runs let it go on after a stop. They hold more than other scripts' runs, so they lie apart.
        runs = ROOT / "report/suite-runs"
        for folder in runs, file.parent:
            folder.mkdir(parents=True, exist_ok=True)
        plan: list = [{column: measure(name, column) for column in args.columns} for name in args.families]
        for name, result in zip(args.families, jobs.run_plan(plan, args.seeds, args.workers, runs)):
            stored.setdefault(name, {}).update(dict.fromkeys(result["diverged"], "diverged"))
            for column, entry in result["results"].items():
                kept = {key: entry[key] for key in KEPT}
                stored[name][column] = kept | {"trials": result["trials"], "version": hmcn.__version__}
        results.write(file, stored)
    print(table(stored, FAMILIES | LONG), table(stored, EXACT), sep="\n\n")


if __name__ == "__main__":
    main()
