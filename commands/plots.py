"""Results as matplotlib figures. matplotlib is optional, so it is imported only when it is needed."""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hmcn_core import checkpoints

from . import stats
from .results import Result, label, title

SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "out": (".gif",)}  # by flag
HISTORY = {"return": "return of the episodes in training", "loss": "loss"}
DASHES = "-", "--", ":", "-.", (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1))


def check(path: str, flag: str = "plot") -> None:
    """Refuse a picture that could not be drawn. The commands call this before the long work."""
    if Path(path).suffix.lower() not in SUFFIXES[flag]:
        raise ValueError(f"cannot draw {path}: its name must end in {' or '.join(SUFFIXES[flag])}")
    # A command started from a notebook inherits a backend that may not be installed here.
    os.environ["MPLBACKEND"] = "agg"
    new_figure("", 1)


def new_figure(heading: str, panels: int) -> Any:
    """Return a figure with a row of panels, which are its `axes`."""
    advice = "pictures need matplotlib 3.8 or later: pip install --upgrade matplotlib"
    try:
        import matplotlib.figure  # not pyplot, which has windows and global state
    except ImportError as error:
        raise ValueError(advice) from error
    if matplotlib.__version_info__ < (3, 8):
        raise ValueError(advice)
    inches = 1 + 3.8 * panels, 3.8
    figure: Any = matplotlib.figure.Figure(figsize=inches, layout="constrained")
    figure.suptitle(literal(heading))
    figure.subplots(1, panels)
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
    entries = [] if brief else result["results"].values()
    panels: list[Callable] = [draw_scores]
    if any(any(entry.get("trial_returns", [])) for entry in entries):
        panels.append(draw_trials)
    for key in HISTORY:
        if any(history_lines(entry, key) for entry in entries):
            panels.append(partial(draw_history, key))
    figure = new_figure(title(result), len(panels))
    for axes, draw in zip(figure.axes, panels):
        draw(axes, result)
        axes.grid(alpha=0.3)
        for band in axes.collections:  # many would bury the lines
            band.set_alpha(1 / (4 + 2 * len(axes.collections)))

    # The figure grows to hold its legend.
    legend = figure.legend(loc="outside right center", frameon=False, handlelength=3)
    width, height = legend.get_window_extent().size / figure.dpi
    figure.set_size_inches(figure.get_figwidth() + width, max(3.8, height + 0.8))
    return figure


def style(index: int) -> dict:
    """Return the look of an entry's lines. There are ten colours, so later entries get dashes."""
    return {"color": f"C{index}", "linestyle": DASHES[index // 10 % len(DASHES)]}


def draw_band(axes: Any, x: Any, per_seed: Any, index: int, name: str = "") -> None:
    """Draw the mean of `per_seed` [seeds, len(x)], with its 95% interval if there are several seeds."""
    mean = np.mean(per_seed, 0)
    axes.plot(x, mean, marker=".", markersize=4, label=name, **style(index))
    if len(per_seed) > 1:
        half = [stats.t_interval(column)[1] for column in np.transpose(per_seed)]
        axes.fill_between(x, mean - half, mean + half, lw=0, **style(index))


def draw_scores(axes: Any, result: Result) -> None:
    """Draw the score of the adapted actors against the number of trials."""
    for index, (name, entry) in enumerate(result["results"].items()):
        draw_band(axes, result["trials"], entry["scores"], index, literal(label(result, name)))
    most = result["trials"][-1]
    axes.axhline(result["random"], color="black", linestyle="--", linewidth=0.8, label="random")
    if most > 30:  # keep the first trials readable
        ticks = 0, 1, 2, 3, 5, 10, 20, 50, 200, 1000
        axes.set_xscale("symlog", linthresh=5, linscale=1)
        axes.set_xticks([tick for tick in ticks if tick <= most])
        axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set_xlim(left=0)
    axes.set(xlabel="trials on the new task", ylabel="score, with 95% interval over seeds")


def draw_trials(axes: Any, result: Result) -> None:
    """Draw what the trials themselves earned, as regret if the best scores are known."""
    for index, entry in enumerate(result["results"].values()):
        values = np.array(entry["trial_returns"])  # [seeds, trials]
        meaning = "return of the trial"
        if None not in entry["best"]:
            regret = np.array(entry["best"])[:, None] - values
            values = regret.cumsum(1)
            meaning = "cumulative regret"
        trials = 1 + np.arange(values.shape[1])
        every = 1 + len(trials) // 200  # more points could not be told apart
        draw_band(axes, trials[::every], values[:, ::every], index)
        axes.set(xlabel="trial on the new task", ylabel=meaning)


def history_lines(entry: dict[str, Any], key: str) -> list[np.ndarray]:
    """Return [2, points], the updates and the values of `key`, for each seed that has any."""
    lines = []
    for history in entry.get("history", []):
        points = [(row["update"], row[key]) for row in history if row[key] is not None]
        if points:
            lines.append(np.transpose(points))
    return lines


def draw_history(key: str, axes: Any, result: Result) -> None:
    """Draw a thin line for each seed, in the style of its entry."""
    for index, entry in enumerate(result["results"].values()):
        for updates, values in history_lines(entry, key):
            axes.plot(updates, values, linewidth=0.8, **style(index))
    axes.set(xlabel="update of stage 1", ylabel=HISTORY[key])


def embeddings(heading: str, k: np.ndarray, labels: dict[str, Any]) -> Any:
    """Draw the first two principal components of k [tasks, width], coloured by each label in turn."""
    centred = np.pad(k - k.mean(0), [(0, 0), (0, 1)])  # a spare column, for a k of width 1
    _, components = np.linalg.eigh(centred.T @ centred)
    *_, second, first = components.T @ centred.T  # the largest comes last
    figure = new_figure(heading, len(labels))
    for axes, (name, values) in zip(figure.axes, labels.items()):
        words = None
        if np.asarray(values).dtype.kind not in "biuf":
            words, values = np.unique(values, return_inverse=True)
        dots = axes.scatter(first, second, c=values, s=14)
        bar = figure.colorbar(dots, label=literal(name))
        if words is not None:
            bar.set_ticks(range(len(words)), labels=list(map(literal, words)))
        axes.set(xlabel="first component of k", ylabel="second component")
    return figure
