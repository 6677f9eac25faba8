"""Families unlike the standard ones. Use them as `--task bench/held_out.py:NAME`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step


class Offers(envs.Family):
    """A stopping problem: see an offer ~ N(m, 1), and take it (1) or pay 0.05 for the next (0).

    The hidden mean m is uniform in [-2, 2]. The tenth offer must be taken. It observes (offer, step).
    """

    n_actions = 2
    horizon = 10
    settings = dict(score_episodes=20)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-2, 2, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.stack([rng.normal(self.params[task]), np.ones(len(task))], 1)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        offer, count = state.T
        sold = (action == 1) | (count == self.horizon)
        state = np.stack([rng.normal(self.params[task]), count + 1], 1)
        return state, np.where(sold, offer, -0.05), sold, False


class Lock(envs.Family):
    """A combination lock of 4 one-hot states and 3 keys. A wrong key leads back to the first state.

    The fourth right key in a row pays 1, and the lock closes again. At best, 20 steps pay 5.
    """

    n_actions = 3
    horizon = 20

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(3, size=(n, 4))

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros(len(task), int)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        right = action == self.params[task, state]
        opened = right & (state == 3)
        state = np.where(right, (state + 1) % 4, 0)
        return state, opened.astype(float), np.zeros(len(task), bool), False

    def observe(self, state: Array) -> Array:
        return np.eye(4)[state]


class Reach(envs.Family):
    """A point in 6 dimensions moves by 0.2 x action, from 0 to a hidden goal in [-1, 1]^6.

    The reward is minus the distance. The best policy for all goals stays at 0.
    """

    action_size = 6
    horizon = 20

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-1, 1, (n, 6))

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 6))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = state + 0.2 * action
        distance = np.linalg.norm(state - self.params[task], axis=1)
        return state, -distance, np.zeros(len(task), bool), False


def frozen_lakes() -> envs.Gym:
    """Gymnasium's FrozenLake, not slippery, on a random 4 x 4 map for each task. At best it pays 1."""
    import gymnasium
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    def make(rng: Generator) -> gymnasium.Env:
        lake = generate_random_map(4, seed=int(rng.integers(2**31)))
        return gymnasium.make("FrozenLake-v1", desc=lake, is_slippery=False)

    return envs.Gym(make)
