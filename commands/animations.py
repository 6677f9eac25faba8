"""One new task before and after adaptation, as the bytes of a GIF."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hmcn
from hmcn_core import Episodes, closing, floats, rollout

from .plots import new_figure
from .tasks import is_bandit


class Episode(NamedTuple):
    label: str
    observations: np.ndarray  # [T + 1, S]
    rewards: np.ndarray  # [T]


def watch(heading: str, critic: Any, task: Any) -> bytes:
    """Animate a single `task` in the best way that its family allows."""
    episodes = [play(critic, task, trials) for trials in (0, critic.settings.trials)]
    scene = getattr(task, "scene", None)
    if is_bandit(task) and not scene:
        return policy_bars(heading, critic, task, episodes[0].observations[0])
    return scenes(heading, scene or time_series, episodes)


def play(critic: Any, task: Any, trials: int) -> Episode:
    """Adapt an actor for so many trials, and let it play one episode."""
    actors = hmcn.adapt(critic, task, trials=trials).actors
    rng = np.random.default_rng(critic.settings.seed)
    with closing(task):
        steps = rollout(Episodes(task, np.arange(1), rng), actors.policy(rng))
    label = f"after {trials} trials" if trials else "before"
    return Episode(
        label, np.concatenate([steps.states[0, :1], steps.next_states[0]]), steps.rewards[0].numpy()
    )


def steps_to_show(episodes: list[Episode]) -> list[int]:
    """Choose at most about 150 steps, and rest on the last one."""
    last = max(len(episode.rewards) for episode in episodes)
    return list(range(0, last, 1 + last // 150)) + [last] * 5


def scenes(heading: str, scene: Callable, episodes: list[Episode]) -> bytes:
    """Show the episodes side by side, as the family's `scene` draws them."""
    figure = new_figure(heading, len(episodes))
    frames = steps_to_show(episodes)

    def draw(step: int) -> None:
        for axes, episode in zip(figure.axes, episodes):
            now = min(step, len(episode.rewards))
            for line in axes.lines:
                line.remove()
            axes.set_prop_cycle(None)  # a line without a colour gets the same one in each frame
            for xs, ys, style in scene(0, episode.observations, now):
                axes.plot(xs, ys, style, markersize=10, linewidth=2)
            axes.set_title(f"{episode.label}: step {now}, return {episode.rewards[:now].sum():.3g}")

    # An axes remembers the extent of all that it has drawn, so one pass finds limits for every frame.
    before, after = figure.axes
    after.sharex(before)
    after.sharey(before)
    for step in frames:
        draw(step)
    before.set(xlim=before.get_xlim(), ylim=before.get_ylim())
    return animate(figure, draw, frames)


def time_series(task: int, observations: np.ndarray, step: int) -> list[tuple]:
    """This is the scene of a family that has none: its first ten observations over time."""
    return [(range(step + 1), line, "-") for line in observations[: step + 1, :10].T]


def policy_bars(heading: str, critic: Any, task: Any, observation: np.ndarray) -> bytes:
    """Show the policy on a one-step task after a few budgets, beside the true rewards if known."""
    budget = critic.settings.trials
    policies = {}
    for trials in sorted({*range(min(5, budget)), budget // 2, budget}):  # most changes come early
        actor = hmcn.adapt(critic, task, trials=trials).actors.module(0)
        policies[trials] = actor(floats(observation)).tolist()

    figure = new_figure(heading, 1)
    (axes,) = figure.axes
    bars = axes.bar(range(task.n_actions), policies[0])
    axes.set(xlabel="action", ylabel="chance that the actor picks it", ylim=(0, 1))
    axes.locator_params("x", integer=True)
    if getattr(task, "expected_rewards", None):
        rewards = axes.twinx()
        rewards.plot(task.expected_rewards(np.arange(1))[0], "ko")
        rewards.set_ylabel("expected reward (dots)")

    def draw(trials: int) -> None:
        axes.set_title(f"after {trials} pulls")
        for bar, height in zip(bars, policies[trials]):
            bar.set_height(height)

    return animate(figure, draw, list(policies))


def animate(figure: Any, draw: Callable, frames: list[int]) -> bytes:
    from matplotlib.animation import FuncAnimation

    fps = np.clip(len(frames) // 4, 1, 25)  # so that a short episode does not flash by
    draw(frames[0])
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # lay out once, not for each frame
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "watch.gif")
        FuncAnimation(figure, draw, frames).save(path, "pillow", fps, dpi=80)
        return path.read_bytes()
