"""Result files as Markdown tables, and the paper's report from them. The unit is always the seed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING or not __package__:
    import stats
else:
    from . import stats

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
POLES = {  # task: its table and figure, published random score, scores, and p-values of Table 7
    "cartpole": (5, 4, 9.6, [71.1, 132.5, 145.2, 166.2], [1.02e-11, 9.78e-07, 1.25e-04]),
    "cartpole-mass": (6, 5, 9.2, [67.8, 106.3, 118.8, 134.0], [6.07e-10, 2.24e-06, 4.75e-05]),
}
DEPTHS = {"actor": 6, "meta": 7}  # the net whose depth varies: its figure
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


def welch_tests(result: dict, first: str, alternative: str = "two-sided") -> list[tuple]:
    """(name, figure, difference, test, Holm's p) for `first` against each other entry."""
    tests = [
        (name, figure, ours.mean() - theirs.mean(), stats.welch_ttest(ours, theirs, alternative))
        for name in result["results"]
        for (figure, ours), theirs in zip(figures(result, first).items(), figures(result, name).values())
        if name != first
    ]
    return [(*row, p) for row, p in zip(tests, stats.holm([row[3].pvalue for row in tests]))]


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
    for name, figure, difference, (t, df, _), p in welch_tests(result, "hmcn"):
        verdict = "no clear difference" if p >= 0.05 else f"HMCN is {'better' if t > 0 else 'worse'}"
        numbers = number(result, difference), f"{t:.2f}", f"{df:.1f}", f"{p:.2g}"
        rows.append([NAMES.get(name, name), figure, *numbers, verdict])
    head = ["HMCN against", "figure", "difference", "t", "df", "p", "at 5%"]
    return text + f"Two-sided Welch tests, with Holm's correction\n\n{table(head, rows)}"


def paper(results: dict[str, dict], command: str, rough: bool) -> str:
    """The report on the results of `experiments.paper_plan`."""
    config, seeds = results["cartpole"]["config"], results["cartpole"]["results"]["hmcn"]["seeds"]
    parts = [
        "# The paper's experiments, rerun",
        f"Written by `{command}`. Each figure of ours is a mean over {len(seeds)} seeds with its 95% "
        "interval; the published number follows in brackets. A curve mean is the mean of a seed's scores "
        "after 0 to 5 trials and every multiple of 5.",
        *["**This quick report is rough:** it comes from few seeds and shortened training."] * rough,
        "## Table 3: bandits",
    ]
    rows = []
    for (arms, pulls), (published, best) in TABLE_3.items():
        result = results[f"bandit-{arms}"]
        ours = [f"{cell(result, after(result, n, pulls))} ({x:.2f})" for n, x in zip(NAMES, published)]
        rows.append([arms, pulls, number(result, result["random"]), *ours, best])
    parts += [
        table(["arms", "pulls", "random", *NAMES.values(), "optimum"], rows),
        f"The optimum bounds the expected score. Each seed has {result['config']['test_tasks']:,} test "
        "tasks, the same for all algorithms, so their luck moves a whole row up or down.",
    ]

    tests = []
    for task, (table_number, figure, random, published, pvalues) in POLES.items():
        result, longer, rows = results[task], results[f"{task}-ac"], []
        for name, theirs in zip(NAMES, published):
            curve, final = figures(result, name).values()
            steps = f"{np.mean(result['results'][name]['train_steps']):,.0f}"
            spread = f"{final.std(ddof=1):.1f}" if len(seeds) > 1 else ""
            rows.append(
                [NAMES[name], cell(result, curve), f"{cell(result, final)} ({theirs})", spread, steps]
            )
        late = cell(longer, figures(longer, "AC, longer")["final"])
        rows += [
            [f"AC, {longer['trials'][-1]} episodes, {longer['config']['test_tasks']} tasks", "", late, "", 0],
            ["random", "", f"{result['random']:.1f} ({random})", "", ""],
            ["best possible", "", 200, "", ""],
        ]
        head = ["", "curve mean", f"after {config['trials']} episodes", "SD over seeds", "stage 1 steps"]
        parts += [f"## Table {table_number} and Figure {figure}: `{task}`", table(head, rows)]
        parts += [f"![Learning curves on {task}](figure-{figure}.png)"]
        found = welch_tests(result, "hmcn", "greater")
        for curve_test, final_test, theirs in zip(found[::2], found[1::2], pvalues):
            ours = [f"{curve_test[-1]:.2g}", f"{final_test[-1]:.2g} ({theirs:.2e})"]
            tests.append([task, f"HMCN > {NAMES[curve_test[0]]}", *ours])
    parts += [
        "## Table 7: t-tests",
        "One-sided Welch tests over seeds, with Holm's correction for the six tests of each task.",
        table(["task", "hypothesis", "p, curve mean", "p, final score"], tests),
    ]

    for net, figure in DEPTHS.items():
        result = results[f"depth-{net}"]
        deeper = welch_tests(result, "depth 3", "greater")[:2]  # against depth 1
        parts += [
            f"## Figure {figure}: hidden layers of the {net.replace('meta', 'meta-critic')}",
            f"Mountain car at height 0.5. The best possible is {BEST_CAR}; the paper gives no numbers.",
            score_table(result),
            "Depth 3 > depth 1, by one-sided Welch tests with Holm's correction: "
            + " and ".join(f"p = {row[-1]:.2g} ({row[1]})" for row in deeper)
            + ".",
            f"![Learning curves by depth](figure-{figure}.png)",
        ]
    return "\n\n".join(parts) + "\n"
