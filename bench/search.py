"""The learning-rate search of each algorithm, on tuning seeds that no reported figure uses."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from hmcn.commands import jobs, tables, tasks, terminal

GRID = {
    "ac": ("ac_rate", [0.003, 0.01, 0.03]),
    "maml": ("maml_rate", [3.0, 30.0, 100.0]),
    "mc": ("critic_rate", [0.004, 0.008, 0.016]),
    "hmcn": ("critic_rate", [0.004, 0.008, 0.016]),
}
TASKS = {"bandit": 1000, "cartpole": 30}  # test tasks


@terminal.as_command()
def main() -> None:
    plan = {
        task: {
            f"{algorithm}, {name} {rate:g}": jobs.Job(
                algorithm, tasks.Task(task), {"seed": 100, "test_tasks": n, name: rate}
            )
            for algorithm, (name, rates) in GRID.items()
            for rate in rates
        }
        for task, n in TASKS.items()
    }
    results = jobs.run_plan(plan, seeds=2, workers=jobs.usable_cores())
    rows = []
    for entry in plan["bandit"]:
        figures = [(r, x) for r in results.values() for x in tables.figures(r, entry).values()]
        rows.append([entry, *(f"{x.mean():.{tables.digits_of(r)}f}" for r, x in figures)])
    print(tables.table(["", *(f"{task}, {x}" for task in TASKS for x in ("curve mean", "final"))], rows))


if __name__ == "__main__":
    main()
