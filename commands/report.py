"""The report on the paper's experiments, with the published numbers beside ours.

Each section is a function that returns its paragraphs.
"""

from itertools import zip_longest

import numpy as np

from .results import NAMES, Result
from .tables import digits_of, mean_and_interval, metrics, score_table, table, welch_tests

Results = dict[str, Result]  # by experiment

# As published by Xu, Cao and Chen (2019), in the order of NAMES. bench/limits.py gives the optima.
TABLE_3 = {  # (arms, pulls): published scores, exact optimum
    (2, 5): ([0.60, 0.63, 0.70, 0.71], 0.7143),
    (2, 10): ([0.60, 0.65, 0.70, 0.72], 0.7273),
    (2, 15): ([0.60, 0.65, 0.70, 0.72], 0.7353),
    (4, 10): ([0.35, 0.37, 0.38, 0.39], 0.4493),
    (4, 15): ([0.36, 0.37, 0.39, 0.40], 0.4682),
    (4, 20): ([0.36, 0.38, 0.39, 0.41], 0.4795),
    (6, 15): ([0.20, 0.26, 0.26, 0.28], 0.3262),
    (6, 20): ([0.21, 0.27, 0.27, 0.29], 0.3405),
    (6, 25): ([0.21, 0.27, 0.28, 0.30], 0.3508),
}
POLES = {  # task: its table, the random score, the scores, and their standard deviations
    "cartpole": (5, 9.6, [71.1, 132.5, 145.2, 166.2], [4.6, 4.2, 4.9, 3.4]),
    "cartpole-mass": (6, 9.2, [67.8, 106.3, 118.8, 134.0], [3.7, 2.9, 3.3, 2.5]),
}
TABLE_7 = {
    "cartpole": {"ac": 1.02e-11, "maml": 9.78e-07, "mc": 1.25e-04},
    "cartpole-mass": {"ac": 6.07e-10, "maml": 2.24e-06, "mc": 4.75e-05},
}
FIGURES = {"cartpole": 4, "cartpole-mass": 5, "depth-actor": 6, "depth-meta": 7}
UPDATES = {"bandit": 20_000, "cartpole": 100_000, "cartpole-mass": 100_000, "mountaincar": 6_000_000}
BEST_CAR = -60.1
BANDITS = "bandit-2", "bandit-4", "bandit-6"


def paper(results: Results, command: str, rough: bool) -> str:
    """Write the report on the results of `paper.plan`."""
    seeds = results["cartpole"]["results"]["hmcn"]["seeds"]
    parts = [
        "# The paper's experiments, rerun",
        f"Written by `{command}`. Each figure of ours is a mean over {len(seeds)} seeds with its 95% "
        "interval; the published number follows in brackets. A curve mean is the mean of a seed's scores "
        "after 0 to 5 trials and every multiple of 5.",
    ]
    if rough:
        parts += ["**This quick report is rough:** it comes from few seeds and shortened training."]
    parts += budgets(results)
    parts += bandits(results)
    for task in POLES:
        parts += poles(results, task)
    parts += t_tests(results)
    for name, net in ("depth-actor", "actor"), ("depth-meta", "meta-critic"):
        if name in results:
            parts += depths(results, name, net)
    return "\n\n".join(parts) + "\n"


def budgets(results: Results) -> list[str]:
    rows = []
    for name, result in results.items():
        rows.append([name, f"{result['config']['updates']:,} ({UPDATES[result['task']]:,})"])
    return ["## Budgets", table(["", "updates of HMCN and Meta-Critic"], rows)]


def beside(ours: str, published: float | None, digits: int = 1) -> str:
    return ours if published is None else f"{ours} ({published:.{digits}f})"


def bandits(results: Results) -> list[str]:
    rows = []
    for (arms, pulls), (published, best) in TABLE_3.items():
        result = results[f"bandit-{arms}"]
        column = result["trials"].index(pulls)
        row = [arms, pulls, f"{result['random']:.3f}"]
        for entry, theirs in zip_longest(result["results"].values(), published):
            scores = np.array(entry["scores"])[:, column]
            row.append(beside(mean_and_interval(scores, 3), theirs, 2))
        rows.append([*row, best])
    return [
        "## Table 3: bandits",
        table(["arms", "pulls", "random", *map(NAMES.get, result["results"]), "optimum"], rows),
        f"The optimum bounds the expected score. Each seed has {result['config']['test_tasks']:,} test "
        "tasks, the same for all algorithms, so their luck moves a whole row up or down.",
    ]


def poles(results: Results, task: str) -> list[str]:
    table_number, random, scores, deviations = POLES[task]
    result = results[task]
    digits = digits_of(result)
    rows = []
    for name, score, deviation in zip_longest(result["results"], scores, deviations):
        curve, final = metrics(result, name).values()
        row = [
            NAMES[name],
            mean_and_interval(curve, digits),
            beside(mean_and_interval(final, digits), score),
            beside(f"{final.std(ddof=1):.1f}", deviation),
            f"{np.mean(result['results'][name]['train_steps']):,.0f}",
        ]
        rows.append(row)
    rows.append(["random", "", f"{result['random']:.1f} ({random})", "", ""])
    head = ["", "curve mean", f"after {result['trials'][-1]} episodes", "SD over seeds", "stage 1 steps"]
    return [
        f"## Table {table_number} and Figure {FIGURES[task]}: `{task}`",
        table(head, rows),
        f"![Learning curves on {task}](figure-{FIGURES[task]}.png)",
    ]


def t_tests(results: Results) -> list[str]:
    rows = []
    for task in *POLES, *BANDITS:
        entries = {name: entry for name, entry in results[task]["results"].items() if name != "hmcn+"}
        tests = welch_tests({"results": entries}, "hmcn", "greater")
        for name in "ac", "maml", "mc":
            curve = f"{tests[name, 'curve mean'].pvalue:.2g}"
            final = f"{tests[name, 'final'].pvalue:.2g}"
            if task in TABLE_7:
                final += f" ({TABLE_7[task][name]:.2e})"
            rows.append([task, f"HMCN > {NAMES[name]}", curve, final])
    return [
        "## Table 7: t-tests",
        "One-sided Welch tests over seeds, with Holm's correction for the six tests of each task.",
        table(["task", "claim", "p, curve mean", "p, final score"], rows),
    ]


def depths(results: Results, name: str, net: str) -> list[str]:
    tests = welch_tests(results[name], list(results[name]["results"])[-1], "greater")
    rows = [[*key, f"{test.pvalue:.2g}"] for key, test in tests.items()]
    return [
        f"## Figure {FIGURES[name]}: hidden layers of the {net}",
        f"Mountain car at height 0.5. The best possible is {BEST_CAR}; the paper gives no numbers.",
        score_table(results[name]),
        "One-sided Welch tests of depth 3 against the others, with Holm's correction for the four:",
        table(["depth 3 >", "figure", "p"], rows),
        f"![Learning curves by depth](figure-{FIGURES[name]}.png)",
    ]
