"""Small families and helpers that several test files share."""

import numpy as np
import pytest

import hmcn_core as core
from hmcn import baselines, envs

POLES = envs.CartPole(length=(1, 8))
BRIEF = dict(updates=3, actors=4, adapt_steps=2, trials=2)

ALL = pytest.mark.parametrize("algorithm", baselines.ALGORITHMS)
BOTH = pytest.mark.parametrize("algorithm", ["hmcn", "hmcn+"])
VARIANTS = pytest.mark.parametrize(
    ("algorithm", "preset"),
    [(name, "default") for name in baselines.ALGORITHMS]
    + [(name, "paper") for name in ("ac", "maml", "mc", "hmcn")],
)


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


class Signs(envs.Family):
    """One step: name the side that the observation is on, or in half of the tasks the other."""

    n_actions = 2
    horizon = 1

    def __init__(self, seen, paid, offset):
        self.seen = seen
        self.paid = paid
        self.offset = offset

    def draw(self, n, rng):
        return rng.integers(2, size=n)

    def reset(self, task, rng):
        return rng.normal(size=(len(task), 1))

    def observe(self, state):
        return (state + self.offset) * self.seen

    def step(self, task, state, action, rng):
        right = (state[:, 0] > 0) ^ (action == self.params[task])
        return state, (right + self.offset) * self.paid, np.ones(len(task), bool), False


def briefly(algorithm, family, **overrides):
    less = dict(maml_updates=1) if algorithm == "maml" else {}
    return baselines.train(algorithm, family, **BRIEF | less | overrides)


def play(tasks, length=0, seed=0):
    """Play at random: `length` steps with restarts, or else one episode."""
    rng = np.random.default_rng(seed)
    discrete = hasattr(tasks, "n_actions")
    actions = (
        core.episodes.Discrete(tasks.n_actions) if discrete else core.episodes.Continuous(tasks.action_size)
    )
    return core.rollout(
        core.Episodes(tasks, np.arange(len(tasks)), rng), core.random_policy(actions, rng), length
    )


def part(steps, index):
    """Index the tasks and times of each field, as in `part(steps, np.s_[:, :3])`."""
    return core.Steps(*(column[index] for column in steps))


def soiled(steps):
    """Return a copy with finite garbage in its padding."""
    dirty = core.Steps(*(column.clone() for column in steps))
    padding = ~steps.valid
    assert padding.any()
    dirty.states[padding] = dirty.next_states[padding] = dirty.rewards[padding] = 1e4
    dirty.actions[padding] = 1
    dirty.terminated[padding] = dirty.ended[padding] = True
    return dirty
