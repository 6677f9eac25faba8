"""Families that were written after all tuning, and run once. Use them as `--task bench/untried.py:NAME`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step


class Orchard(envs.Family):
    """Pick at once for 0.3, or water a tree, which pays 6 after ten waterings in a row. At best it pays 24.

    Only one of two cans, which is hidden, holds water. It observes the waterings so far.
    """

    n_actions = 3
    horizon = 40

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(1, 3, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        growth = np.where(action == self.params[task], state[:, 0] + 1, 0)
        reward = 0.3 * (action == 0) + 6 * (growth == 10)
        return growth[:, None] % 10, reward, np.zeros(len(task), bool), False


class Currencies(envs.Family):
    """A corridor with a useless fourth action, fined 10,000. Each task has its own wage and its own scale."""

    n_actions = 4
    horizon = 20

    def __init__(self, plain: bool = False) -> None:
        self.plain = plain

    def draw(self, n: int, rng: Generator) -> Array:
        wage = rng.uniform(-500, 500, n) * (not self.plain)
        scale = 10 ** rng.uniform(-1, 1, n) if not self.plain else np.ones(n)
        return np.stack([rng.uniform(-1, 1, n), wage, scale], 1)

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform(-1, 1, (len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        spot, wage, scale = self.params[task].T
        place = (state[:, 0] + np.array([-0.1, 0, 0.1, 0])[action]).clip(-1, 1)
        reward = wage - scale * abs(place - spot) - 1e4 * (action == 3)
        return place[:, None], reward, np.zeros(len(task), bool), False


def plain_currency() -> Currencies:
    """Without wage or scale, so that the score reads as the corridor's: at best about -3."""
    return Currencies(plain=True)


class Walls(Currencies):
    """The corridor, where pushing into either end is fined 100. That fine depends on the state."""

    n_actions = 3

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        wanted = state[:, 0] + 0.1 * (action - 1)
        place = wanted.clip(-1, 1)
        reward = -abs(place - self.params[task, 0]) - 100 * (place != wanted)
        return place[:, None], reward, np.zeros(len(task), bool), False


class Recipe(envs.Family):
    """Three numbers, once. It pays 1 less the squared distance from a hidden mix, with noise of SD 0.1."""

    action_size = 3
    horizon = 1
    settings = dict(score_episodes=20)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-0.8, 0.8, (n, 3))

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        error = np.square(action - self.params[task]).sum(1)
        return state, rng.normal(1 - error, 0.1), np.ones(len(task), bool), False
