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
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Step = tuple[Array, Array, Array, Any]  # state, reward, terminated, truncated
Scene = list[tuple[ArrayLike, ArrayLike, str]]  # xs, ys, matplotlib format
Range = float | tuple[float, float]  # one value, or the ends of a uniform distribution
F = TypeVar("F", bound="Family")

MAX_ARMS = 100
PROBES = (0, 0, 1, 2, 3, 4, 5, 6)  # the tasks that Gym inspects; one twice, to see if its object is shared


class Family:
    """What the families share. A new one adds `draw`, `reset`, `step` and two sizes.

    The sizes are `horizon` and either `n_actions` or `action_size`.
    """

    n_actions: int  # discrete: `step` gets integers [rows]
    action_size: int  # continuous: `step` gets floats [rows, action_size] in [-1, 1]
    horizon: int
    settings: dict[str, Any] = {}  # overrides of any learner's settings, such as budgets
    hmcn_settings: dict[str, Any] = {}  # further ones for HMCN and its baselines
    plus_settings: dict[str, Any] = {}  # further ones for HMCN+
    paper_settings: dict[str, Any] = {}  # further ones under the preset "paper"
    baseline_settings: dict[str, Any] = {}  # further ones for AC and MAML
    params: Array = np.empty(0)  # [tasks, ...], hidden from learners
    columns: tuple[str, ...] = ()  # the names of a task's parameters, if it is a row of them

    def draw(self, n: int, rng: Generator) -> Array:
        """The parameters of n random tasks."""
        raise NotImplementedError

    def reset(self, task: Array, rng: Generator) -> Array:
        raise NotImplementedError

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        raise NotImplementedError

    def check(self, params: Array) -> None:
        """Raise ValueError unless each row of `params` is a task of this family."""

    def labels(self) -> dict[str, Array]:
        """By name, the parameters that differ between these tasks."""
        return {name: values for name, values in zip(self.columns, self.params.T) if np.ptp(values)}

    def given(self: F, params: ArrayLike) -> F:
        """The tasks with exactly these parameters, one row each."""
        params = np.array(params, ndmin=1)
        require(len(params) > 0, "a set of tasks must hold at least one")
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
        if len(self.params) == 0:
            return self.given(self.draw(n, rng))
        order = rng.permutation(len(self.params))
        chosen = np.resize(order, n)
        return self.given(self.params[chosen])

    def observe(self, state: Array) -> Array:
        return state

    def __len__(self) -> int:
        return len(self.params)


def uniform(bounds: Range, n: int, rng: Generator) -> Array:
    low, high = np.broadcast_to(bounds, 2)
    return rng.uniform(low, high, n)


def require(holds: Any, rule: str) -> None:
    if not np.asarray(holds).all():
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
        whole = isinstance(arms, int | np.integer)
        rule = f"arms must be from 2 to {MAX_ARMS} and whole, not {arms!r}"
        require(whole and 2 <= arms <= MAX_ARMS, rule)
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
        chance = self.params[task, action]
        won = rng.random(len(task)) < chance
        terminated = np.ones(len(task), bool)
        return state, won.astype(float), terminated, False

    def expected_rewards(self, task: Array) -> Array:
        """[rows, arms], for exact scoring only."""
        return self.params[task]

    def best_scores(self) -> Array:
        return self.params.max(axis=1)

    def labels(self) -> dict[str, Array]:
        return {"best arm": self.params.argmax(axis=1)}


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

    def scene(self, task: int, observations: Array, step: int) -> Scene:
        """The track, the pole and the cart."""
        x, _, angle, _ = observations[step]
        pole = 2 * self.params[task, 0]
        tip_x = x + pole * np.sin(angle)
        tip_y = pole * np.cos(angle)
        return [
            ([-2.4, 2.4], [0, 0], "k|-"),
            ([x, tip_x], [0, tip_y], "C1-"),
            ([x], [0], "C0s"),
        ]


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

    def ground(self, x: Array | float) -> Array:
        return 0.45 * np.sin(3 * x) + 0.55

    def goal(self, task: Array | int) -> Array:
        """Where the right-hand hill's `ground` has the task's height."""
        height = self.params[task, 0]
        return np.arcsin((height - 0.55) / 0.45) / 3

    def scene(self, task: int, observations: Array, step: int) -> Scene:
        """The hills, the goal and the car."""
        xs = np.linspace(-1.2, 0.6, 100)
        goal = self.goal(task)
        car = observations[step, 0]
        return [
            (xs, self.ground(xs), "k-"),
            ([goal], [self.ground(goal)], "g*"),
            ([car], [self.ground(car)], "C0o"),
        ]


class Walk(Family):
    """A walk in the plane, from (0, 0) to a hidden goal."""

    columns = "goal x", "goal y"
    plus_settings = dict(adapt_steps=96)
    square: tuple[float, float]  # the ends of each axis in a scene

    def check(self, params: Array) -> None:
        require(params.shape[1:] == (2,), "a task is a row of the goal's (x, y)")
        require(np.isfinite(params), "the goal's x and y must be finite")

    def reset(self, task: Array, rng: Generator) -> Array:
        return np.zeros((len(task), 2))

    def scene(self, task: int, observations: Array, step: int) -> Scene:
        """The square, the goal, the path so far and the walker at its end."""
        low, high = self.square
        goal_x, goal_y = self.params[task]
        xs, ys = observations[: step + 1].T
        return [
            ([low, high, high, low, low], [low, low, high, high, low], "k:"),
            ([goal_x], [goal_y], "g*"),
            (xs, ys, "C0-"),
            (xs[-1:], ys[-1:], "C0o"),
        ]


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
        cells = np.ndindex(self.size, self.size)
        goals = [cell for cell in cells if max(cell) > 1]
        return rng.choice(goals, n)

    def check(self, params: Array) -> None:
        super().check(params)
        on_grid = np.isin(params, range(self.size))
        require(on_grid, f"the goal's x and y must be whole numbers from 0 to {self.size - 1}")

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        state = state + self.moves[action]  # [rows, 2]
        state = state.clip(0, self.size - 1)
        on_goal = (state == self.params[task]).all(axis=1)
        reward = np.where(on_goal, 1.0, -0.1)
        return state, reward, np.zeros(len(task), bool), False

    def best_scores(self) -> Array:
        """The return of walking straight to the goal and staying there."""
        distance = self.params.sum(axis=1, dtype=float)
        misses = (distance - 1).clip(0, self.horizon)
        return (self.horizon - misses) - 0.1 * misses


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
        distances = np.linalg.norm(gaps.clip(min=0), axis=1)
        return -distances.sum(axis=1)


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
    A row of the state is the episode's number, followed by its observation.
    `observation` and `action` offer the two mappings, for a loop of your own.
    """

    def __init__(self, make: Callable[[Generator], Any], horizon: int | None = None) -> None:
        from gymnasium import spaces

        require(callable(make), "Gym takes a function, such as lambda rng: gymnasium.make('CartPole-v1')")
        if horizon is not None:
            whole = isinstance(horizon, int | np.integer)
            require(whole and horizon > 0, f"horizon must be a whole number above 0, not {horizon!r}")
        self.make = make
        self.horizon_given = horizon is not None
        self.pool = Pool()
        self.bounds_seen: set[bytes] = set()  # up to two; the family shares this with its sets of tasks

        with closing(self):
            probes = [self.build(seed) for seed in PROBES]
            self.observation_space = probes[0].env.observation_space
            self.action_space = probes[0].env.action_space
            longest = max(probe.limit for probe in probes)
            require(horizon or longest < math.inf, "a task has no time limit: pass Gym(make, horizon=...)")
            self.horizon = int(horizon or longest)
            for probe in probes:
                self.check_fit(probe)

            self.n_observations = spaces.flatdim(self.observation_space)
            # This copies an observation, whose buffer may be used again.
            self.read: Callable[[Any], Any] = partial(spaces.flatten, self.observation_space)
            if isinstance(self.observation_space, spaces.Box):
                self.read = partial(np.array, dtype=self.observation_space.dtype)
            elif isinstance(self.observation_space, spaces.Discrete):
                self.read = int
            action = task = np.zeros(1, int)
            if isinstance(self.action_space, spaces.Discrete):
                self.n_actions = int(self.action_space.n)
            else:
                self.action_size = spaces.flatdim(self.action_space)
                action = np.zeros((1, self.action_size))

            # One step shows a wrong interface before training.
            self.pool.idle[0].append(probes[0])
            rng = np.random.default_rng(0)
            self.step(task, self.reset(task, rng), action, rng)

    def observation(self, observation: Any) -> Array:
        """One observation of an environment as a learner sees it: floats [S]."""
        return self.state_of([0], [self.read(observation)])[0, 1:]

    def action(self, action: Any, env: Any = None) -> Any:
        """One action of a learner as `env.step` takes it. It may be a number, an array or a tensor.

        Pass `env` if the bounds of a Box differ between tasks.
        """
        require(env is not None or len(self.bounds_seen) < 2, "the tasks' action bounds differ: pass env")
        row = np.ravel(action.tolist() if hasattr(action, "tolist") else action)
        if hasattr(self, "n_actions"):
            legal = len(row) == 1 and row[0] in range(self.n_actions)
            require(legal, f"an action must be a whole number from 0 to {self.n_actions - 1}, not {action}")
            row = row.astype(int)
        else:
            legal = len(row) == self.action_size and all(np.isfinite(row))
            require(legal, f"an action must be {self.action_size} finite numbers, not {action}")
        worker = Worker(env, math.inf, bounds_of(self if env is None else env))
        return self.moves([worker], row)[0]

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.integers(2**63, size=n)

    def check(self, params: Array) -> None:
        seeds = params.ndim == 1 and params.dtype.kind in "iu"
        require(seeds and params.min() >= 0, "a task is a seed: a whole number from 0 up")

    def reset(self, task: Array, rng: Generator) -> Array:
        pool = self.pool
        numbers = [next(pool.numbers) for _ in task]
        observations = []
        for number, index in zip(numbers, task):
            if pool.idle[index]:
                worker = pool.idle[index].pop()
            else:
                worker = self.build(self.params[index])
                self.check_fit(worker)
            start = worker.env.reset(seed=int(rng.integers(2**31)))
            is_pair = isinstance(start, tuple) and len(start) == 2
            require(is_pair, "the environment's reset must return (observation, info)")
            observations.append(self.read(start[0]))
            worker.steps_left = min(worker.limit, self.horizon)
            worker.task = index
            pool.running[number] = worker
        return self.state_of(numbers, observations)

    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> Step:
        pool = self.pool
        numbers = state[:, 0].astype(int).tolist()
        observations = []
        outcomes: list[float] = []  # reward, terminated and truncated, row after row
        try:
            workers = [pool.running[number] for number in numbers]
        except KeyError:
            raise ValueError("an episode that has ended or was closed cannot take a step") from None
        try:
            for worker, move in zip(workers, self.moves(workers, action)):
                observation, reward, terminated, truncated, _ = worker.env.step(move)
                worker.steps_left -= 1
                if not isinstance(reward, (float, int)):
                    reward = one_number(reward)
                observations.append(self.read(observation))
                outcomes += reward, bool(terminated), bool(truncated) or worker.steps_left == 0
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # raised above, or by any wrapper on the way
                rule = "the environment's step must return five values, with terminated and truncated apart"
                raise ValueError(rule) from error
            raise
        table = np.array(outcomes, float).reshape(-1, 3).T
        terminated = table[1] > 0
        truncated = table[2] > 0
        for row in np.flatnonzero(terminated | truncated):
            pool.idle[task[row]].append(pool.running.pop(numbers[row]))
        return self.state_of(state[:, 0], observations), table[0], terminated, truncated

    def observe(self, state: Array) -> Array:
        return state[:, 1:]

    def end_episodes(self) -> None:
        """Drop the running episodes, and keep their environments for their tasks' next ones."""
        for worker in self.pool.running.values():
            self.pool.idle[worker.task].append(worker)
        self.pool.running.clear()

    def close(self) -> None:
        """Close every environment of these tasks, which ends their running episodes."""
        with self.pool.closers:
            self.pool = Pool()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle, and so each set of tasks, starts without environments."""
        return vars(self) | {"pool": Pool()}

    def build(self, seed: int) -> Worker:
        """A new environment for the task with this seed."""
        import gymnasium

        env = self.make(np.random.default_rng(seed))
        if hasattr(env, "close"):
            self.pool.closers.callback(env.close)
        if not isinstance(env, gymnasium.Env):
            raise ValueError(f"make must return one gymnasium.Env, not a {type(env).__name__}")
        if id(env.unwrapped) in self.pool.built:
            raise ValueError("make returned a shared environment: each call must build a new one")
        self.pool.built.add(id(env.unwrapped))
        check_env(env)
        return Worker(env, time_limit(env), bounds_of(env))

    def check_fit(self, worker: Worker) -> None:
        """Raise ValueError unless this environment has the family's spaces and fits its horizon."""
        for name in "observation_space", "action_space":
            ours = layout(getattr(self, name))
            theirs = layout(getattr(worker.env, name))
            if ours != theirs:
                raise ValueError(f"all tasks must have the same {name}, but there are {ours} and {theirs}")
        if worker.limit > self.horizon and not self.horizon_given:
            cause = f"a task's time limit is {worker.limit}, above the {self.horizon} of the first few"
            raise ValueError(f"{cause}: pass Gym(make, horizon=...) with the longest")
        if len(self.bounds_seen) < 2:
            self.bounds_seen.add(worker.bounds.tobytes())

    def moves(self, workers: list[Worker], action: Array) -> list[Any]:
        """Each row's action as its environment takes it."""
        space = self.action_space
        if hasattr(self, "n_actions"):
            return (action + int(space.start)).tolist()
        bounds = np.array([worker.bounds for worker in workers])
        low, high = bounds.reshape(-1, 2, self.action_size).swapaxes(0, 1)  # each [rows, action_size]
        share = (action.astype(float) + 1) / 2
        moves = (1 - share) * low + share * high
        if space.dtype.kind != "f":  # each whole number gets an equal share of [-1, 1]
            moves = np.floor(moves + share)
        moves = moves.clip(low, high).astype(space.dtype)
        moves = moves.reshape(-1, *space.shape)
        return [moves[row, ...] for row in range(len(moves))]  # arrays, even of shape ()

    def state_of(self, numbers: Array | list[int], observations: list[Any]) -> Array:
        """[rows, 1 + S], from the episodes' numbers and what `read` made of their observations."""
        rows = len(numbers)
        state = np.zeros((rows, 1 + self.n_observations))
        state[:, 0] = numbers
        flat = state[:, 1:]
        if self.read is int:  # one-hot
            column = np.array(observations, int) - self.observation_space.start
            flat[np.arange(rows), column] = 1
        else:
            flat[:] = np.array(observations).reshape(flat.shape)
        return state


@dataclass
class Worker:
    """One environment, which plays one episode at a time."""

    env: Any
    limit: float  # its own time limit, or infinity
    bounds: Array
    steps_left: float = 0
    task: int = 0


class Pool:
    """The open environments of one set of tasks."""

    def __init__(self) -> None:
        self.running: dict[int, Worker] = {}  # by episode number
        self.idle: dict[int, list[Worker]] = defaultdict(list)  # by task
        self.numbers = count()  # of the episodes
        self.built: set[int] = set()  # the id of each innermost environment
        self.closers = ExitStack()  # closes them all, even if one fails


def layers(env: Any) -> list[Any]:
    """An environment's wrappers from the outside in, and the innermost environment."""
    from gymnasium import Wrapper

    if isinstance(env, Wrapper):
        return [env, *layers(env.env)]
    return [env]


def bounds_of(env: Any) -> Array:
    """The low and the high of an environment's Box actions. Discrete ones have none."""
    return np.array([getattr(env.action_space, end, 0) for end in ("low", "high")], float)


def time_limit(env: Any) -> float:
    """The shortest limit that a TimeLimit wrapper or the spec sets, or infinity."""
    limits = [vars(layer).get("_max_episode_steps") for layer in layers(env)]
    limits.append(getattr(env.unwrapped.spec, "max_episode_steps", None))
    return min(filter(None, limits), default=math.inf)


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
        rule = f"observations must be numbers of a fixed size, unlike {layout(env.observation_space)}"
        remedy = "leave out the rest, such as a mission's text, with gymnasium.wrappers.FilterObservation"
        raise ValueError(f"{rule}: {remedy}") from error
    for layer in layers(env):
        kinds = [type(value).__name__ for value in vars(layer).values()]
        if "RunningMeanStd" in kinds and getattr(layer, "update_running_mean", True):
            cause = f"{type(layer).__name__} keeps running statistics, which restart in each new environment"
            raise ValueError(f"{cause}: remove it, as the learners scale their own inputs")


def layout(space: Any) -> str:
    """In one line, what all tasks' spaces must share: everything but the bounds of a Box."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return f"Box({space.shape}, {space.dtype})"
    if isinstance(space, spaces.Dict):
        parts = [f"{key}: {layout(part)}" for key, part in space.items()]
        return f"Dict({', '.join(parts)})"
    if isinstance(space, spaces.Tuple):
        return f"Tuple({', '.join(map(layout, space))})"
    return " ".join(repr(space).split())


def one_number(reward: Any) -> float:
    array = np.asarray(reward, float)
    if array.size != 1:
        raise ValueError(f"a reward must be one number, not an array of shape {array.shape}")
    return array.item()


TASKS: dict[str, Callable[..., Family]] = {
    "bandit": Bandit,
    "cartpole": partial(CartPole, length=(1, 8)),
    "cartpole-mass": partial(CartPole, mass=(1, 3)),
    "cartpole-reversed": partial(CartPole, length=(0.5, 2), reversed=0.5),
    "mountaincar": MountainCar,
    "gridworld": Gridworld,
    "navigation": Navigation,
}


def named(task: str, arms: int | None = None, test_height: float | None = None) -> tuple[Family, Family]:
    """The families that a command's `--task` trains on and is tested on."""
    require(task in TASKS, f"unknown task {task!r}: choose from {', '.join(TASKS)}")
    require(arms is None or task == "bandit", "--arms applies only to --task bandit")
    require(test_height is None or task == "mountaincar", "--test-height applies only to --task mountaincar")
    family = TASKS[task]() if arms is None else Bandit(arms)
    if task == "mountaincar":
        return family, MountainCar(0.5 if test_height is None else test_height)
    return family, family


def describe(family: Family) -> dict[str, Any]:
    """The flags of `named` that led to this test family."""
    if isinstance(family, Bandit):
        return {"arms": family.n_actions}
    if isinstance(family, MountainCar):
        return {"test_height": family.height}
    return {}
