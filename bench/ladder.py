"""Go from `--preset paper` to HMCN's default a step at a time. Each row adds to the one above.

python bench/ladder.py [SEEDS] [WORKERS]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

from hmcn.commands import jobs, results, tables
from hmcn.commands.tasks import Task

TASKS = {  # with the trials after which the paper's score is known or reached
    "4 arms, 20 pulls": (Task("bandit", arms=4), 20),
    "6 arms, 25 pulls": (Task("bandit", arms=6), 25),
    "cartpole, 10 episodes": (Task("cartpole"), 10),
}
STEPS = {  # the settings that take the default's value
    "the preset, cut to the default's updates": "updates",
    "+ rates, their schedule, teaching steps": "critic_rate actor_rate adapt_rate decay adapt_steps",
    "+ standard inputs, products, sticky actions": "scaled sticky",
    "+ new tasks, L, m: the paper's nets remain": "train_tasks actors life segment",
    "+ other widths: the default": "basic_width basic_outputs task_width embedding meta_width",
}


def main(seeds: int = 2, workers: int = jobs.usable_cores()) -> None:
    plan: dict[str, jobs.Jobs] = {}
    for name, (task, _) in TASKS.items():
        job = jobs.Job("hmcn", task, {"preset": "paper"})
        default = jobs.Job("hmcn", task, {}).check()
        plan[name] = {}
        for step, settings in STEPS.items():
            job = job.but(**{setting: getattr(default, setting) for setting in settings.split()})
            plan[name][step] = job
    store = ROOT / "report/runs"
    store.mkdir(parents=True, exist_ok=True)
    found = jobs.run_plan(plan.values(), seeds, workers, store)

    scores: dict[str, dict] = {step: {} for step in STEPS}
    rows = [[step] for step in STEPS]
    for name, result in zip(plan, found):
        column = result["trials"].index(TASKS[name][1])
        for row, (step, entry) in zip(rows, result["results"].items()):
            scores[step][name] = [curve[column] for curve in entry["scores"]]
            row.append(" / ".join(f"{score:.{tables.digits_of(result)}f}" for score in scores[step][name]))
    results.write(ROOT / "report/ladder.json", scores)
    print(tables.table(["HMCN", *TASKS], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
