"""Score an `Agent` in a plain loop beside `adapt`, and from a log of random play alone."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

import hmcn
from hmcn.commands import baselines, envs, tables

CASES = (
    ("hmcn", "bandit", 300),
    ("hmcn+", "bandit", 300),
    ("hmcn+", "gridworld", 42),
    ("hmcn+", "navigation", 40),
)
RNG = np.random.default_rng(0)


def episode(tasks: Any, i: int, choose: Callable, observe: Callable = lambda *step: None) -> float:
    row = np.array([i])
    state = tasks.reset(row, RNG)
    total = 0.0
    for clock in range(1, tasks.horizon + 1):
        action = choose(state[0])
        after, reward, terminated, _ = tasks.step(row, state, np.array([action]), RNG)
        observe(state[0], action, reward[0], after[0], terminated[0], clock == tasks.horizon)
        total += reward[0]
        state = after
        if terminated[0]:
            break
    return total


def live_score(critic: Any, tasks: Any, i: int, from_log: bool = False) -> float:
    """Let an agent learn task i, from its own play or from random play, and score its actor."""
    agent = hmcn.Agent(critic, seed=i)
    choose = (lambda _: critic.actions.random(1, RNG)[0]) if from_log else agent.act
    for _ in range(critic.settings.trials):
        episode(tasks, i, choose, agent.observe)
    actor = agent.actor().requires_grad_(False)
    if hasattr(tasks, "expected_rewards"):
        return actor(torch.ones(1)).numpy() @ tasks.expected_rewards(i)

    def play(observation: np.ndarray) -> Any:
        output = actor(torch.tensor(observation, dtype=torch.float32))
        return int(output.multinomial(1)) if hasattr(tasks, "n_actions") else output.numpy()

    return episode(tasks, i, play)


def main() -> None:
    torch.manual_seed(0)
    rows = []
    for algorithm, name, n in CASES:
        family, _ = envs.named(name)
        critic = baselines.train(algorithm, family)
        tasks = family.sample(n, 1)
        columns = [hmcn.adapt(critic, tasks).task_scores[-1]]
        for from_log in False, True:
            columns.append(np.array([live_score(critic, tasks, i, from_log) for i in range(n)]))
        digits = 3 if name == "bandit" else 2
        rows.append([algorithm, name, n, *(tables.mean_and_interval(scores, digits) for scores in columns)])
    print(tables.table(["learner", "family", "tasks", "adapt", "Agent", "Agent, from a random log"], rows))


if __name__ == "__main__":
    main()
