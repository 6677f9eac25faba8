"""The learning-rate search of each algorithm, on tuning seeds that no reported figure uses."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from hmcn.commands import report, single

import experiments

GRID = {
    "ac": ("ac_rate", [0.003, 0.01, 0.03]),
    "maml": ("maml_rate", [3.0, 30.0, 100.0]),
    "mc": ("critic_rate", [0.004, 0.008, 0.016]),
    "hmcn": ("critic_rate", [0.004, 0.008, 0.016]),
}
TASKS = {"bandit": 1000, "cartpole": 30}  # test tasks


@single.as_command()
def main() -> None:
    plan = {
        task: {
            f"{algorithm}, {name} {rate:g}": experiments.Job(
                algorithm, (task, None, None), {"seed": 100, "test_tasks": n, name: rate}
            )
            for algorithm, (name, rates) in GRID.items()
            for rate in rates
        }
        for task, n in TASKS.items()
    }
    results = experiments.run_plan(plan, seeds=2, workers=os.cpu_count() or 1)
    rows = []
    for entry in plan["bandit"]:
        figures = [(r, x) for r in results.values() for x in report.figures(r, entry).values()]
        rows.append([entry, *(report.number(r, x.mean()) for r, x in figures)])
    print(report.table(["", *(f"{task}, {x}" for task in TASKS for x in ("curve mean", "final"))], rows))


if __name__ == "__main__":
    main()
