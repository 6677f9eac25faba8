"""Run a case for each row of the advice in docs/own-tasks.md: HMCN+ with seed 0, without and with it."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import exact
import families

import hmcn_plus
from hmcn import envs


def show(label: str, family: Any, stage_1: dict, *stage_2: dict) -> None:
    critic = hmcn_plus.meta_train(family, **stage_1)
    tasks = family.sample(critic.settings.test_tasks, 1)
    for overrides in stage_2 or [{}]:
        run = hmcn_plus.adapt(critic, tasks, **overrides)
        earned = run.trial_returns.sum(0).mean()
        print(f"{label} {stage_1 | overrides}: scores {run.scores[-1]:.3g}; its trials earn {earned:.3g}")


if __name__ == "__main__":
    show("gridworld", envs.Gridworld(), dict(updates=100))
    show("gridworld", envs.Gridworld(), {}, dict(trials=2), {})
    show("Orchard", exact.Orchard(), dict(sticky=0.5, adapt_steps=64))
    show("Orchard", exact.Orchard(), dict(sticky=0.9, adapt_steps=64))
    show("Pendulum", families.Pendulum(), {}, dict(adapt_steps=32), {})
    show("bandit", envs.Bandit(), {}, {}, dict(curiosity=1))
    for fine in 100, 1:
        show(f"Walls, fined {fine}", exact.Walls(fine), dict(adapt_steps=64))
