"""Score the algorithms on every family, beside what blind and all-knowing policies get.

    python bench/suite.py [--families NAME ...] [--algos ...] [--seeds N] [--out DIR]
    python bench/suite.py --ablate [--families NAME ...]
    python bench/suite.py --show --out results/suite

Each family and algorithm leaves a result file in DIR, and the table is made of all that lie there.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

import hmcn_scoring
from hmcn.commands import jobs, results, subcommands, tables
from hmcn.commands.tasks import Task
from hmcn.commands.terminal import as_command


class Family(NamedTuple):
    task: Task
    trials: tuple[int, ...]  # the counts to show; the last is the budget
    blind: Any = ""  # the best policy that ignores the task
    known: Any = ""  # the best policy that is told the task


def standard(name: str) -> Task:
    return Task(f"bench/families.py:{name}")


def held_out(name: str) -> Task:
    return Task(f"bench/held_out.py:{name}")


UNSEEN = Task("bench/families.py:most_goals", "bench/families.py:other_goals")
UNEVEN = Task("bench/families.py:UnevenCorridors", "bench/families.py:small_corridors")
FAMILIES = {
    "gridworld": Family(Task("gridworld"), (3, 10), -0.77, 11.07),
    "gridworld-unseen": Family(UNSEEN, (3, 10), "", 10.82),
    "dark-room": Family(standard("DarkRoom"), (20,), 0.25, 16.5),
    "bernoulli-10": Family(standard("BernoulliBandit"), (100,), 0.5, 0.909),
    "bernoulli-50": Family(standard("FiftyArms"), (100,), 0.5, 0.98),
    "linear-bandit": Family(standard("LinearBandit"), (50,), 0, 0.97),
    "random-mdp": Family(standard("RandomMDP"), (25,), 10, 21.9),
    "navigation-9": Family(standard("DiscreteNavigation"), (5,), -38.3, -4.2),
    "navigation": Family(Task("navigation"), (3, 10), -38.3, -0.5),
    "pendulum-3": Family(standard("DiscretePendulum"), (5,)),
    "pendulum": Family(standard("Pendulum"), (3,)),
    "pendulum-gym": Family(standard("gym_pendulum"), (3,)),
    "uneven-corridors": Family(UNEVEN, (10,)),
    "cartpole": Family(Task("cartpole"), (3,), 200, 200),
    "cartpole-mass": Family(Task("cartpole-mass"), (3,), 200, 200),
    "cartpole-reversed": Family(Task("cartpole-reversed"), (5,), "", 200),
    "mountaincar": Family(Task("mountaincar"), (5,), -71, -60.1),
    "offers": Family(held_out("Offers"), (10,)),
    "lock": Family(held_out("Lock"), (10,), "", 5),
    "reach-6": Family(held_out("Reach"), (10,), -27.8),
    "frozen-lakes": Family(held_out("frozen_lakes"), (10,), "", 1),
}
ABLATED = "gridworld", "linear-bandit", "navigation", "pendulum-3", "cartpole-reversed", "mountaincar"
SHORT = dict(seed=100, updates=300, test_tasks=42)  # an ablation has many rows
SINGLY = "scaled sines regression myopia trace gap momentum orthogonal decay"
SINGLY += " sticky guided imitate kept_states"
JOINTLY = "sizes inputs targets optimiser exploration teaching"


class Job(jobs.Job):
    """A job that also scores the critic, played greedily."""

    def run(self) -> results.Record:
        learner = self.train()
        tasks, run, random = self.test(learner)
        record = results.record(learner, tasks, run, random)
        if self.algorithm == "hmcn":
            greedy = hmcn_scoring.greedy_scores(learner, tasks, run.embeddings, learner.settings)
            record["critic"] = greedy.mean()
        return record


def run_suite(name: str, args: argparse.Namespace) -> None:
    family = FAMILIES[name]
    for algorithm in args.algos:
        job = Job(algorithm, family.task, {"trials": family.trials[-1]})
        result = jobs.run_entries({algorithm: job}, args.seeds, args.workers)
        results.write(args.out / f"{name}.{algorithm}.json", result)


def run_ablation(name: str, args: argparse.Namespace) -> None:
    """Sizes and rates are taken away only with their groups."""
    family = FAMILIES[name]
    default = jobs.Job("hmcn", family.task, SHORT | {"trials": family.trials[0]})
    rows = ["default", "shuffled embeddings", "untrained critic"]
    rows += [f"paper's {setting}" for setting in SINGLY.split()]
    rows += [f"paper's {group}, jointly" for group in JOINTLY.split()]
    possible = subcommands.ablations(default)
    entries = {row: possible[row] for row in rows}
    results.write(args.out / f"{name}.ablation.json", jobs.run_entries(entries, args.seeds, args.workers))


def suite_table(folder: Path) -> str:
    rows = []
    for name, family in FAMILIES.items():
        files = {algorithm: folder / f"{name}.{algorithm}.json" for algorithm in results.NAMES}
        found = {algorithm: results.read(file) for algorithm, file in files.items() if file.exists()}
        if not found:
            continue
        *_, last = found.values()
        digits = tables.digits_of(last)
        for trials in family.trials:
            cells = dict.fromkeys([*results.NAMES, "critic"], "")
            for algorithm, result in found.items():
                entry = result["results"][algorithm]
                scores = np.array(entry["scores"])[:, result["trials"].index(trials)]
                cells[algorithm] = tables.mean_and_interval(scores, digits)
                if "critic" in entry and trials == family.trials[-1]:
                    cells["critic"] = f"{np.mean(entry['critic']):.{digits}f}"
            seconds = f"{np.mean(entry['train_seconds']):.0f}"
            random = f"{last['random']:.{digits}f}"
            rows.append([name, trials, random, family.blind, *cells.values(), family.known, seconds])
    head = ["family", "trials", "random", "blind", *results.NAMES.values(), "its critic", "known", "seconds"]
    return tables.table(head, rows)


def ablation_table(folder: Path) -> str:
    files = {name: folder / f"{name}.ablation.json" for name in FAMILIES}
    found = {name: results.read(file) for name, file in files.items() if file.exists()}
    rows: dict[str, list[str]] = {}
    for result in found.values():
        digits = tables.digits_for([result["random"], *result["results"]["default"]["scores"][0]])
        for row in result["results"]:
            final = tables.metrics(result, row)["final"]
            rows.setdefault(row, [row]).append(tables.mean_and_interval(final, digits))
    return tables.table(["", *found], list(rows.values()))


@as_command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, metavar="NAME", help=" ".join(FAMILIES))
    parser.add_argument("--algos", nargs="+", choices=results.NAMES, default=list(results.NAMES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=jobs.usable_cores())
    parser.add_argument("--out", type=Path, default="report/suite")
    parser.add_argument("--ablate", action="store_true", help="take the default's departures away")
    parser.add_argument("--show", action="store_true", help="only print the table of stored results")
    args = parser.parse_args()
    args.out = args.out.resolve()
    os.chdir(ROOT)  # the families' files are named from here
    if not args.show:
        args.out.mkdir(parents=True, exist_ok=True)
        run = run_ablation if args.ablate else run_suite
        for name in args.families or (ABLATED if args.ablate else FAMILIES):
            run(name, args)
    print(ablation_table(args.out) if args.ablate else suite_table(args.out))


if __name__ == "__main__":
    main()
