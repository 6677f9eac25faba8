"""Families that took no part in tuning. Use them as `--task bench/untried.py:NAME`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step


class Ledge(envs.Family):
    """Stay on a ledge from -1 to 1 for 100 steps, in gusts and a hidden wind. Each step pays 1."""

    n_actions = 3
    horizon = 100

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-0.6, 0.6, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 2))  # the place and the speed

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        speed = state[:, 1] + 0.02 * rng.normal(action - 1 + self.params[task], 0.5)
        place = state[:, 0] + speed
        return np.column_stack([place, speed]), np.ones(len(task)), abs(place) > 1, False


class Exits(envs.Family):
    """A hall of 16 cells, where a fifth of the moves fail. Each step costs 0.01, and each end is an exit.

    The near exit pays 0.5. The far one pays a hidden 0 or 2, so the best policy earns about 1.15 on average.
    """

    n_actions = 2
    horizon = 60

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.choice([0, 2], n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.full((len(task), 1), 2)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        cell = state[:, 0] + (2 * action - 1) * (rng.random(len(task)) < 0.8)
        reward = 0.5 * (cell == 0) + self.params[task] * (cell == 15) - 0.01
        return cell[:, None], reward, (cell == 0) | (cell == 15), False


class Thermostat(envs.Family):
    """Heat or cool a room towards a hidden setting. Each task has its own wage and its own scale."""

    action_size = 1
    horizon = 20

    def __init__(self, plain: bool = False) -> None:
        self.plain = plain

    def draw(self, n: int, rng: Generator) -> Array:
        wage, scale = rng.uniform([-300, -1], [300, 1], (n, 2)).T * (not self.plain)
        return np.column_stack([rng.uniform(16, 24, n), wage, 10**scale])

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.full((len(task), 1), 20.0)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        setting, wage, scale = self.params[task].T
        warmth = state + 0.1 * (20 - state) + action
        return warmth, wage - scale * abs(warmth[:, 0] - setting), np.zeros(len(task), bool), False


def plain_thermostat() -> Thermostat:
    """Without wage or scale. Doing nothing earns -40, and the best policy about -2."""
    return Thermostat(plain=True)


class Mirror(envs.Family):
    """It shows a random point, and pays 1 less the distance from its image under a hidden turn."""

    action_size = 2
    horizon = 5

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(0, 2 * np.pi, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform(-0.7, 0.7, (len(task), 2))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        image = state @ [1, 1j] * np.exp(1j * self.params[task])
        return self.reset(task, rng), 1 - abs(action @ [1, 1j] - image), np.zeros(len(task), bool), False
