"""Results as matplotlib figures. matplotlib is optional, so it is imported only when it is needed."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hmcn_core import checkpoints, require

from . import stats
from .results import Result, label, title

SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "out": (".gif",)}  # by flag
SCORES = "trials on the new task", "score, with 95% interval over seeds"
HISTORY = {"return": "return of the episodes in training", "loss": "loss"}
DASHES = "-", "--", ":", "-."


def check(path: str, flag: str) -> None:
    """Refuse a picture that could not be drawn. The commands call this before the long work."""
    if Path(path).suffix.lower() not in SUFFIXES[flag]:
        raise ValueError(f"cannot draw {path}: its name must end in {' or '.join(SUFFIXES[flag])}")
    # A command started from a notebook inherits a backend that may not be installed here.
    os.environ["MPLBACKEND"] = "agg"
    new_figure("", 1)


def new_figure(heading: str, panels: int, **options: Any) -> Any:
    """Return a figure with a row of panels, which are its `axes`."""
    advice = "pictures need matplotlib 3.8 or later: pip install --upgrade matplotlib"
    try:
        import matplotlib.figure  # not pyplot, which has windows and global state
    except ImportError as error:
        raise ValueError(advice) from error
    require(matplotlib.__version_info__ >= (3, 8), advice)
    figure: Any = matplotlib.figure.Figure((1 + 3.8 * panels, 3.8), layout="constrained")
    figure.suptitle(literal(heading))
    figure.subplots(1, panels, **options)
    figure._repr_png_ = partial(render, figure, "png")  # a notebook shows this, even without pyplot
    return figure


def literal(text: Any) -> str:
    """Keep a user's text as it is. matplotlib reads $...$ as mathematics, and hides a _label."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def render(figure: Any, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save(figure: Any, path: str | Path) -> None:
    checkpoints.write(path, render(figure, Path(path).suffix[1:]))


def overview(result: Result, brief: bool = False) -> Any:
    """Draw the learning curves, and unless `brief` the trials and stage 1, if the result holds those."""
    panels = defaultdict(list)
    for index, (name, entry) in enumerate(result["results"].items()):
        style = {"color": f"C{index}", "linestyle": DASHES[index // 10 % len(DASHES)]}  # ten colours
        named = style | {"label": literal(label(result, name))}
        panels[SCORES].append((result["trials"], entry["scores"], named))
        if not brief:
            for panel, x, rows in details(entry):
                panels[panel].append((x, rows, style))

    figure = new_figure(title(result), len(panels))
    for axes, (xlabel, ylabel) in zip(figure.axes, panels):
        for x, rows, style in panels[xlabel, ylabel]:
            mean = np.mean(rows, 0)
            axes.plot(x, mean, linewidth=1, **style)
            if len(rows) > 1:
                half = [stats.t_interval(column)[1] for column in np.transpose(rows)]
                axes.fill_between(x, mean - half, mean + half, lw=0, color=style["color"], alpha=0.1)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.grid(alpha=0.3)

    axes = figure.axes[0]
    axes.axhline(result["random"], color="black", linestyle="--", label="random")
    if result["trials"][-1] > 30:  # keep the first trials readable
        axes.set_xscale("symlog", linthresh=10)
        axes.xaxis.set_major_formatter("{x:.0f}")

    # The figure grows to hold its legend.
    legend = figure.legend(loc="outside right center", handlelength=3)
    width, height = legend.get_window_extent().size / figure.dpi
    figure.set_size_inches(figure.get_figwidth() + width, max(3.8, height + 0.8))
    return figure


def details(entry: dict) -> Iterator[tuple]:
    """Yield an entry's other curves, each as the labels of its axes, its x, and its rows of y."""
    earned = np.array(entry.get("trial_returns", []))  # [seeds, trials]
    if earned.size:
        meaning = "return of the trial"
        if None not in entry["best"]:
            meaning = "cumulative regret"
            earned = np.cumsum(np.vstack(entry["best"]) - earned, 1)
        count = earned.shape[1]
        shown = np.arange(0, count, 1 + count // 200)  # more points could not be told apart
        yield ("trial on the new task", meaning), shown + 1, earned[:, shown]
    for key, meaning in HISTORY.items():
        for history in entry.get("history", []):  # one for each seed
            if values := {row["update"]: row[key] for row in history if row[key] is not None}:
                yield ("update of stage 1", meaning), list(values), [list(values.values())]


def embeddings(heading: str, k: np.ndarray, labels: dict) -> Any:
    """Draw the first two principal components of k [tasks, width], coloured by each label in turn."""
    centred = k - k.mean(0)
    _, components = np.linalg.eigh(centred.T @ centred)
    *_, second, first = np.vstack([0 * k[:, 0], components.T @ centred.T])  # zeros, for a k of width 1
    figure = new_figure(heading, len(labels))
    for axes, name in zip(figure.axes, labels):
        words, codes = np.unique(labels[name], return_inverse=True)
        numeric = words.dtype.kind in "biuf"
        dots = axes.scatter(first, second, c=labels[name] if numeric else codes)
        bar = figure.colorbar(dots, label=literal(name))
        if not numeric:
            bar.set_ticks(range(len(words)), labels=list(map(literal, words)))
        axes.set(xlabel="first component of k", ylabel="second component")
    return figure
