"""Recompute the yardsticks that the docs quote. These may know the tasks; no learner uses them."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import envs
import stats
from hmcn.commands import report, tables
from hmcn_core.scoring import score

WIN = 32  # an arm's record is wins * WIN + losses, in 10 bits
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None]  # of a grid cell


def bandit_optima(arms: int, budgets: list[int]) -> list[float]:
    """The best expected score after each number of pulls, by exact dynamic programming.

    A state is the sorted records of the arms. Its weight is the prior chance of one sequence of
    outcomes with those records, so a loss weighs what the win leaves of its parent.
    """
    shifts = 10 * np.arange(arms)
    moves = np.kron([[WIN], [1]], np.eye(arms))  # a win of each arm, then a loss of each
    moves = moves.astype(np.int16)
    keys = np.zeros(1, np.int64)
    weight = np.ones(1)
    children = []
    stop = []
    for pulls in range(max(budgets) + 1):
        records = keys[:, None] >> shifts & 1023  # [states, arms]
        records = records.astype(np.int16)
        after = [np.sort(records + move) @ (1 << shifts) for move in moves]
        keys, index = np.unique(np.concatenate(after), return_inverse=True)
        won, lost = index.astype(np.int32).reshape(2, arms, -1)  # the next state, [arms, states]

        losses = (records % WIN).sum(1)
        following = np.empty(len(keys))
        clean = losses == 0  # without a loss, the posterior is still a Dirichlet
        wins = records[clean].T // WIN
        chance = (wins + 1) / (pulls + arms)
        following[won[:, clean]] = weight[clean] * chance
        for n in range(pulls + 1):
            rows = losses == n
            if_won = following[won[:, rows]]
            following[lost[:, rows]] = weight[rows] - if_won
        children.append((won, lost))
        stop.append(following[won].max(0))  # weight x the best posterior mean
        weight = following
    optima = []
    for budget in budgets:
        value = stop[budget]
        for won, lost in reversed(children[:budget]):
            value = (value[won] + value[lost]).max(0)
        optima.append(value[0])
    return optima


def even_pulls(arms: int, pulls: int) -> float:
    """Pull the arms in turn, then pick the best mean under each arm's own Beta prior."""
    rng = np.random.default_rng(0)
    chances = envs.Bandit(arms).draw(10**6, rng)
    counts = np.bincount(np.arange(pulls) % arms)
    wins = rng.binomial(counts, chances)
    means = (wins + 1) / (counts + arms)
    picked = means.argmax(1)
    return chances[np.arange(len(picked)), picked].mean()


def mean_return(tasks: envs.Family, rule: Callable, episodes: int) -> np.ndarray:
    """Score each task under a rule from states [tasks, episodes, S] to actions [tasks, episodes]."""

    def policy(states: np.ndarray, playing: np.ndarray) -> np.ndarray:
        return rule(states.reshape(len(tasks), episodes, -1)).ravel()

    returns, _ = score(policy, tasks, np.arange(len(tasks)), episodes, np.random.default_rng(0))
    return returns


def best_car(height: float, n: int = 400) -> float:
    """Value iteration on an n x n grid, then the score of its greedy policy on the real car."""
    car = envs.MountainCar().given([[height]])
    low = np.array([-1.2, -0.07])
    span = np.array([1.8, 0.14])

    def lookahead(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The four grid corners that each action leads to, and their weights (0 at the goal)."""
        both = np.tile(states, (2, 1)).astype(float)
        action = np.arange(2).repeat(len(states))
        after, _, goal, _ = car.step(0 * action, both, action, np.random.default_rng(0))
        place = (after - low) / span * (n - 1)
        cell, part = np.divmod(place.clip(0, n - 1 - 1e-9), 1)
        index = (cell + CORNERS) @ [n, 1]
        weight = np.where(CORNERS, part, 1 - part).prod(-1)
        return index.astype(int), weight * ~goal

    def q(index: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (value[index] * weight).sum(0).reshape(2, -1) - 1

    points = np.indices((n, n)).reshape(2, -1).T / (n - 1)
    grid = lookahead(low + span * points)
    value = np.zeros(n * n)
    for _ in range(250):
        value = q(*grid).max(0)

    def greedy(states: np.ndarray) -> np.ndarray:
        return q(*lookahead(states[0])).argmax(0)

    return mean_return(car, greedy, 5000)[0]


def one_controller_for_all_poles() -> float:
    """The worst mean score, over 200 poles of both families, of one linear rule found by search."""
    families = [envs.named(task)[0] for task in report.POLES]
    poles = np.vstack([family.sample(100).params for family in families])
    hard = [[1, 0.1, 1], [8, 0.1, 1], [0.5, 1, 1], [0.5, 3, 1]]
    gains = 10 ** np.random.default_rng(0).uniform(-2, 1, (500, 4))
    rules = gains.repeat(len(hard), 0)[..., None]
    tasks = envs.CartPole().given(hard * len(gains))
    scores = mean_return(tasks, lambda states: (states @ rules)[..., 0] > 0, 10)
    worst = scores.reshape(len(gains), -1).min(1)
    best = gains[worst.argmax()]
    tasks = envs.CartPole().given(poles)
    return mean_return(tasks, lambda states: states @ best > 0, 20).min()


def main() -> None:
    rows = []
    for arms in 2, 4, 6:
        budgets = list(map(int, report.PUBLISHED[f"bandit-{arms}"]["pulls"]))
        for pulls, best in zip(budgets, bandit_optima(arms, budgets)):
            rows.append([arms, pulls, f"{even_pulls(arms, pulls):.4f}", f"{best:.4f}"])
    print(tables.table(["arms", "pulls", "even", "optimum"], rows))
    for height in 0.2, 0.5, 1.0:
        print(f"mountain car at height {height}, by value iteration: {best_car(height):.1f}")
    print(f"one linear controller, on its worst pole: {one_controller_for_all_poles():.1f}")
    pole = envs.CartPole().sample(1)
    one_way = mean_return(pole, lambda states: np.ones(states.shape[:2], int), 5000)
    print(f"always pushing right on the standard pole: {one_way[0]:.1f}")
    unit = np.resize([1, -1], 10) * 0.9**0.5  # ten values of mean 0 and standard deviation 1
    test = stats.welch_ttest(166.2 + 3.4 * unit, 145.2 + 4.9 * unit, "greater")
    print(f"HMCN > Meta-Critic from the paper's Table 5, with n = 10: p = {test.pvalue:.2g}")


if __name__ == "__main__":
    main()
