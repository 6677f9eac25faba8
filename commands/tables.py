"""Results as Markdown tables. The unit of their intervals and tests is always the seed."""

import math
from collections.abc import Sequence

import numpy as np

from . import stats
from .results import NAMES, Result, label, title


def table(head: Sequence, rows: Sequence) -> str:
    """Lay out a Markdown table whose columns also line up as plain text."""
    cells = [list(map(literal, row)) for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [" | ".join(map(str.ljust, row, widths)) for row in cells]
    return "\n".join(f"| {line} |" for line in lines)


def literal(cell: object) -> str:
    """Keep a user's text inside its cell."""
    return " ".join(str(cell).splitlines()).replace("|", r"\|")


def digits_for(scores: Sequence[float] | np.ndarray) -> int:
    """Choose the decimals that show the range of the scores to three figures, and at least one."""
    size = np.abs(scores).max()
    spread = np.ptp(scores)
    if spread <= 1e-6 * size:  # they differ by rounding at most
        spread = size or 1
    return max(1, 2 - math.floor(math.log10(spread)))


def digits_of(result: Result) -> int:
    scores = [result["random"]]
    for entry in result["results"].values():
        scores += np.ravel(entry["scores"]).tolist()
    return digits_for(scores)


def mean_and_interval(sample: np.ndarray, digits: int) -> str:
    """Show a mean, and its 95% interval if there is more than one value."""
    if len(sample) == 1:
        return f"{sample[0]:.{digits}f}"
    mean, half = stats.t_interval(sample)
    return f"{mean:.{digits}f} +- {half:.{digits}f}"


def metrics(result: Result, name: str) -> dict[str, np.ndarray]:
    """Return, for each seed of an entry, the mean of its learning curve and its final score."""
    scores = np.array(result["results"][name]["scores"])  # [seeds, counts of trials]
    return {"curve mean": scores.mean(1), "final": scores[:, -1]}


def welch_tests(result: Result, first: str, alternative: str = "two-sided") -> dict[tuple, stats.TTest]:
    """Test `first` against each other entry, by (entry, metric). The p-values are Holm's."""
    ours = metrics(result, first)
    tests = {}
    for name in result["results"]:
        if name != first:
            for metric, theirs in metrics(result, name).items():
                tests[name, metric] = stats.welch_ttest(ours[metric], theirs, alternative)
    adjusted = stats.holm([test.pvalue for test in tests.values()])
    return {key: tests[key]._replace(pvalue=pvalue) for key, pvalue in zip(tests, adjusted)}


def score_table(result: Result) -> str:
    """Show each entry's scores and the cost of its stage 1."""
    digits = digits_of(result)
    rows = []
    for name, entry in result["results"].items():
        curve, final = metrics(result, name).values()
        row = [
            label(result, name),
            mean_and_interval(curve, digits),
            mean_and_interval(final, digits),
            f"{final.min():.{digits}f}",
            f"{np.mean(entry['train_steps']):,.0f}",
            f"{np.mean(entry['train_seconds']):.1f}",
        ]
        rows.append(row)
    rows += [[NAMES.get(name, name), "diverged", "", "", "", ""] for name in result.get("diverged", ())]
    random = f"{result['random']:.{digits}f}"
    rows.append(["random", random, random, "", "", ""])
    last = f"after {result['trials'][-1]} trials"
    head = ["", "curve mean", last, "worst seed", "stage 1 steps", "stage 1 seconds"]
    return table(head, rows)


def welch_table(result: Result, first: str) -> str:
    """Show whether `first` differs from each other entry."""
    digits = digits_of(result)
    rows = []
    for (name, metric), test in welch_tests(result, first).items():
        difference = metrics(result, first)[metric].mean() - metrics(result, name)[metric].mean()
        verdict = "no clear difference"
        if test.pvalue < 0.05:
            verdict = f"{label(result, first)} is {'better' if difference > 0 else 'worse'}"
        figures = f"{difference:.{digits}f}", f"{test.statistic:.2f}", f"{test.df:.1f}", f"{test.pvalue:.2g}"
        rows.append([label(result, name), metric, *figures, verdict])
    return table([f"{label(result, first)} against", "figure", "difference", "t", "df", "p", "at 5%"], rows)


def comparison(result: Result) -> str:
    """Return Markdown text: the scores, and the tests if the result has the seeds and entries for them."""
    entries = result["results"]
    seeds = len(next(iter(entries.values()))["seeds"])
    scores = score_table(result)
    if seeds == 1:
        return f"{scores}\n\nNo interval or test: they need the spread between 2 or more seeds."
    parts = [f"{title(result)}: mean and 95% interval over {seeds} seeds", scores]
    for first in "hmcn", "hmcn+":
        if first in entries and len(entries) > 1:
            parts += ["Two-sided Welch tests, with Holm's correction", welch_table(result, first)]
    return "\n\n".join(parts)
