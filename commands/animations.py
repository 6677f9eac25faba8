"""One new task before and after adaptation, as the bytes of a GIF."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hmcn
import hmcn_scoring
from hmcn_rollouts import floats

from .plots import new_figure
from .tasks import is_bandit


class Episode(NamedTuple):
    label: str
    observations: np.ndarray  # [T + 1, S]
    rewards: np.ndarray  # [T]


def watch(name: str, critic: Any, task: Any) -> bytes:
    """Animate a single `task` in the best way that its family allows."""
    heading = f"One new task of {name}"
    episodes = [play(critic, task, trials) for trials in (0, critic.settings.trials)]
    if getattr(task, "scene", None):
        return scenes(heading, task, episodes)
    if is_bandit(task):
        return policy_bars(heading, critic, task, episodes[0].observations[0])
    return time_series(heading, episodes)


def play(critic: Any, task: Any, trials: int) -> Episode:
    """Adapt an actor for so many trials, and let it play one episode."""
    actors = hmcn.adapt(critic, task, trials=trials).actors
    rng = np.random.default_rng(critic.settings.seed)
    steps = hmcn_scoring.play(actors, task, rng)
    length = int(steps.valid.sum())
    start = steps.states[0, :1]
    later = steps.next_states[0, :length]
    rewards = steps.rewards[0, :length]
    label = f"after {trials} trials" if trials else "before"
    return Episode(label, np.concatenate([start, later]), np.asarray(rewards))


def steps_to_show(episodes: list[Episode]) -> list[int]:
    """Choose at most about 150 steps, and rest on the last one."""
    last = max(len(episode.rewards) for episode in episodes)
    return list(range(0, last, 1 + last // 150)) + [last] * 5


def scenes(heading: str, task: Any, episodes: list[Episode]) -> bytes:
    """Show the episodes side by side, as the family's `scene` draws them."""
    figure = new_figure(heading, len(episodes))
    frames = steps_to_show(episodes)

    def draw(step: int) -> None:
        for axes, episode in zip(figure.axes, episodes):
            now = min(step, len(episode.rewards))
            for line in axes.lines:
                line.remove()
            axes.set_prop_cycle(None)  # a line without a colour gets the same one in each frame
            for xs, ys, style in task.scene(0, episode.observations, now):
                axes.plot(xs, ys, style, markersize=10, linewidth=2)
            axes.set_title(f"{episode.label}: step {now}")

    # An axes remembers the extent of all that it has drawn, so one pass finds limits for every frame.
    before, after = figure.axes
    after.sharex(before)
    after.sharey(before)
    for step in frames:
        draw(step)
    before.set(xlim=before.get_xlim(), ylim=before.get_ylim())
    return animate(figure, draw, frames)


def time_series(heading: str, episodes: list[Episode]) -> bytes:
    """Show each episode's observations, and the returns so far, under a moving cursor."""
    figure = new_figure(heading, len(episodes) + 1)
    returns = figure.axes[-1]
    for axes, episode in zip(figure.axes, episodes):
        axes.plot(episode.observations[:, :10])  # more lines could not be told apart
        axes.set(title=episode.label, xlabel="step", ylabel="observations")
        returns.plot(np.cumsum([0, *episode.rewards]), label=episode.label)
    returns.set(xlabel="step", ylabel="return so far")
    returns.legend(loc="upper left", frameon=False)
    cursors = [axes.axvline(0, color="grey") for axes in figure.axes]

    def draw(step: int) -> None:
        for cursor in cursors:
            cursor.set_xdata([step, step])

    return animate(figure, draw, steps_to_show(episodes))


def policy_bars(heading: str, critic: Any, task: Any, observation: np.ndarray) -> bytes:
    """Show the policy on a one-step task after a few budgets, beside the true rewards if known."""
    budgets = np.linspace(0, critic.settings.trials**0.5, 8) ** 2  # most changes come early
    policies = {}
    for trials in sorted({round(budget) for budget in budgets}):
        actor = hmcn.adapt(critic, task, trials=trials).actors.module(0)
        policies[trials] = actor(floats(observation)).tolist()

    knows_rewards = getattr(task, "expected_rewards", None) is not None
    figure = new_figure(heading, 1 + knows_rewards)
    actions = np.arange(task.n_actions)
    for axes in figure.axes:
        axes.set(xlabel="action", xticks=actions[:: 1 + len(actions) // 12])
    if knows_rewards:
        rewards = task.expected_rewards(np.arange(1))[0]
        figure.axes[1].bar(actions, rewards, color="lightgrey")
        figure.axes[1].set_ylabel("expected reward")
    axes = figure.axes[0]
    bars = axes.bar(actions, policies[0])
    axes.set(ylabel="chance that the actor picks it", ylim=(0, 1))

    def draw(trials: int) -> None:
        axes.set_title(f"after {trials} pulls")
        for bar, height in zip(bars, policies[trials]):
            bar.set_height(height)

    return animate(figure, draw, list(policies), 1)


def animate(figure: Any, draw: Callable, frames: list[int], fps: int = 0) -> bytes:
    from matplotlib.animation import FuncAnimation

    fps = fps or min(max(len(frames) // 4, 3), 25)  # so that a short episode does not flash by
    draw(frames[0])
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # lay out once, not for each frame
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "watch.gif")
        FuncAnimation(figure, draw, frames).save(path, "pillow", fps, dpi=80)
        return path.read_bytes()
