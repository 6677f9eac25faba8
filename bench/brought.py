"""Kinds of task that users bring. Use them as `--task bench/brought.py:NAME`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


class Pricing(envs.Family):
    """Set a price from 0 to 10, and earn the revenue. Hidden: the good's worth, and 10 to 30 customers."""

    action_size = 1
    horizon = 1
    settings = dict(score_episodes=20)

    def draw(self, n: int, rng: Generator) -> Array:
        return np.stack([rng.uniform(2, 9, n), rng.integers(10, 31, n)], 1)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        worth, customers = self.params[task].T
        price = 5 * (action[:, 0] + 1)
        sold = rng.binomial(customers.astype(int), sigmoid((worth - price) / 0.5))
        return state, price * sold, np.ones(len(task), bool), False


class Recommender(envs.Family):
    """Show 5 of 20 items to a hidden taste. A click pays 1, and showing an item again pays -1.

    It observes which items were shown, and the step.
    """

    n_actions = 20
    horizon = 5
    settings = dict(score_episodes=20)
    items = np.random.default_rng(0).normal(size=(20, 3))
    items /= np.linalg.norm(items, axis=1, keepdims=True)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.normal(size=(n, 3))

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 21))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        rows = np.arange(len(task))
        liking = (self.items[action] * self.params[task]).sum(1)
        clicked = rng.random(len(task)) < sigmoid(2 * liking - 1)
        reward = np.where(state[rows, action] > 0, -1.0, clicked)
        state[rows, action] = 1
        state[:, -1] += 1
        return state, reward, state[:, -1] == self.horizon, False


class Velocity(envs.Family):
    """From rest, reach and hold a hidden speed from 0 to 3. It observes position and speed."""

    action_size = 1
    horizon = 50

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(0, 3, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 2))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        push = action[:, 0]
        speed = 0.9 * state[:, 1] + 0.4 * push
        position = state[:, 0] + 0.1 * speed
        reward = -abs(speed - self.params[task]) - 0.05 * push**2
        return np.stack([position, speed], 1), reward, np.zeros(len(task), bool), False


def cheetahs(aim: str) -> envs.Gym:
    """Gymnasium's HalfCheetah for 200 steps, which pays for a hidden "direction" or "speed"."""
    import gymnasium

    class Aimed(gymnasium.Wrapper):
        goal: float

        def step(self, action: Array) -> tuple:
            observation, _, terminated, truncated, info = self.env.step(action)
            speed = info["x_velocity"]
            gain = self.goal * speed if aim == "direction" else -abs(speed - self.goal)
            return observation, gain - 0.05 * np.square(action).sum(), terminated, truncated, info

    def make(rng: Generator) -> Any:
        env = Aimed(gymnasium.make("HalfCheetah-v5", max_episode_steps=200))
        env.goal = rng.choice([-1.0, 1.0]) if aim == "direction" else rng.uniform(0, 3)
        return env

    family = envs.Gym(make)
    family.settings = dict(trials=2, test_tasks=20, score_episodes=1)
    family.plus_settings = dict(updates=4500, train_tasks=128)  # a pool, as each is slow to make
    return family


def cheetah_directions() -> envs.Gym:
    return cheetahs("direction")


def cheetah_speeds() -> envs.Gym:
    return cheetahs("speed")
