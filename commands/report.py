"""Result files as Markdown tables, and the paper's report from them. The unit is always the seed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import hmcn.stats as stats
import numpy as np

NAMES = {"ac": "AC", "maml": "MAML", "mc": "Meta-Critic", "hmcn": "HMCN"}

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


def table(head: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[str(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def interval(per_seed: np.ndarray) -> tuple[float, float]:
    return stats.t_interval(per_seed) if len(per_seed) > 1 else (per_seed[0], np.nan)


def number(result: dict, x: float) -> str:
    return f"{x:.{3 if result['task'] == 'bandit' else 1}f}"


def cell(result: dict, per_seed: np.ndarray) -> str:
    mean, half = interval(per_seed)
    return number(result, mean) + (f" +- {number(result, half)}" if len(per_seed) > 1 else "")


def after(result: dict, name: str, trials: int) -> np.ndarray:
    return np.array(result["results"][name]["scores"])[:, result["trials"].index(trials)]


def figures(result: dict, name: str) -> dict[str, np.ndarray]:
    """For each seed, the mean of its learning curve and its final score."""
    scores = np.array(result["results"][name]["scores"])
    return {"curve mean": scores.mean(1), "final": scores[:, -1]}


def lines(result: dict) -> dict[str, np.ndarray]:
    """What `plots.curves` draws."""
    bands = {name: [interval(x) for x in np.transpose(r["scores"])] for name, r in result["results"].items()}
    return {
        NAMES.get(name, name): np.vstack([result["trials"], np.transpose(b)]) for name, b in bands.items()
    }


def welch_tests(result: dict, first: str, alternative: str = "two-sided") -> dict[tuple, stats.TTest]:
    """Test `first` against each other entry, by (entry, figure). The p-values are Holm's."""
    tests = {
        (name, figure): stats.welch_ttest(ours, figures(result, name)[figure], alternative)
        for name in result["results"]
        for figure, ours in figures(result, first).items()
        if name != first
    }
    adjusted = stats.holm([test.pvalue for test in tests.values()])
    return {key: test._replace(pvalue=p) for (key, test), p in zip(tests.items(), adjusted)}


def score_table(result: dict) -> str:
    rows = []
    for name, runs in result["results"].items():
        both = figures(result, name)
        cost = f"{np.mean(runs['train_steps']):,.0f}", f"{np.mean(runs['train_seconds']):.1f}"
        scores = *(cell(result, x) for x in both.values()), number(result, both["final"].min())
        rows.append([NAMES.get(name, name), *scores, *cost])
    rows.append(["random", *[number(result, result["random"])] * 2, "", "", ""])
    final = f"after {result['trials'][-1]} trials"
    return table(["", "curve mean", final, "worst seed", "stage 1 steps", "stage 1 seconds"], rows)


def comparison(result: dict) -> str:
    seeds = len(next(iter(result["results"].values()))["seeds"])
    if seeds == 1:
        return f"{score_table(result)}\n\nNo interval or test: they need the spread between 2 or more seeds."
    text = f"{result['task']}: mean and 95% interval over {seeds} seeds\n\n{score_table(result)}\n\n"
    if "hmcn" not in result["results"] or len(result["results"]) == 1:
        return text + "No test: it needs HMCN and at least one baseline."
    rows = []
    for (name, figure), (t, df, p) in welch_tests(result, "hmcn").items():
        difference = figures(result, "hmcn")[figure].mean() - figures(result, name)[figure].mean()
        verdict = "no clear difference" if p >= 0.05 else f"HMCN is {'better' if t > 0 else 'worse'}"
        numbers = number(result, difference), f"{t:.2f}", f"{df:.1f}", f"{p:.2g}"
        rows.append([NAMES.get(name, name), figure, *numbers, verdict])
    head = ["HMCN against", "figure", "difference", "t", "df", "p", "at 5%"]
    return text + f"Two-sided Welch tests, with Holm's correction\n\n{table(head, rows)}"


# --------------------------- The paper's report; each section is paragraphs ---------------------------


def paper(results: dict[str, dict], command: str, rough: bool) -> str:
    """The report on the results of `experiments.paper_plan`."""
    seeds = results["cartpole"]["results"]["hmcn"]["seeds"]
    parts = [
        "# The paper's experiments, rerun",
        f"Written by `{command}`. Each figure of ours is a mean over {len(seeds)} seeds with its 95% "
        "interval; the published number follows in brackets. A curve mean is the mean of a seed's scores "
        "after 0 to 5 trials and every multiple of 5.",
    ]
    if rough:
        parts += ["**This quick report is rough:** it comes from few seeds and shortened training."]
    parts += budgets(results) + bandits(results)
    parts += poles(results, "cartpole") + poles(results, "cartpole-mass") + t_tests(results)
    parts += depths(results, "depth-actor", "actor") + depths(results, "depth-meta", "meta-critic")
    return "\n\n".join(parts) + "\n"


def budgets(results: dict[str, dict]) -> list[str]:
    rows = []
    for name in "bandit-2", "bandit-4", "bandit-6", *FIGURES:
        ours, theirs = results[name]["config"]["updates"], UPDATES[results[name]["task"]]
        rows.append([name, f"{ours:,} ({theirs:,})", f"{ours / theirs:.2%}"])
    return ["## Budgets", table(["", "updates of HMCN and Meta-Critic", "share of the paper's"], rows)]


def bandits(results: dict[str, dict]) -> list[str]:
    rows = []
    for (arms, pulls), (published, best) in TABLE_3.items():
        result = results[f"bandit-{arms}"]
        ours = [f"{cell(result, after(result, n, pulls))} ({x:.2f})" for n, x in zip(NAMES, published)]
        rows.append([arms, pulls, number(result, result["random"]), *ours, best])
    return [
        "## Table 3: bandits",
        table(["arms", "pulls", "random", *NAMES.values(), "optimum"], rows),
        f"The optimum bounds the expected score. Each seed has {result['config']['test_tasks']:,} test "
        "tasks, the same for all algorithms, so their luck moves a whole row up or down.",
    ]


def poles(results: dict[str, dict], task: str) -> list[str]:
    (table_number, random, *published), result, longer = POLES[task], results[task], results[f"{task}-ac"]
    rows: list[list] = []
    for name, score, spread in zip(NAMES, *published):
        curve, final = figures(result, name).values()
        ours = cell(result, curve), f"{cell(result, final)} ({score})", f"{final.std(ddof=1):.1f} ({spread})"
        rows.append([NAMES[name], *ours, f"{np.mean(result['results'][name]['train_steps']):,.0f}"])
    late = cell(longer, figures(longer, "AC, longer")["final"])
    rows += [
        [f"AC, {longer['trials'][-1]} episodes, {longer['config']['test_tasks']} tasks", "", late, "", 0],
        ["random", "", f"{result['random']:.1f} ({random})", "", ""],
        ["best possible", "", 200, "", ""],
    ]
    head = ["", "curve mean", f"after {result['trials'][-1]} episodes", "SD over seeds", "stage 1 steps"]
    title = f"## Table {table_number} and Figure {FIGURES[task]}: `{task}`"
    return [title, table(head, rows), f"![Learning curves on {task}](figure-{FIGURES[task]}.png)"]


def t_tests(results: dict[str, dict]) -> list[str]:
    rows = []
    for task in *POLES, "bandit-2", "bandit-4", "bandit-6":
        tests = welch_tests(results[task], "hmcn", "greater")
        for name in "ac", "maml", "mc":
            curve, final = (f"{tests[name, figure].pvalue:.2g}" for figure in ("curve mean", "final"))
            published = f" ({TABLE_7[task][name]:.2e})" if task in TABLE_7 else ""
            rows.append([task, f"HMCN > {NAMES[name]}", curve, final + published])
    method = "One-sided Welch tests over seeds, with Holm's correction for the six tests of each task."
    return ["## Table 7: t-tests", method, table(["task", "claim", "p, curve mean", "p, final score"], rows)]


def depths(results: dict[str, dict], name: str, net: str) -> list[str]:
    tests = welch_tests(results[name], "depth 3", "greater")
    return [
        f"## Figure {FIGURES[name]}: hidden layers of the {net}",
        f"Mountain car at height 0.5. The best possible is {BEST_CAR}; the paper gives no numbers.",
        score_table(results[name]),
        "One-sided Welch tests of depth 3 against the others, with Holm's correction for the four:",
        table(["depth 3 >", "figure", "p"], [[*key, f"{test.pvalue:.2g}"] for key, test in tests.items()]),
        f"![Learning curves by depth](figure-{FIGURES[name]}.png)",
    ]
