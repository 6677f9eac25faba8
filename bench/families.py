"""The field's standard families, beyond the bundled ones. Use them as `--task bench/families.py:NAME`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step


def never(task: Array) -> Array:
    return np.zeros(len(task), bool)


GOALS = np.array([cell for cell in np.ndindex(5, 5) if max(cell) > 1])  # gridworld's 21
HELD_OUT = np.arange(21) % 4 == 2


def most_goals() -> envs.Gridworld:
    return envs.Gridworld().given(GOALS[~HELD_OUT])


def other_goals() -> envs.Gridworld:
    return envs.Gridworld().given(GOALS[HELD_OUT])


class DarkRoom(envs.Family):
    """Laskin et al. 2022: from the centre of 9 x 9 cells, find a hidden one, which pays 1 a step."""

    n_actions = 5
    horizon = 20
    settings = dict(trials=20, updates=2000)
    moves = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(9, size=(n, 2))

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.full((len(task), 2), 4)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = (state + self.moves[action]).clip(0, 8)
        found = (state == self.params[task]).all(1)
        return state, found.astype(float), never(task), False


class BernoulliBandit(envs.Bandit):
    """Duan et al. 2016: independent arms, each with a chance that is uniform in [0, 1]."""

    def __init__(self, arms: int = 10) -> None:
        super().__init__(arms)
        self.settings = dict(trials=100, test_tasks=500)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.random((n, self.n_actions))


class FiftyArms(BernoulliBandit):
    def __init__(self) -> None:
        super().__init__(50)


class LinearBandit(envs.Family):
    """A context x ~ N(0, I) of size 4. Each of 4 arms pays w . x with noise of SD 0.5; w ~ N(0, I / 4)."""

    n_actions = 4
    horizon = 1
    settings = dict(trials=50, test_tasks=200, score_episodes=50)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.normal(0, 0.5, (n, 4, 4))

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.normal(size=(len(task), 4))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        mean = (self.params[task, action] * state).sum(1)
        return state, rng.normal(mean, 0.5), ~never(task), False


class DiscreteNavigation(envs.Navigation):
    """Finn et al.'s navigation, in which each axis moves by -0.1, 0 or 0.1."""

    n_actions = 9
    settings = dict(trials=5)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        move = np.stack(np.divmod(action, 3), 1) - 1
        return super().step(task, state, move, rng)


class Pendulum(envs.Family):
    """Gymnasium's Pendulum-v1, with gravity in [5, 15] and mass in [0.5, 1.5]. The torque is 2 x action."""

    action_size = 1
    horizon = 200
    settings = dict(trials=3)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform([5, 0.5], [15, 1.5], (n, 2))

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform([-np.pi, -1], [np.pi, 1], (len(task), 2))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        gravity, mass = self.params[task].T
        angle, spin = state.T
        torque = 2 * action[:, 0]
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        acceleration = 1.5 * gravity * np.sin(angle) + 3 * torque / mass
        spin = (spin + 0.05 * acceleration).clip(-8, 8)
        state = np.array([angle + 0.05 * spin, spin]).T
        return state, -cost, never(task), False

    def observe(self, state: Array) -> Array:
        angle, spin = state.T
        return np.array([np.cos(angle), np.sin(angle), spin]).T


class DiscretePendulum(Pendulum):
    """The pendulum with torques of -2, 0 and 2."""

    n_actions = 3
    settings = dict(trials=5)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        return super().step(task, state, action[:, None] - 1, rng)


def gym_pendulum() -> envs.Gym:
    """The same pendulums, as Gymnasium's own environments."""
    import gymnasium

    def make(rng: Generator) -> gymnasium.Env:
        env = gymnasium.make("Pendulum-v1", g=rng.uniform(5, 15))
        env.unwrapped.m = rng.uniform(0.5, 1.5)  # type: ignore[attr-defined]
        return env

    family = envs.Gym(make)
    family.settings = Pendulum.settings
    return family


class RandomMDP(envs.Family):
    """Duan et al. 2016: 10 states, 5 actions, flat Dirichlet transitions, mean rewards ~ N(1, 1)."""

    n_actions = 5
    horizon = 10
    settings = dict(trials=25)

    def draw(self, n: int, rng: Generator) -> Array:
        """For each state and action: the cumulative chances of the next states, then the mean reward."""
        chances = rng.dirichlet(np.ones(10), (n, 10, 5))
        means = rng.normal(1, 1, (n, 10, 5, 1))
        return np.concatenate([chances.cumsum(-1)[..., :-1], means], -1)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros(len(task), int)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        row = self.params[task, state, action]
        state = (row[:, :-1] < rng.random((len(task), 1))).sum(1)
        return state, rng.normal(row[:, -1]), never(task), False

    def observe(self, state: Array) -> Array:
        return np.eye(10)[state]


class UnevenCorridors(envs.Family):
    """The corridor of docs/own-tasks.md, where a share `large` of the tasks pay 100 times as much."""

    n_actions = 3
    horizon = 20

    def __init__(self, large: float = 0.5) -> None:
        self.large = large

    def draw(self, n: int, rng: Generator) -> Array:
        unit = np.where(rng.random(n) < self.large, 100, 1)
        return np.stack([rng.uniform(-1, 1, n), unit], 1)

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform(-1, 1, (len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        spot, unit = self.params[task].T
        state = (state + 0.1 * (action[:, None] - 1)).clip(-1, 1)
        return state, -unit * abs(state[:, 0] - spot), never(task), False


def small_corridors() -> UnevenCorridors:
    return UnevenCorridors(large=0)
