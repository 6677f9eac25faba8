"""Small families and helpers that several test files share."""

import numpy as np

from hmcn import baselines, envs

POLES = envs.CartPole(length=(1, 8))
BRIEF = dict(updates=3, actors=4, adapt_steps=2, trials=2)


class Ticks(envs.Family):
    """The observation counts the steps. A task terminates at its own count; rewards are integers."""

    n_actions = 2
    horizon = 3

    def draw(self, n, rng):
        return rng.integers(1, 6, n)

    def reset(self, task, rng):
        return np.zeros((len(task), 1), int)

    def step(self, task, state, action, rng):
        return state + 1, np.ones(len(task), int), state[:, 0] + 1 >= self.params[task], False


class Corridor(envs.Family):
    """Walk to a hidden spot. A task is (spot, the unit in which it pays)."""

    n_actions = 3
    horizon = 20

    def draw(self, n, rng):
        return np.stack([rng.uniform(-1, 1, n), np.ones(n)], 1)

    def reset(self, task, rng):
        return rng.uniform(-1, 1, (len(task), 1))

    def step(self, task, state, action, rng):
        spot, unit = self.params[task].T
        state = np.clip(state + 0.1 * (action[:, None] - 1), -1, 1)
        return state, -unit * abs(state[:, 0] - spot), np.zeros(len(task), bool), False


class Table(envs.Family):
    """One deterministic MDP with one-hot states. Where `following` is -1, the action terminates."""

    def __init__(self, rewards, following, horizon):
        self.rewards = np.array(rewards, float)
        self.following = np.array(following)
        self.n_actions = self.rewards.shape[1]
        self.horizon = horizon

    def draw(self, n, rng):
        return np.zeros(n)

    def reset(self, task, rng):
        return np.zeros(len(task), int)

    def step(self, task, state, action, rng):
        following = self.following[state, action]
        return following.clip(0), self.rewards[state, action], following < 0, False

    def observe(self, state):
        return np.eye(len(self.rewards))[state]


def briefly(algorithm, family, **overrides):
    less = dict(maml_updates=1) if algorithm == "maml" else {}
    return baselines.train(algorithm, family, **BRIEF | less | overrides)
