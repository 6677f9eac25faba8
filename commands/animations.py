"""One new task before and after adaptation, as the bytes of a GIF."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from hmcn_core import Episodes, adapt, closing, floats, rollout

from .plots import new_figure
from .tasks import is_bandit

MOST_FRAMES = 150
FIRST = np.arange(1)  # the one task


def watch(heading: str, critic: Any, task: Any) -> bytes:
    """Animate a single `task` in the best way that its family allows. A frame is a list of artists."""
    from matplotlib.animation import ArtistAnimation

    scene = getattr(task, "scene", None)
    if is_bandit(task) and not scene:
        figure = new_figure(heading, 1)
        frames = policy_bars(figure.axes[0], critic, task)
    else:
        figure = new_figure(heading, 2, sharex=True, sharey=True)
        frames = episodes(figure.axes, critic, task, scene or time_series)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # lay out once, not for each frame
    fps = 1 + len(frames) // 6  # so that a short episode does not flash by
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "watch.gif")
        ArtistAnimation(figure, frames + frames[-1:] * fps).save(path, "pillow", fps, dpi=80)
        return path.read_bytes()


def caption(axes: Any, text: str) -> Any:
    return axes.text(0, 1.03, text, transform=axes.transAxes)


def episodes(panels: list, critic: Any, task: Any, scene: Any) -> list:
    """Show an episode before the trials and one after them, as the family's `scene` draws them."""
    budgets = 0, critic.settings.trials
    played = []
    for trials in budgets:
        rng = critic.settings.rng("scoring")
        policy = adapt(critic, task, trials=trials).actors.policy(rng)
        with closing(task):
            played.append(rollout(Episodes(task, FIRST, rng), policy))
    last = max(steps.valid.numel() for steps in played)
    moments = np.unique(np.linspace(0, last, MOST_FRAMES, dtype=int))
    frames: list = [[] for _ in moments]
    for axes, trials, steps in zip(panels, budgets, played):
        observations = np.vstack([steps.states[0, 0], steps.next_states[0]])
        for frame, now in zip(frames, moments.clip(max=len(observations) - 1)):
            axes.set_prop_cycle(None)  # a line without a colour gets the same one in each frame
            for line in scene(0, observations, now):
                frame += axes.plot(*line, markersize=10)
            text = f"after {trials} trials: step {now}, return {steps.rewards[0, :now].sum():.3g}"
            frame.append(caption(axes, text))
    return frames


def time_series(task: int, observations: np.ndarray, step: int) -> list:
    """This is the scene of a family that has none: its first ten observations over time."""
    return [(observations[: step + 1, :10],)]


def policy_bars(axes: Any, critic: Any, task: Any) -> list:
    """Show the policy on a one-step task after a few budgets, beside the true rewards if known."""
    (observation,) = Episodes(task, FIRST, critic.settings.rng("scoring")).observations  # `adapt` closes it
    axes.set(xlabel="action, with a dot for its expected reward", ylabel="chance that the actor picks it")
    if getattr(task, "expected_rewards", None):
        axes.twinx().plot(task.expected_rewards(FIRST)[0], "ko")
    budget = critic.settings.trials
    frames = []
    for trials in sorted({*range(budget)[:5], budget // 2, budget}):  # most changes come early
        actor = adapt(critic, task, trials=trials).actors.module(0)
        bars = axes.bar(range(task.n_actions), actor(floats(observation)).tolist(), color="C0")
        frames.append([*bars, caption(axes, f"after {trials} pulls")])
    return frames
