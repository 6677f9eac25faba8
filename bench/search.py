"""The learning-rate search of each algorithm, on tuning seeds that no reported figure uses."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from hmcn.commands import jobs, tables, tasks, terminal

GRID = {
    "ac": ("ac_rate", [0.0015, 0.005, 0.015]),
    "maml": ("maml_rate", [10.0, 30.0, 100.0]),
    "mc": ("critic_rate", [0.008, 0.016, 0.032]),
    "hmcn": ("critic_rate", [0.008, 0.016, 0.032]),
}
TASKS = {"bandit": 500, "cartpole": 30}  # test tasks


@terminal.as_command()
def main() -> None:
    plan: jobs.Plan = {task: {} for task in TASKS}
    for task, n in TASKS.items():
        for algorithm, (name, rates) in GRID.items():
            for rate in rates:
                settings = {"seed": 100, "test_tasks": n, name: rate}
                plan[task][f"{algorithm}, {name} {rate:g}"] = jobs.Job(algorithm, tasks.Task(task), settings)
    results = jobs.run_plan(plan, seeds=1, workers=jobs.usable_cores())
    for task, result in results.items():
        print(f"{task}\n\n{tables.score_table(result)}\n")


if __name__ == "__main__":
    main()
