"""Small families with exact answers. Use them as `--task bench/exact.py:NAME`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from hmcn import envs
from hmcn.envs import Array, Step

# ------------------------------------ Is the score what is optimised? ------------------------------------


class Line(envs.Family):
    """9 cells, left or right. The start pays 0.6 a step and the far end 1, so walking there earns 43."""

    n_actions = 2
    horizon = 50

    def draw(self, n: int, rng: Generator) -> Array:
        return np.zeros(n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        cell = (state[:, 0] + 2 * action - 1).clip(0, 8)
        return cell[:, None], 0.6 * (cell == 0) + (cell == 8), np.zeros(len(task), bool), False


class CashOut(Line):
    """One action pays 1 and ends the episode. The other pays 0.2 and goes on, for at most 3 steps."""

    horizon = 3

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        return state, np.where(action == 0, 1, 0.2), action == 0, False


# ------------------------------- Changes that leave the best policy alone -------------------------------


class Corridor(envs.Family):
    """The corridor of docs/own-tasks.md. The best policy earns about -3."""

    n_actions = 3
    horizon = 20

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-1, 1, n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.stack([rng.uniform(-1, 1, len(task)), np.zeros(len(task))], 1)  # the place and the step

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        place = (state[:, 0] + np.array([-0.1, 0, 0.1, 0])[action]).clip(-1, 1)
        state = np.stack([place, state[:, 1] + 1], 1)
        return state, -abs(place - self.params[task]), np.zeros(len(task), bool), False

    def observe(self, state: Array) -> Array:
        return state[:, :1]


class WagedCorridor(Corridor):
    """It pays 100 more at each step, and terminates at the twentieth."""

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state, reward, _, _ = super().step(task, state, action, rng)
        return state, reward + 100, state[:, 1] == 20, False


class FinedCorridor(Corridor):
    """A fourth action stays in place, and is fined 100."""

    n_actions = 4

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state, reward, *ends = super().step(task, state, action, rng)
        return state, reward - 100 * (action == 3), ends[0], False


class Arms(envs.Family):
    """A bandit without noise. A task is what each arm pays."""

    n_actions = 4
    horizon = 1

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        return state, self.params[task, action], np.ones(len(task), bool), False

    def best_scores(self) -> Array:
        return self.params.max(1)


def in_hidden_order(pays: list[float], n: int, rng: Generator) -> Array:
    return rng.permuted(np.tile(pays, (n, 1)), axis=1)


class FinedArm(Arms):
    """Three arms pay 0, 0.5 and 1, and a fourth is fined 1,000."""

    def draw(self, n: int, rng: Generator) -> Array:
        return np.column_stack([in_hidden_order([0, 0.5, 1], n, rng), np.full(n, -1000)])


class OffsetArms(Arms):
    """One arm pays 1 more than the others, and each task adds its own 100 to 200."""

    def draw(self, n: int, rng: Generator) -> Array:
        return in_hidden_order([0, 0, 0, 1], n, rng) + rng.uniform(100, 200, (n, 1))


class ScaledArms(Arms):
    """The arms cost 1, 2, 10 and 20, times each task's own scale, over three decades."""

    def draw(self, n: int, rng: Generator) -> Array:
        return in_hidden_order([-1, -2, -10, -20], n, rng) * 10 ** rng.uniform(0, 3, (n, 1))


class RareRichArms(Arms):
    """The arms pay 0 to 1, and 1,000 times as much in 2% of the tasks."""

    def draw(self, n: int, rng: Generator) -> Array:
        return in_hidden_order([0, 0.3, 0.6, 1], n, rng) * np.where(rng.random((n, 1)) < 0.02, 1000, 1)


class Hill(Arms):
    """12 arms pay exp(-((arm - goal) / 2.5)^2), so a small reward is news of the goal, not of a scale."""

    n_actions = 12
    settings = dict(trials=3)

    def draw(self, n: int, rng: Generator) -> Array:
        distance = np.arange(12) - rng.integers(12, size=(n, 1))
        return np.exp(-((distance / 2.5) ** 2))


# ------------------------------------- Does the actor keep up? -------------------------------------


class TwoPeaks(envs.Family):
    """One number, once. A peak of 1 lies at 0.7 or -0.7, and one of 0.4 just on the other side of 0."""

    action_size = 1
    horizon = 1

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.choice([-1, 1], n)

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        x = action[:, 0] * self.params[task]
        reward = np.exp(-(((x - 0.7) / 0.2) ** 2)) + 0.4 * np.exp(-(((x + 0.1) / 0.2) ** 2))
        return state, reward, np.ones(len(task), bool), False


# ------------------------------------------- Harder cases -------------------------------------------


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
    """The corridor, where pushing into either end is fined. That fine depends on the state."""

    n_actions = 3

    def __init__(self, fine: float = 100) -> None:
        super().__init__()
        self.fine = fine

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        wanted = state[:, 0] + 0.1 * (action - 1)
        place = wanted.clip(-1, 1)
        reward = -abs(place - self.params[task, 0]) - self.fine * (place != wanted)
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
