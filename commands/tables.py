"""Results as Markdown tables. The unit of their intervals and tests is always the seed."""

import math
from itertools import zip_longest

import numpy as np

from . import stats
from .results import NAMES, Result, label, title


def table(head: list, rows: list) -> str:
    """Lay out a Markdown table whose columns also line up as plain text. A row may end early."""
    columns = []
    for column in zip_longest(head, *rows, fillvalue=""):
        # A user's text must stay inside its cell.
        first, *rest = cells = [" ".join(str(cell).splitlines()).replace("|", r"\|") for cell in column]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) for cell in (first, "-" * width, *rest)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns))


def digits_of(result: Result) -> int:
    """Choose the decimals that show the range of the scores to three figures, and at least one."""
    scores = np.append([entry["scores"] for entry in result["results"].values()], result["random"])
    size = abs(scores).max()
    spread = np.ptp(scores)
    if spread <= 1e-6 * size:  # they differ by rounding at most
        spread = size or 1
    return max(1, 2 - math.floor(math.log10(spread)))


def mean_and_interval(sample: np.ndarray, digits: int) -> str:
    """Show a mean, and its 95% interval if there is more than one value."""
    figures = stats.t_interval(sample) if len(sample) > 1 else sample
    return " +- ".join(f"{figure:.{digits}f}" for figure in figures)


def metrics(entry: dict) -> dict:
    """Return, for each seed of an entry, the mean of its learning curve and its final score."""
    scores = np.array(entry["scores"])  # [seeds, counts of trials]
    return {"curve mean": scores.mean(1), "final": scores[:, -1]}


def welch_tests(result: Result, first: str, others: list, alternative: str) -> dict:
    """Test one entry against others, by (other, metric). The p-values are Holm's."""
    ours = metrics(result["results"][first])
    tests = {}
    for name in others:
        for metric, theirs in metrics(result["results"][name]).items():
            tests[name, metric] = stats.welch_ttest(ours[metric], theirs, alternative)
    adjusted = stats.holm([test.pvalue for test in tests.values()])
    return {key: tests[key]._replace(pvalue=pvalue) for key, pvalue in zip(tests, adjusted)}


def score_table(result: Result) -> str:
    """Show each entry's scores and the cost of its stage 1."""
    digits = digits_of(result)
    rows = []
    for name, entry in result["results"].items():
        curve, final = metrics(entry).values()
        row = [
            label(result, name),
            mean_and_interval(curve, digits),
            mean_and_interval(final, digits),
            f"{final.min():.{digits}f}",
            f"{np.mean(entry['train_steps']):,.0f}",
            f"{np.mean(entry['train_seconds']):.1f}",
        ]
        rows.append(row)
    rows += [[NAMES.get(name, name), "diverged"] for name in result.get("diverged", ())]
    random = f"{result['random']:.{digits}f}"
    rows.append(["random", random, random])
    last = f"after {result['trials'][-1]} trials"
    return table(["", "curve mean", last, "worst seed", "stage 1 steps", "stage 1 seconds"], rows)


def welch_table(result: Result, first: str) -> str:
    """Show whether `first` differs from each other entry."""
    entries = result["results"]
    others = [name for name in entries if name != first]
    rows = []
    for (name, metric), (t, df, p) in welch_tests(result, first, others, "two-sided").items():
        difference = np.mean(metrics(entries[first])[metric] - metrics(entries[name])[metric])
        verdict = (
            f"{label(result, first)} is {'better' if t > 0 else 'worse'}"
            if p < 0.05
            else "no clear difference"
        )
        figures = f"{difference:.{digits_of(result)}f}", f"{t:.2f}", f"{df:.1f}", f"{p:.2g}"
        rows.append([label(result, name), metric, *figures, verdict])
    return table([f"{label(result, first)} against", "figure", "difference", "t", "df", "p", "at 5%"], rows)


def comparison(result: Result) -> str:
    """Return Markdown text: the scores, and the tests if the result has the seeds and entries for them."""
    entries = result["results"]
    seeds = min(len(entry["seeds"]) for entry in entries.values())
    if seeds == 1:
        return f"{score_table(result)}\n\nNo interval or test: they need the spread between 2 or more seeds."
    parts = [f"{title(result)}: mean and 95% interval over {seeds} seeds", score_table(result)]
    for first in "hmcn", "hmcn+":
        if first in entries and len(entries) > 1:
            parts += "Two-sided Welch tests, with Holm's correction", welch_table(result, first)
    return "\n\n".join(parts)
