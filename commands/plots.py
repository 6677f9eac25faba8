"""Results and episodes as pictures. Each function returns the bytes of a file of type `suffix`."""

from __future__ import annotations

import importlib.util
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

STILLS = ".png", ".svg", ".pdf"


def check(path: str, suffixes: tuple[str, ...] = STILLS) -> str:
    """The path's suffix, if such a picture can be drawn. Call it before the long work."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise ValueError(f"cannot draw {path}: its name must end in {' or '.join(suffixes)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError("pictures need matplotlib: pip install matplotlib")
    return suffix


def new_figure(title: str, size: tuple[float, float] = (6.4, 3.8)) -> Any:
    from matplotlib.figure import Figure  # not pyplot: no window and no global state

    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(literal(title))
    return figure


def literal(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib reads $...$ as mathematics


def render(figure: Any, suffix: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=suffix[1:], dpi=110)
    return buffer.getvalue()


def curves(title: str, lines: dict[str, np.ndarray], random: float, suffix: str = ".png") -> bytes:
    """Learning curves. Each line is [3, points]: trials, mean score, half-width of the interval."""
    figure = new_figure(title)
    axes = figure.subplots()
    for label, (trials, mean, half) in lines.items():
        (line,) = axes.plot(trials, mean, marker=".", markersize=4, label=literal(label))
        axes.fill_between(trials, mean - half, mean + half, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.axhline(random, color="grey", linestyle="--", label="random")
    if max(line[0, -1] for line in lines.values()) > 30:  # keep the first trials readable
        axes.set_xscale("symlog", linthresh=5, linscale=1)
        axes.set_xticks([t for t in (0, 1, 2, 3, 5, 10, 20, 50, 200, 1000) if t <= axes.dataLim.x1])
        axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set_xlim(left=0)
    axes.set(xlabel="trials on the new task", ylabel="score, with 95% interval over seeds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return render(figure, suffix)


def embeddings(title: str, k: np.ndarray, truths: dict[str, np.ndarray], suffix: str = ".png") -> bytes:
    """The first two principal components of k [tasks, width], coloured by each true parameter."""
    centred = np.pad(k - k.mean(0), [(0, 0), (0, 1)])  # a spare column, for a k of width 1
    points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    figure = new_figure(title, (1 + 4 * len(truths), 3.6))
    for axes, (name, truth) in zip(figure.subplots(1, len(truths), squeeze=False)[0], truths.items()):
        figure.colorbar(axes.scatter(*points.T, c=truth, s=14), label=name)
        axes.set(xlabel="first component of k", ylabel="second component")
    return render(figure, suffix)


def animate(figure: Any, draw: Any, frames: Any, fps: int) -> bytes:
    from matplotlib.animation import FuncAnimation

    draw(frames[0])
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # lay out once, not for each frame
    with tempfile.TemporaryDirectory() as folder:
        FuncAnimation(figure, draw, frames).save(path := Path(folder, "watch.gif"), "pillow", fps, dpi=80)
        return path.read_bytes()


def pulls(probabilities: np.ndarray, policies: np.ndarray) -> bytes:
    """A GIF of an actor's policy [pulls + 1, arms], beside the arms' true probabilities."""
    figure = new_figure("One new bandit")
    axes, arms = figure.subplots(), np.arange(len(probabilities))
    axes.bar(arms - 0.2, probabilities, 0.4, color="lightgrey", label="chance of a reward")
    bars = axes.bar(arms + 0.2, policies[0], 0.4, label="chance that the actor picks it")
    axes.set(xlabel="arm", ylim=(0, 1), xticks=arms[:: 1 + len(arms) // 20])
    figure.legend(loc="outside lower center", ncols=2, frameon=False)

    def draw(pull: int) -> None:
        axes.set_title(f"after {pull} pulls")
        for bar, height in zip(bars, policies[pull]):
            bar.set_height(height)

    return animate(figure, draw, range(0, len(policies), 1 + len(policies) // 200), 3)


def episodes(task: str, tasks: Any, played: dict[str, np.ndarray]) -> bytes:
    """A GIF of episodes [steps + 1, S] side by side, all of the first of `tasks`."""
    figure, car, movers = new_figure(f"One new {task} task", (8, 3.4)), task == "mountaincar", []
    size = tasks.params[0, 0]  # the goal's height, or half the pole
    for axes in figure.subplots(1, len(played)):
        if car:
            x = np.linspace(-1.2, 0.6, 100)
            axes.plot(x, tasks.ground(x), color="grey")
            axes.plot(tasks.goal(0), size, "g*", markersize=16)
        else:
            axes.plot([-2.4, 2.4], [0, 0], "|-", color="grey")
            axes.set(xlim=(-4, 4), ylim=(-0.1 * size, 2.2 * size))
        movers.append(axes.plot([], [], marker="o" if car else "s", markevery=[0], ms=14, lw=3)[0])

    def draw(step: int) -> None:
        for mover, (label, states) in zip(movers, played.items()):
            now = min(step, len(states) - 1)
            x = states[now, 0]
            if car:
                mover.set_data([x], [tasks.ground(x)])
            else:
                tip = 2 * size * np.sin(states[now, 2]), 2 * size * np.cos(states[now, 2])
                mover.set_data([x, x + tip[0]], [0, tip[1]])
            mover.axes.set_title(f"{label}: step {now}")

    longest = max(map(len, played.values()))
    return animate(figure, draw, [*range(0, longest, 2 + longest // 300), *[longest] * 10], 25)
