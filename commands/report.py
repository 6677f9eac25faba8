"""The report on the paper's experiments, with the published numbers beside ours.

Each section is a function that returns its paragraphs.
"""

import json
from pathlib import Path

import numpy as np

from .results import NAMES, Result
from .tables import mean_and_interval, score_table, table, welch_table, welch_tests

PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_bytes())  # by experiment
BANDITS = "bandit-2", "bandit-4", "bandit-6"
POLES = "cartpole", "cartpole-mass"


def paper(results: dict, command: str, rough: bool) -> str:
    """Write the report on the results of `paper.plan`, by experiment."""
    seeds = results["cartpole"]["results"]["hmcn"]["seeds"]
    parts = [
        "# The paper's experiments, rerun",
        f"Written by `{command}`. Each figure of ours is a mean over {len(seeds)} seeds with its 95% "
        "interval; a number in brackets is the published one. A curve mean is the mean of a seed's scores "
        "after 0 to 5 trials and every multiple of 5.",
    ]
    if rough:
        parts += ["**This quick report is rough:** it comes from few seeds and shortened training."]
    rows = [
        [name, f"{results[name]['config']['updates']:,} ({PUBLISHED[name]['updates']})"] for name in results
    ]
    parts += "## Budgets", table(["", "updates of HMCN and Meta-Critic"], rows)
    parts += bandits(results)
    for task in POLES:
        parts += poles(results[task], PUBLISHED[task])
    parts += t_tests(results)
    for name in results:
        if "depth" in name:
            parts += depths(results[name], PUBLISHED[name])
    return "\n\n".join(parts) + "\n"


def beside(ours: str, published: dict, name: str) -> str:
    return f"{ours} ({published[name]})" if name in published else ours


def bandits(results: dict) -> list:
    rows = []
    for task in BANDITS:
        result = results[task]
        for pulls, published in PUBLISHED[task]["pulls"].items():
            column = result["trials"].index(int(pulls))
            row = [result["config"]["arms"], pulls, f"{result['random']:.3f}"]
            for name, entry in result["results"].items():
                scores = np.array(entry["scores"])[:, column]
                row.append(beside(mean_and_interval(scores, 3), published, name))
            rows.append([*row, published["optimum"]])
    return [
        "## Table 3: bandits",
        table(["arms", "pulls", "random", *map(NAMES.get, result["results"]), "optimum"], rows),
        f"The optimum bounds the expected score. Each seed has {result['config']['test_tasks']:,} test "
        "tasks, the same for all algorithms, so their luck moves a whole row up or down.",
    ]


def poles(result: Result, published: dict) -> list:
    return [
        f"## Table {published['table']} and Figure {published['figure']}: `{result['task']}`",
        score_table(result),
        table(["published", "score", "SD over runs"], published["rows"]),
        f"![Learning curves on {result['task']}](figure-{published['figure']}.png)",
    ]


def t_tests(results: dict) -> list:
    rivals = ["ac", "maml", "mc"]
    rows = []
    for task in POLES + BANDITS:
        tests = welch_tests(results[task], "hmcn", rivals, "greater")
        for name in rivals:
            curve = f"{tests[name, 'curve mean'].pvalue:.2g}"
            final = beside(f"{tests[name, 'final'].pvalue:.2g}", PUBLISHED[task].get("p", {}), name)
            rows.append([task, f"HMCN > {NAMES[name]}", curve, final])
    return [
        "## Table 7: t-tests",
        "One-sided Welch tests over seeds, with Holm's correction for the six tests of each task.",
        table(["task", "claim", "p, curve mean", "p, final score"], rows),
    ]


def depths(result: Result, published: dict) -> list:
    return [
        f"## Figure {published['figure']}: hidden layers of the {published['net']}",
        "Mountain car at height 0.5. The best possible is -60.1; the paper gives no numbers.",
        score_table(result),
        "Two-sided Welch tests, with Holm's correction:",
        welch_table(result, max(result["results"])),  # the deepest against the others
        f"![Learning curves by depth](figure-{published['figure']}.png)",
    ]
