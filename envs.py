"""Families of tasks, batched in numpy.

A family is a distribution of tasks. `family.sample(n, seed)` draws n tasks and
`family.given(params)` names them; both return the family with `params` filled in.
The dynamics are pure functions of a batch of rows, where row i plays task `task[i]`:

    state = tasks.reset(task, rng)
    state, reward, terminated, truncated = tasks.step(task, state, action, rng)
    observation = tasks.observe(state)

As in Gymnasium, the physics only terminates. The caller cuts an episode off after
`horizon` steps, and that is a time limit, not a failure.

The commands also use these members, where a family has them:

    tasks.best_scores()   the score of each task's best policy, [tasks]
    tasks.labels()        by name, the true parameters that vary, each [tasks]
    tasks.scene(task, observations, step)
                          one frame of an episode [T + 1, S], as (xs, ys, matplotlib format) lines
    tasks.termination     what it means when an episode terminates
"""

from __future__ import annotations

import copy
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

Array = np.ndarray
Step = tuple[Array, Array, Array, Any]  # state, reward, terminated, truncated
Range = float | tuple[float, float]  # one value, or the ends of a uniform distribution
F = TypeVar("F", bound="Family")

PROBES = (0, 0, 1, 2, 3, 4, 5, 6)  # the tasks that Gym inspects; one twice, to see if its object is shared


class Family:
    """What the families share. A new one adds `draw`, `reset`, `step` and two sizes.

    The sizes are `horizon` and either `n_actions` or `action_size`.
    """

    n_actions: int  # discrete: `step` gets integers [rows]
    action_size: int  # continuous: `step` gets floats [rows, action_size] in [-1, 1]
    horizon: int
    draw: Callable  # (n, rng) -> the parameters of n random tasks
    reset: Callable
    step: Callable
    settings: dict = {}  # overrides of any learner's settings, such as budgets
    hmcn_settings: dict = {}  # further ones for HMCN and its baselines
    plus_settings: dict = {}  # further ones for HMCN+
    paper_settings: dict = {}  # further ones under the preset "paper"
    baseline_settings: dict = {}  # further ones for AC and MAML
    params: Array = np.empty(0)  # [tasks, ...], hidden from learners
    columns: tuple = ()  # the names of a task's parameters, if it is a row of them

    def check(self, params: Array) -> None:
        """Raise ValueError unless each row of `params` is a task of this family."""

    def labels(self) -> dict:
        """By name, the parameters that differ between these tasks."""
        return {name: values for name, values in zip(self.columns, self.params.T) if np.ptp(values)}

    def given(self: F, params: ArrayLike) -> F:
        """The tasks with exactly these parameters, one row each."""
        params = np.array(params, ndmin=1)
        require(len(params) > 0, "a set of tasks must hold at least one")
        require(
            not self.columns or params.shape[1:] >= (len(self.columns),), f"a task is a row of {self.columns}"
        )
        self.check(params)
        tasks = copy.copy(self)
        object.__setattr__(tasks, "params", params)  # a frozen dataclass allows this too
        return tasks

    def sample(self: F, n: int, seed: Any = 0) -> F:
        """n random tasks. `seed` is anything that `numpy.random.default_rng` takes.

        A set made by `given` or `sample` draws from its own tasks, and repeats none
        before it has drawn them all.
        """
        rng = np.random.default_rng(seed)
        if len(self) == 0:
            return self.given(self.draw(n, rng))
        order = rng.permutation(len(self))
        return self.given(self.params[np.resize(order, n)])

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
    baseline_settings = dict(maml_updates=10, adapt_steps=32)
    paper_settings = dict(train_tasks=200, actors=32, segment=10, life=10, adapt_steps=32)

    def __init__(self, arms: int = 4) -> None:
        rule = f"arms must be from 2 to 100 and whole, not {arms!r}"
        require(isinstance(arms, Integral) and 2 <= arms <= 100, rule)
        self.n_actions = arms
        updates = min(60 * max(arms, 4), 650)
        self.settings = dict(updates=updates, trials=25, test_tasks=1000, adapt_steps=16)
        self.hmcn_settings = dict(updates=800 * min(max(arms - 3, 1), 3), actors=32)

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.dirichlet(np.ones(self.n_actions), n)

    def check(self, params: Array) -> None:
        require(params.shape[1:] == (self.n_actions,), f"a task is a row of {self.n_actions} arms")
        require((params >= 0) & (params <= 1), "arm probabilities must be from 0 to 1")

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.ones((len(task), 1))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        won = rng.random(len(task)) < self.params[task, action]
        return state, won.astype(float), np.ones(len(task), bool), False

    def expected_rewards(self, task: Array) -> Array:
        """[rows, arms], for exact scoring only."""
        return self.params[task]

    def best_scores(self) -> Array:
        return self.params.max(1)

    def labels(self) -> dict:
        return {"best arm": self.params.argmax(1)}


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
    columns = "length", "mass", "motor"
    hmcn_settings = dict(updates=2200, adapt_steps=96)
    paper_settings = dict(life=20, adapt_steps=32)

    def __init__(self, length: Range = 0.5, mass: Range = 0.1, reversed: float = 0.0) -> None:
        require(0 <= reversed <= 1, f"reversed must be from 0 to 1, not {reversed}")
        self.length = length
        self.mass = mass
        self.reversed = reversed
        self.settings = dict(updates=200 if reversed else 150, adapt_steps=32)
        if not reversed:  # then one controller suits all, and it is quickly learned
            self.baseline_settings = dict(maml_updates=40)
        self.check(np.column_stack(np.broadcast_arrays(length, mass, [1, 1])))  # the ends of the ranges

    def draw(self, n: int, rng: Generator) -> Array:
        motor = np.where(rng.random(n) < self.reversed, -1.0, 1.0)
        length = uniform(self.length, n, rng)
        mass = uniform(self.mass, n, rng)
        return np.column_stack([length, mass, motor])

    def check(self, params: Array) -> None:
        sizes = params[:, :2]
        require(np.isfinite(sizes) & (sizes > 0), "length and mass must be positive")
        require(abs(params[:, 2]) == 1, "motor must be 1 or -1")

    def reset(self, task: Array, rng: Generator) -> Array:
        return rng.uniform(-0.05, 0.05, (len(task), 4))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        length, mass, motor = self.params[task].T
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

    def scene(self, task: int, observations: Array, step: int) -> list:
        """The track, the pole and the cart."""
        x, _, angle, _ = observations[step]
        along = np.array([0, 2 * self.params[task, 0]])
        pole = x + along * np.sin(angle), along * np.cos(angle), "C1-"
        return [([-2.4, 2.4], [0, 0], "k|-"), pole, (x, 0, "C0s")]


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
    columns = ("goal height",)
    termination = "goal reached"
    settings = dict(updates=500)
    hmcn_settings = dict(updates=3000)
    plus_settings = dict(adapt_steps=64)
    paper_settings = dict(train_tasks=1000, life=600)

    def __init__(self, height: Range = (0.2, 1.0)) -> None:
        self.height = height
        self.check(np.reshape(height, (-1, 1)))

    def draw(self, n: int, rng: Generator) -> Array:
        return uniform(self.height, n, rng)[:, None]

    def check(self, params: Array) -> None:
        require((params >= 0.2) & (params <= 1), "the goal's height must be from 0.2 to 1")

    def reset(self, task: Array, rng: Generator) -> Array:
        x = rng.uniform(-0.6, -0.4, len(task))
        return np.column_stack([x, np.zeros(len(task))])

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        x, velocity = state.T  # each [rows]
        gravity = 0.0025 * np.cos(3 * x)
        velocity = velocity + 0.002 * action - 0.001 - gravity
        velocity = velocity.clip(-0.07, 0.07)
        x = (x + velocity).clip(-1.2, 0.6)
        velocity[(x == -1.2) & (velocity < 0)] = 0  # the left wall stops the car
        state = np.array([x, velocity]).T
        return state, -np.ones(len(task)), x >= self.goal(task), False

    def ground(self, x: Array | float) -> Array:
        return 0.45 * np.sin(3 * x) + 0.55

    def goal(self, task: Array | int) -> Array:
        """Where the right-hand hill's `ground` has the task's height."""
        height = self.params[task, 0]
        return np.arcsin((height - 0.55) / 0.45) / 3

    def scene(self, task: int, observations: Array, step: int) -> list:
        """The hills, the goal and the car."""
        parts = {"k-": np.linspace(-1.2, 0.6), "g*": self.goal(task), "C0o": observations[step, 0]}
        return [(x, self.ground(x), style) for style, x in parts.items()]


class Walk(Family):
    """A walk in the plane, from (0, 0) to a hidden goal."""

    columns = "goal x", "goal y"
    plus_settings = dict(adapt_steps=96)
    square: Range  # the ends of each axis in a scene

    def check(self, params: Array) -> None:
        require(np.isfinite(params), "the goal's x and y must be finite")

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 2))

    def scene(self, task: int, observations: Array, step: int) -> list:
        """The square, the goal, the path so far and the walker at its end."""
        square = np.take(self.square, [[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])
        path = observations[: step + 1].T
        return [(*square, "k:"), (*self.params[task], "g*"), (*path, "C0-"), (*observations[step], "C0o")]


class Gridworld(Walk):
    """A 5 x 5 grid with a hidden goal (Zintgraf et al. 2020).

    Task:        the goal (x, y), drawn from the 21 cells outside the 2 x 2 block at the start
    Observation: the cell (x, y); the goal is unseen
    Start:       (0, 0)
    Action:      0 stays, and 1 to 4 move up, right, down and left. The edge stops a move
    Reward:      1 for a step that ends on the goal, else -0.1
    End:         never terminates; time limit of 15 steps
    """

    n_actions = 5
    horizon = 15
    size = 5
    square = -0.5, size - 0.5
    moves = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])

    def draw(self, n: int, rng: Generator) -> Array:
        goals = [cell for cell in np.ndindex(self.size, self.size) if max(cell) > 1]
        return rng.choice(goals, n)

    def check(self, params: Array) -> None:
        require(
            np.isin(params, range(self.size)), f"the goal's x and y must be whole numbers below {self.size}"
        )

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = state + self.moves[action]  # [rows, 2]
        state = state.clip(0, self.size - 1)
        on_goal = (state == self.params[task]).all(1)
        reward = np.where(on_goal, 1.0, -0.1)
        return state, reward, np.zeros(len(task), bool), False

    def best_scores(self) -> Array:
        """The return of walking straight to the goal and staying there."""
        misses = (self.params.sum(1) - 1.0).clip(0, self.horizon)
        return self.horizon - 1.1 * misses


class Navigation(Walk):
    """A point that moves freely in the plane to a hidden goal (Finn et al. 2017).

    Task:        the goal (x, y), uniform in [-0.5, 0.5] on each axis
    Observation: the position (x, y); the goal is unseen
    Start:       (0, 0)
    Action:      two numbers in [-1, 1]. Each axis moves by 0.1 times its number; no walls
    Reward:      minus the distance to the goal after the move
    End:         terminates within 0.01 of the goal on both axes; time limit of 100 steps
    """

    action_size = 2
    horizon = 100
    square = -0.5, 0.5
    termination = "goal reached"

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.uniform(*self.square, (n, 2))

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = state + 0.1 * action.clip(-1, 1)  # [rows, 2]
        gap_x, gap_y = abs(state - self.params[task]).T
        reached = np.maximum(gap_x, gap_y) < 0.01
        return state, -np.hypot(gap_x, gap_y), reached, False

    def best_scores(self) -> Array:
        """The return of closing the gap on each axis at full speed."""
        reach = 0.1 * np.arange(1, self.horizon + 1)
        gaps = abs(self.params[:, :, None]) - reach  # [tasks, 2, steps]
        return -np.linalg.norm(gaps.clip(0), axis=1).sum(1)


class Gym(Family):
    """Gymnasium environments, stepped one by one.

    Task:        a seed. `make(numpy.random.default_rng(seed))` builds a new environment for it
    Observation: flattened, as by `gymnasium.spaces.flatten`
    Action:      a Discrete, counted from 0, or a bounded Box, flattened: -1 and 1 stand for
                 the task's own bounds. In a Box of integers, each value has an equal share
    End:         as the environment says, and after `horizon` steps at the latest. By default
                 that is the longest time limit of a few tasks, and a longer one is refused

    Each running episode has an environment of its own, which then serves its task's next
    episode. `close()` closes them all, and the next `reset` builds new ones.
    A row of the state is that environment's `Worker` and its observation. It is void once its episode ends.
    `observation` and `action` offer the two mappings, for a loop of your own.
    """

    def __init__(self, make: Callable[[Generator], Any], horizon: int | None = None) -> None:
        from gymnasium import spaces

        require(callable(make), "Gym takes a function, such as lambda rng: gymnasium.make('CartPole-v1')")
        rule = f"horizon must be a whole number above 0, not {horizon!r}"
        require(horizon is None or isinstance(horizon, Integral) and horizon > 0, rule)
        self.make = make
        self.horizon_given = horizon
        self.pool = Pool()
        self.bounds_seen: set = set()  # the family shares this with its sets of tasks

        with closing(self):
            first, *_ = probes = [self.build(seed) for seed in PROBES]
            self.observation_space = first.env.observation_space
            self.action_space = first.env.action_space
            self.flatten: Any = partial(spaces.flatten, self.observation_space)  # it copies a reused buffer
            self.discrete = isinstance(self.action_space, spaces.Discrete)
            size = spaces.flatdim(self.action_space)
            setattr(self, "n_actions" if self.discrete else "action_size", size)
            longest = horizon or max(probe.limit for probe in probes)
            require(longest < math.inf, "a task has no time limit: pass Gym(make, horizon=...)")
            self.horizon = int(longest)
            for probe in probes:
                self.check_fit(probe)

            # One step shows a wrong interface before training.
            first.reset(0, 1)
            first.step(self.action([0] * (self.discrete or size), first.env))

    def observation(self, observation: Any) -> Array:
        """One observation of an environment as a learner sees it: floats [S]."""
        return self.flatten(observation).astype(float)

    def action(self, action: Any, env: Any = None) -> Any:
        """One action of a learner as `env.step` takes it. It may be a number, an array or a tensor.

        Pass `env` if the bounds of a Box differ between tasks.
        """
        require(env is not None or len(self.bounds_seen) < 2, "the tasks' action bounds differ: pass env")
        row = np.ravel(action.tolist() if hasattr(action, "tolist") else action)
        if self.discrete:
            legal = len(row) == 1 and row[0] in range(self.n_actions)
            require(legal, f"an action must be a whole number below {self.n_actions}, not {action}")
        else:
            legal = len(row) == self.action_size and all(np.isfinite(row))
            require(legal, f"an action must be {self.action_size} finite numbers, not {action}")
        return self.moves(row, [bounds_of(self if env is None else env)])[0]

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(2**63, size=n)

    def check(self, params: Array) -> None:
        seeds = params.ndim == 1 and params.dtype.kind in "iu"
        require(seeds and params >= 0, "a task is a seed: a whole number from 0 up")

    def reset(self, task: Array, rng: Generator) -> Array:
        state = np.empty((len(task), 2), object)
        for row, index in zip(state, task):
            workers = self.pool.workers[index]
            if all(worker.steps_left for worker in workers):
                workers.append(self.build(self.params[index]))
                self.check_fit(workers[-1])
            row[0] = idle = min(workers, key=lambda worker: worker.steps_left)
            row[1] = self.flatten(idle.reset(int(rng.integers(2**31)), self.horizon))
        return state

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = state.copy()
        outcomes = []
        for row, move in zip(state, self.moves(action, [worker.bounds for worker in state[:, 0]])):
            observation, *outcome = row[0].step(move)
            row[1] = self.flatten(observation)
            outcomes.append(outcome)
        reward, terminated, truncated = np.array(outcomes, float).T
        return state, reward, terminated > 0, truncated > 0

    def observe(self, state: Array) -> Array:
        return np.array(state[:, 1].tolist(), float)

    def end_episodes(self) -> None:
        """Drop the running episodes, and keep their environments for their tasks' next ones."""
        for worker in chain(*self.pool.workers.values()):
            worker.steps_left = 0

    def close(self) -> None:
        """Close every environment of these tasks, which ends their running episodes."""
        self.end_episodes()
        with self.pool:
            self.pool = Pool()

    def __getstate__(self) -> dict:
        """A copy or a pickle, and so each set of tasks, starts without environments."""
        return vars(self) | {"pool": Pool()}

    def build(self, seed: int) -> Worker:
        """A new environment for the task with this seed."""
        import gymnasium

        env = self.make(np.random.default_rng(seed))
        if hasattr(env, "close"):
            self.pool.callback(env.close)
        require(isinstance(env, gymnasium.Env), f"make must return one gymnasium.Env, not {type(env)}")
        require(id(env.unwrapped) not in self.pool.built, "make returned a shared environment, not a new one")
        self.pool.built.add(id(env.unwrapped))
        check_env(env)
        return Worker(env)

    def check_fit(self, worker: Worker) -> None:
        """Raise ValueError unless this environment has the family's spaces and fits its horizon."""
        for name in "observation_space", "action_space":
            ours = layout(getattr(self, name))
            theirs = layout(getattr(worker.env, name))
            require(ours == theirs, f"all tasks must have the same {name}, but there are {ours} and {theirs}")
        cause = f"a task's time limit is {worker.limit}, above the {self.horizon} of the first few"
        require(worker.limit <= self.horizon or self.horizon_given, f"{cause}: pass Gym(make, horizon=...)")
        self.bounds_seen.add(worker.bounds.tobytes())

    def moves(self, action: Array, bounds: list[Array]) -> list:
        """Each row's action as an environment with those bounds takes it."""
        space = self.action_space
        if self.discrete:
            return (action.astype(int) + space.start).tolist()
        low, high = np.swapaxes(bounds, 0, 1)  # each [rows, *space.shape]
        share = (action.reshape(low.shape).astype(float) + 1) / 2
        moves = (1 - share) * low + share * high
        if space.dtype.kind != "f":  # each whole number gets an equal share of [-1, 1]
            moves = np.floor(moves + share)
        return [np.array(move, space.dtype) for move in moves.clip(low, high)]


class Worker:
    """One environment, which plays one episode at a time."""

    steps_left = 0  # 0 while it is idle

    def __init__(self, env: Any) -> None:
        self.env = env
        self.bounds = bounds_of(env)
        limits = [vars(layer).get("_max_episode_steps") for layer in layers(env)]  # of TimeLimit wrappers
        limits.append(getattr(env.unwrapped.spec, "max_episode_steps", None))
        self.limit: Any = min(filter(None, limits), default=math.inf)

    def reset(self, seed: int, horizon: int) -> Any:
        start = self.env.reset(seed=seed)
        is_pair = isinstance(start, tuple) and len(start) == 2
        require(is_pair, "the environment's reset must return (observation, info)")
        self.steps_left = min(self.limit, horizon)
        return start[0]

    def step(self, move: Any) -> tuple:
        if not self.steps_left:
            raise ValueError("an episode that has ended or was closed cannot take a step")
        try:
            observation, reward, terminated, truncated, _ = self.env.step(move)
        except ValueError as error:
            rule = "the environment's step must return five values, with terminated and truncated apart"
            require("(expected 5, got 4)" not in str(error), rule)  # any wrapper on the way may say so
            raise
        reward = np.asarray(reward)
        if reward.size != 1:
            raise ValueError(f"a reward must be one number, not an array of shape {reward.shape}")
        truncated = truncated or self.steps_left == 1
        self.steps_left = 0 if terminated or truncated else self.steps_left - 1
        return observation, reward.item(), bool(terminated), bool(truncated)


class Pool(ExitStack):
    """The open environments of one set of tasks. On exit it closes them all, even if one fails."""

    def __init__(self) -> None:
        super().__init__()
        self.workers: dict[int, list] = defaultdict(list)  # by task
        self.built: set = set()  # the id of each innermost environment


def layers(env: Any) -> list:
    """An environment's wrappers from the outside in, and the innermost environment."""
    from gymnasium import Wrapper

    return [env, *layers(env.env)] if isinstance(env, Wrapper) else [env]


def bounds_of(env: Any) -> Array:
    """The low and the high of an environment's Box actions. Discrete ones have none."""
    return np.array([getattr(env.action_space, end, 0) for end in ("low", "high")], float)


def check_env(env: Any) -> None:
    """Raise ValueError unless Gym can play this environment and score it truthfully."""
    from gymnasium import spaces

    actions = env.action_space
    if not isinstance(actions, spaces.Discrete | spaces.Box):
        raise ValueError(f"actions must be a Discrete or a Box, not a {type(actions).__name__}")
    if not np.isfinite(bounds_of(env)).all():
        owners = [type(layer).__name__ for layer in layers(env) if layer.action_space is actions]
        raise ValueError(f"the action Box of {owners[-1]} is unbounded: remove that wrapper, or set bounds")
    try:
        spaces.flatdim(env.observation_space)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(
            f"observations must be numbers of a fixed size, unlike {layout(env.observation_space)}: "
            "leave out the rest, such as a mission's text, with gymnasium.wrappers.FilterObservation"
        ) from error
    for layer in layers(env):
        kinds = [type(value).__name__ for value in vars(layer).values()]
        if "RunningMeanStd" in kinds and getattr(layer, "update_running_mean", True):
            raise ValueError(
                f"remove {type(layer).__name__}: its running statistics restart in each environment"
            )


def layout(space: Any) -> str:
    """In one line, what all tasks' spaces must share: everything but the bounds of a Box."""
    return re.sub(r"(?<=Box\()[^(]*|\n", "", repr(space))


TASKS: dict[str, Callable] = {
    "bandit": Bandit,
    "cartpole": partial(CartPole, length=(1, 8)),
    "cartpole-mass": partial(CartPole, mass=(1, 3)),
    "cartpole-reversed": partial(CartPole, length=(0.5, 2), reversed=0.5),
    "mountaincar": MountainCar,
    "gridworld": Gridworld,
    "navigation": Navigation,
}


def named(task: str, arms: int = 4, test_height: float = 0.5) -> tuple[Family, Family]:
    """The families that a command's `--task` trains on and is tested on."""
    family = Bandit(arms) if task == "bandit" else TASKS[task]()
    return family, MountainCar(test_height) if task == "mountaincar" else family
