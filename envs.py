"""Families of tasks, batched in numpy.

A family is a distribution of tasks. `family.sample(n, seed)` draws n tasks and
`family.given(params)` names them; both return the family with `params` filled in.
The dynamics are pure functions of a batch of rows, where row i plays task `task[i]`:

    state = tasks.reset(task, rng)
    state, reward, terminated, truncated = tasks.step(task, state, action, rng)
    observation = tasks.observe(state)

As in Gymnasium, the physics only terminates. The caller cuts an episode off after
`horizon` steps, and that is a time limit, not a failure.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Step = tuple[Array, Array, Array, Any]  # state, reward, terminated, truncated
Range = float | tuple[float, float]  # one value, or the ends of a uniform distribution
F = TypeVar("F", bound="Family")

MAX_ARMS = 100


class Family:
    """What the families share. A new one adds `draw`, `reset`, `step` and the two sizes."""

    n_actions: int
    horizon: int
    settings: dict[str, Any] = {}  # overrides of hmcn.Settings
    paper_settings: dict[str, Any] = {}  # further ones under the preset "paper"
    baseline_settings: dict[str, Any] = {}  # overrides of what only baselines.Settings has
    params: Array = np.empty(0)  # [tasks, ...], hidden from learners

    def draw(self, n: int, rng: Generator) -> Array:
        """The parameters of n random tasks."""
        raise NotImplementedError

    def reset(self, task: Array, rng: Generator) -> Array:
        raise NotImplementedError

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        raise NotImplementedError

    def check(self, params: Array) -> None:
        """Raise ValueError unless each row of `params` is a task of this family."""

    def given(self: F, params: ArrayLike) -> F:
        """The tasks with exactly these parameters, one row each."""
        tasks = copy.copy(self)
        tasks.params = np.array(params, ndmin=1)
        self.check(tasks.params)
        return tasks

    def sample(self: F, n: int, seed: Any = 0) -> F:
        """n random tasks. `seed` is anything that `numpy.random.default_rng` takes."""
        return self.given(self.draw(n, np.random.default_rng(seed)))

    def observe(self, state: Array) -> Array:
        return state

    def __len__(self) -> int:
        return len(self.params)


def uniform(bounds: Range, n: int, rng: Generator) -> Array:
    low, high = np.broadcast_to(bounds, 2)
    return rng.uniform(low, high, n)


def require(holds: Any, rule: str) -> None:
    if not np.all(holds):
        raise ValueError(rule)


class Bandit(Family):
    """The paper's dependent multi-armed bandit (section IV-B).

    Task:        arm probabilities [arms], drawn from Dirichlet(1, ..., 1)
    Observation: the constant 1
    Action:      the arm to pull
    Reward:      1 with that arm's probability, else 0
    End:         every pull terminates its episode
    """

    horizon = 1
    baseline_settings = dict(maml_updates=10, maml_kl=1e-4)  # more makes its start favour one arm
    paper_settings = dict(train_tasks=200, segment=10, life=10, adapt_steps=32)

    def __init__(self, arms: int = 4) -> None:
        whole = isinstance(arms, int | np.integer)
        rule = f"arms must be from 2 to {MAX_ARMS} and whole, not {arms!r}"
        require(whole and 2 <= arms <= MAX_ARMS, rule)
        self.n_actions = arms
        # Pulls are cheap and noisy, the first few matter most, and trying an arm risks nothing.
        self.settings = dict(trials=25, test_tasks=1000, adapt_steps=8, runner_up=0.9)
        self.settings |= dict(actors=32, copies=8, life=4, inherit=0.3)
        self.settings["updates"] = min(60 * max(arms, 3) ** 2, 2400)
        if arms > 10:  # k needs room for every arm
            self.settings |= dict(embedding=40, basic_outputs=40, meta_width=80)
            self.settings |= dict(critic_rate=4e-3, updates=1500)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.dirichlet(np.ones(self.n_actions), n)

    def check(self, params: Array) -> None:
        require(params.shape[1:] == (self.n_actions,), f"a task is a row of {self.n_actions} arms")
        require((params >= 0) & (params <= 1), "arm probabilities must be from 0 to 1")

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        chance = self.params[task, action]
        won = rng.random(len(task)) < chance
        terminated = np.ones(len(task), bool)
        return state, won.astype(float), terminated, False

    def expected_rewards(self, task: Array) -> Array:
        """[rows, arms], for exact scoring only."""
        return self.params[task]


class CartPole(Family):
    """Gymnasium's CartPole with another pole in each task (section IV-C).

    Task:        (length, mass, motor). `length` is half the pole, as in Gymnasium.
                 `motor` is 1, or -1 (wired backwards) in a share `reversed` of the tasks
    Observation: cart position and velocity, pole angle and angular velocity
    Start:       each uniform in [-0.05, 0.05]
    Action:      0 pushes left and 1 right with 10 N, times `motor`; Euler steps of 0.02 s
    Reward:      1 for every step, the last one included
    End:         terminates past 2.4 m or 12 degrees; time limit of 200 steps
    """

    n_actions = 2
    horizon = 200
    paper_settings = dict(life=20)

    def __init__(self, length: Range = 0.5, mass: Range = 0.1, reversed: float = 0.0) -> None:
        require(0 <= reversed <= 1, f"reversed must be from 0 to 1, not {reversed}")
        self.length = length
        self.mass = mass
        self.reversed = reversed
        if not reversed:  # quick to learn, and a long pole falls slowly
            self.settings = dict(updates=450, gamma=0.995)
            self.baseline_settings = dict(maml_updates=40)
        ends = [np.broadcast_to(bounds, 2) for bounds in (length, mass, 1)]
        self.check(np.stack(ends, axis=1))

    def draw(self, n: int, rng: Generator) -> Array:
        motor = np.where(rng.random(n) < self.reversed, -1.0, 1.0)
        length = uniform(self.length, n, rng)
        mass = uniform(self.mass, n, rng)
        return np.stack([length, mass, motor], axis=1)

    def check(self, params: Array) -> None:
        require(params.shape[1:] == (3,), "a task is a row of (length, mass, motor)")
        sizes = params[:, :2]
        require(np.isfinite(sizes) & (sizes > 0), "length and mass must be positive")
        require(abs(params[:, 2]) == 1, "motor must be 1 or -1")

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform(-0.05, 0.05, (len(task), 4))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        length, mass, motor = self.params.take(task, axis=0).T
        _, velocity, angle, spin = state.T  # each [rows]
        sin = np.sin(angle)
        cos = np.cos(angle)
        total_mass = mass + 1.0  # the cart weighs 1 kg
        lever = mass / total_mass * length
        force = motor * (20.0 * action - 10.0)
        push = force / total_mass + lever * spin * spin * sin
        inertia = length * (4 / 3) - lever * cos * cos
        angular_acceleration = (9.8 * sin - cos * push) / inertia
        acceleration = push - lever * angular_acceleration * cos
        rates = np.array([velocity, acceleration, spin, angular_acceleration])  # [4, rows]
        state = state + 0.02 * rates.T
        off_track = abs(state[:, 0]) > 2.4
        fell = abs(state[:, 2]) > math.radians(12)
        return state, np.ones(len(task)), off_track | fell, False


class MountainCar(Family):
    """Gymnasium's MountainCar with two actions and another goal in each task (section IV-D).

    Task:        (height,) of the goal on the right-hand hill, from 0.2 to 1; see `ground`
    Observation: position in [-1.2, 0.6] and velocity in [-0.07, 0.07]; the goal is unseen
    Start:       at rest, uniform in [-0.6, -0.4]
    Action:      0 drives left and 1 right
    Reward:      -1 for every step
    End:         terminates at or right of the goal; time limit of 600 steps
    """

    n_actions = 2
    horizon = 600
    settings = dict(updates=2000, slow_units=1.0)  # the goal shows only once in an episode
    paper_settings = dict(train_tasks=1000, life=600)

    def __init__(self, height: Range = (0.2, 1.0)) -> None:
        self.height = height
        self.check(np.reshape(height, (-1, 1)))

    def draw(self, n: int, rng: Generator) -> Array:
        return uniform(self.height, n, rng)[:, None]

    def check(self, params: Array) -> None:
        require(params.shape[1:] == (1,), "a task is a row of (height,)")
        require((params >= 0.2) & (params <= 1), "the goal's height must be from 0.2 to 1")

    def reset(self, task: Array, rng: Generator) -> Array:
        x = rng.uniform(-0.6, -0.4, len(task))
        velocity = np.zeros(len(task))
        return np.array([x, velocity]).T

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        x, velocity = state.T  # each [rows]
        gravity = 0.0025 * np.cos(3 * x)
        velocity = velocity + 0.002 * action - 0.001 - gravity
        velocity = velocity.clip(-0.07, 0.07)
        x = (x + velocity).clip(-1.2, 0.6)
        velocity[(x == -1.2) & (velocity < 0)] = 0  # the left wall stops the car
        state = np.array([x, velocity]).T
        reward = np.full(len(task), -1.0)
        return state, reward, x >= self.goal(task), False

    def ground(self, x: Array) -> Array:
        return 0.45 * np.sin(3 * x) + 0.55

    def goal(self, task: Array) -> Array:
        """Where the right-hand hill's `ground` has the task's height."""
        height = self.params[task, 0]
        return np.arcsin((height - 0.55) / 0.45) / 3


class Gym(Family):
    """Any Gymnasium environments with discrete actions, stepped one by one.

    Task:        a seed. `make(numpy.random.default_rng(seed))` builds its environment
    Observation: a Box, flattened, or a Discrete, one-hot
    End:         as the environment says. The time limit is `horizon`, by default the
                 environment's own `max_episode_steps`
    """

    def __init__(self, make: Callable[[Generator], Any], horizon: int | None = None) -> None:
        from gymnasium import spaces

        env = make(np.random.default_rng(0))
        self.make, self.flatten = make, spaces.flatten
        self.spaces = seen, actions = env.observation_space, env.action_space
        require(isinstance(actions, spaces.Discrete), f"actions must be Discrete, not {actions}")
        require(seen.is_np_flattenable, f"observations must have a fixed size, unlike {seen}")
        self.n_actions = int(actions.n)
        self.horizon = horizon or getattr(env.spec, "max_episode_steps", None) or 0
        require(self.horizon, "the environment has no time limit: pass Gym(make, horizon=...)")
        self.ended: dict[int, Any] = {}  # by task, environments that the next reset may use again

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(2**63, size=n)

    def reset(self, task: Array, rng: Generator) -> Array:
        state = np.empty((len(task), 2), object)  # environment, observation
        for row, seed in zip(state, self.params[task]):
            env = self.ended.pop(seed, None) or self.make(np.random.default_rng(seed))
            same = env.observation_space.shape == self.spaces[0].shape and env.action_space == self.spaces[1]
            require(same, "all tasks must have the same actions and the same shape of observation")
            row[0], row[1] = env, env.reset(seed=int(rng.integers(2**31)))[0]
        return state

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        outcomes = np.empty((len(task), 3))  # reward, terminated, truncated
        for i, (env, choice) in enumerate(zip(state[:, 0], action + self.spaces[1].start)):
            state[i, 1], *outcomes[i], _ = env.step(int(choice))
        reward, terminated, truncated = outcomes.T
        over = terminated + truncated > 0
        self.ended = dict(zip(self.params[task[over]], state[over, 0]))
        return state, reward, terminated > 0, truncated > 0

    def observe(self, state: Array) -> Array:
        return np.array([self.flatten(self.spaces[0], seen) for seen in state[:, 1]])


TASKS = ("bandit", "cartpole", "cartpole-mass", "cartpole-reversed", "mountaincar")


def named(task: str, arms: int | None = None, test_height: float | None = None) -> tuple[Family, Family]:
    """The families that a command's `--task` trains on and is tested on."""
    require(task in TASKS, f"unknown task {task!r}: choose from {', '.join(TASKS)}")
    require(arms is None or task == "bandit", "--arms applies only to --task bandit")
    require(test_height is None or task == "mountaincar", "--test-height applies only to --task mountaincar")
    if task == "mountaincar":
        return MountainCar(), MountainCar(0.5 if test_height is None else test_height)
    family = {
        "bandit": Bandit() if arms is None else Bandit(arms),
        "cartpole": CartPole(length=(1, 8)),
        "cartpole-mass": CartPole(mass=(1, 3)),
        "cartpole-reversed": CartPole(length=(0.5, 2), reversed=0.5),
    }[task]
    return family, family


def describe(family: Family) -> dict[str, Any]:
    """The flags of `named` that led to this test family."""
    if isinstance(family, Bandit):
        return {"arms": family.n_actions}
    if isinstance(family, MountainCar):
        return {"test_height": family.height}
    return {}
