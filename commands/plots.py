"""Results as matplotlib figures. matplotlib is optional, so it is imported only when it is needed."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import hmcn_files

from . import stats
from .results import NAMES, Result, title

STILLS = ".png", ".svg", ".pdf"


def check(path: str, suffixes: tuple[str, ...] = STILLS) -> None:
    """Refuse a picture that could not be drawn. The commands call this before the long work."""
    if Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"cannot draw {path}: its name must end in {' or '.join(suffixes)}")
    # A command started from a notebook inherits a backend that may not be installed here.
    os.environ["MPLBACKEND"] = "agg"
    new_figure("", 1)


def new_figure(heading: str, panels: int, width: float = 4.6) -> Any:
    """Return a figure with a row of panels, which are its `axes`."""
    advice = "pictures need matplotlib 3.8 or later: pip install --upgrade matplotlib"
    try:
        import matplotlib.figure  # not pyplot, which has windows and global state
    except ImportError as error:
        raise ValueError(advice) from error
    if matplotlib.__version_info__ < (3, 8):
        raise ValueError(advice)
    inches = 1.8 + width * panels, 3.8
    figure = matplotlib.figure.Figure(figsize=inches, layout="constrained")
    figure.suptitle(literal(heading))
    figure.subplots(1, panels)
    return figure


def literal(text: Any) -> str:
    """Keep a user's text as it is. matplotlib reads $...$ as mathematics, and hides a _label."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def save(figure: Any, path: str | Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:].lower(), dpi=110)
    hmcn_files.write(path, buffer.getvalue())


def overview(result: Result) -> Any:
    """Draw the learning curves, and beside them the trials and stage 1 if the result holds those."""
    entries = list(result["results"].values())
    panels: list[Callable] = [draw_scores]
    if any(any(entry.get("trial_returns", [])) for entry in entries):
        panels.append(draw_trials)
    for key, draw in ("return", draw_returns), ("loss", draw_losses):
        if any(history_lines(entry, key) for entry in entries):
            panels.append(draw)
    width = 4.6 if len(panels) == 1 else 3.6
    figure = new_figure(title(result), len(panels), width)
    for axes, draw_panel in zip(figure.axes, panels):
        draw_panel(axes, result)
        axes.grid(alpha=0.3)
    add_legend(figure)
    return figure


def curves(result: Result, *more: Result) -> Any:
    """Draw only the learning curves, of one result or of several."""
    figure = new_figure(title(result), 1)
    draw_scores(figure.axes[0], result, *more)
    figure.axes[0].grid(alpha=0.3)
    add_legend(figure)
    return figure


def add_legend(figure: Any) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)


def draw_band(axes: Any, x: Any, per_seed: Any, **style: Any) -> None:
    """Draw the mean of `per_seed` [seeds, len(x)], with its 95% interval if there are several seeds."""
    mean = np.mean(per_seed, 0)
    (line,) = axes.plot(x, mean, marker=".", markersize=4, **style)
    if len(per_seed) > 1:
        half = [stats.t_interval(column)[1] for column in np.transpose(per_seed)]
        color = line.get_color()
        axes.fill_between(x, mean - half, mean + half, color=color, alpha=0.2, lw=0)


def draw_scores(axes: Any, *results: Result) -> None:
    """Draw the score of the adapted actors against the number of trials."""
    for result in results:
        for name, entry in result["results"].items():
            label = literal(NAMES.get(name, name))
            draw_band(axes, result["trials"], entry["scores"], label=label)
    axes.axhline(results[0]["random"], color="grey", linestyle="--", label="random")
    most = max(result["trials"][-1] for result in results)
    if most > 30:  # keep the first trials readable
        ticks = 0, 1, 2, 3, 5, 10, 20, 50, 200, 1000
        axes.set_xscale("symlog", linthresh=5, linscale=1)
        axes.set_xticks([tick for tick in ticks if tick <= most])
        axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set_xlim(left=0)
    axes.set(xlabel="trials on the new task", ylabel="score, with 95% interval over seeds")


def draw_trials(axes: Any, result: Result) -> None:
    """Draw what the trials themselves earned, as regret if the best scores are known."""
    for entry in result["results"].values():
        values = np.array(entry["trial_returns"])  # [seeds, trials]
        label = "return of the trial"
        if None not in entry["best"]:
            regret = np.array(entry["best"])[:, None] - values
            values = regret.cumsum(1)
            label = "cumulative regret"
        trials = 1 + np.arange(values.shape[1])
        every = 1 + len(trials) // 200  # more points could not be told apart
        draw_band(axes, trials[::every], values[:, ::every])
        axes.set(xlabel="trial on the new task", ylabel=label)


def history_lines(entry: dict[str, Any], key: str) -> list[np.ndarray]:
    """Return [2, points], the updates and the values of `key`, for each seed that has any."""
    lines = []
    for history in entry.get("history", []):
        points = [(row["update"], row[key]) for row in history if row[key] is not None]
        if points:
            lines.append(np.transpose(points))
    return lines


def draw_history(axes: Any, result: Result, key: str) -> None:
    """Draw a thin line for each seed, in the colour of its entry."""
    for index, entry in enumerate(result["results"].values()):
        for updates, values in history_lines(entry, key):
            axes.plot(updates, values, color=f"C{index}", linewidth=0.8)
    axes.set_xlabel("update of stage 1")


def draw_returns(axes: Any, result: Result) -> None:
    draw_history(axes, result, "return")
    axes.set_ylabel("return of the episodes in training")


def draw_losses(axes: Any, result: Result) -> None:
    draw_history(axes, result, "loss")
    axes.set_ylabel("loss")


def embeddings(heading: str, k: np.ndarray, labels: dict[str, Any]) -> Any:
    """Draw the first two principal components of k [tasks, width], coloured by each label in turn."""
    centred = k - k.mean(0)
    centred = np.pad(centred, [(0, 0), (0, 1)])  # a spare column, for a k of width 1
    _, components = np.linalg.eigh(centred.T @ centred)  # the largest comes last
    first = centred @ components[:, -1]
    second = centred @ components[:, -2]
    figure = new_figure(heading, len(labels), 3.8)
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
