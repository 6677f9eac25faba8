"""Families that were written after all tuning, and run once. Use them as `--task bench/untried.py:NAME`."""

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


class Mine(envs.Family):
    """Pan for 0.2 a step, or dig for 12 steps in a row at a cost of 0.1 each, which pays 10.

    Only one of three shafts, which is hidden, holds ore. Any other action fills a shaft in again.
    Panning earns 6, and digging twice 18.8.
    """

    n_actions = 4
    horizon = 30

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(1, 4, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 2))  # the depth and the step

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        depth = np.where(action == self.params[task], state[:, 0] + 1, 0)
        reward = np.where(action == 0, 0.2, -0.1) + 10 * (depth == 12)
        clock = state[:, 1] + 1
        return np.column_stack([depth % 12, clock]), reward, clock == self.horizon, False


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
