"""Where learners meet tasks: the two kinds of action, running episodes, and the one rollout.

Everything that a family returns is checked and copied here, and everything that it receives is
a copy. So the rest of the code can trust its arrays, whatever the family does.

Shapes: N rows of episodes, T steps, B states, S observations, A actions (or the size of one).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

Array = np.ndarray
Policy = Callable[[Array, Array], Array]  # observations [N, S], which rows still play [N] -> actions


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def floats(array: object) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32)


# ------------------------------------ The two kinds of action ------------------------------------


class Discrete:
    """An action is a number from 0 to `size` - 1. An actor's `outputs` [N, B, A] are logits."""

    discrete: Literal[True] = True

    def __init__(self, size: int) -> None:
        self.size = size
        self.one_hot = torch.eye(size)
        self.spread = size**-0.5  # the root mean square of an encoded action's entries
        self.description = f"{size} actions"

    def random(self, n: int, rng: Generator) -> Array:
        return rng.integers(self.size, size=n)

    def encode(self, actions: Tensor) -> Tensor:
        """Return actions [...] as a net reads them, [..., A]."""
        return self.one_hot[actions]

    def sample(self, outputs: Array, rng: Generator) -> Array:
        """Play the actor's policy. Gumbel noise makes the argmax a draw from the softmax."""
        return self.mode(outputs + rng.gumbel(size=outputs.shape))

    def mode(self, outputs: Array) -> Array:
        return outputs.argmax(-1)

    def support(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return the encoded actions that the actor may take, and the probability of each."""
        return self.one_hot, self.log_policy(outputs).exp()

    def log_policy(self, outputs: Tensor) -> Tensor:
        return outputs.mT.log_softmax(1).mT  # torch is much faster when the short axis is not last

    def best(self, q_of: Callable, n: int, rng: Generator) -> Array:
        """Return the action with the highest Q in each of n rows. `q_of` maps actions to Q [n, 1, C]."""
        return q_of(self.one_hot)[:, 0].numpy().argmax(1)


class Continuous:
    """An action is `size` numbers from -1 to 1. An actor plays the tanh of its outputs."""

    discrete: Literal[False] = False
    spread = 0.6

    def __init__(self, size: int) -> None:
        self.size = size
        self.description = f"continuous actions of size {size}"

    def random(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-1, 1, (n, self.size))

    def encode(self, actions: Tensor) -> Tensor:
        return actions.float()

    def sample(self, outputs: Array, rng: Generator) -> Array:
        return self.mode(outputs)

    def mode(self, outputs: Array) -> Array:
        return np.tanh(outputs, dtype=float)

    def support(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs.tanh()[:, :, None], torch.ones(1)

    def best(self, q_of: Callable, n: int, rng: Generator) -> Array:
        return self.climb(q_of, torch.zeros(n, 1, self.size), False, rng)[:, 0].double().numpy()

    def climb(self, q_of: Callable, actions: Tensor, briefly: bool, rng: Generator) -> Tensor:
        """Improve `actions` [N, B, A]. A round takes the best of some strides up dQ/da and some guesses."""
        for guesses in [3] if briefly else [32, 0, 0, 0]:
            start = actions[:, :, None].detach().requires_grad_()
            with torch.enable_grad():
                (slope,) = torch.autograd.grad(q_of(start).sum(), start)
            direction = torch.nn.functional.normalize(slope, dim=-1, eps=1e-30) * self.size**0.5
            uphill = start.detach() + floats([0, 0.03, 0.1, 0.3, 1])[:, None] * direction
            anywhere = floats(rng.uniform(-1, 1, (*actions.shape[:2], guesses, self.size)))
            candidates = torch.cat([uphill.clamp(-1, 1), anywhere], 2)  # [N, B, C, A]
            choice = q_of(candidates).argmax(-1)
            actions = candidates.take_along_dim(choice[..., None, None], 2)[:, :, 0]
        return actions


Actions = Discrete | Continuous


class RandomActions:
    """The random actions of epsilon-greedy play. Each repeats the `last` with chance `sticky`."""

    def __init__(self, n: int, space: Actions, sticky: float | Array, rng: Generator) -> None:
        self.space = space
        self.sticky = sticky
        self.rng = rng
        self.last = space.random(n, rng)

    def mix(self, actions: Array, epsilon: float) -> Array:
        """Replace each of `actions` with chance `epsilon`."""
        replaced = self.rng.random(len(actions)) < epsilon
        self.draw()
        actions[replaced] = self.last[replaced]
        return actions

    def draw(self) -> Array:
        """Move on by a step, and return which actions are new."""
        redrawn = self.rng.random(len(self.last)) >= self.sticky
        self.last[redrawn] = self.space.random(redrawn.sum(), self.rng)
        return redrawn


class RandomArms(RandomActions):
    """In a bandit, a random arm is drawn from those that were pulled least."""

    pulls = np.zeros(1)

    def mix(self, actions: Array, epsilon: float) -> Array:
        replaced = self.rng.random(len(actions)) < epsilon
        least = (self.pulls + self.rng.random((len(actions), self.space.size))).argmin(1)
        pulled = np.where(replaced, least, actions)
        self.pulls = self.pulls + (pulled[:, None] == range(self.space.size))
        return pulled


# --------------------------------------- Tasks and episodes ---------------------------------------


class Tasks(Protocol):
    """A family, or tasks drawn from it. Row i of each array plays task number `task[i]`.

    It also has either `n_actions` or `action_size`. `step` returns (state, reward, terminated,
    truncated), and `observe` returns [rows, S]. docs/own-tasks.md has an example.
    """

    @property
    def horizon(self) -> int: ...
    def sample(self, n: int, seed: int | Generator) -> Tasks: ...
    def __len__(self) -> int: ...
    def reset(self, task: Array, rng: Generator) -> Array: ...
    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> tuple: ...
    def observe(self, state: Array) -> Array: ...


class Steps(NamedTuple):
    """All that a learner sees of its tasks. The padding after a last episode is 0."""

    states: Tensor  # [N, T, S]
    actions: Tensor  # [N, T] if discrete, else [N, T, A]
    rewards: Tensor  # [N, T]
    next_states: Tensor  # [N, T, S], before any restart
    terminated: Tensor  # [N, T], by a fall or a goal
    ended: Tensor  # [N, T], terminated or out of time
    valid: Tensor  # [N, T], false in the padding

    @staticmethod
    def of(record: list) -> Steps:
        """Join single steps, each with the fields above as arrays [N, ...]."""
        columns = [np.stack(column, 1) for column in zip(*record)]
        padding = ~columns[-1]
        for column in columns:
            column[padding] = 0
        return Steps(*map(torch.from_numpy, columns))


def close(tasks: Tasks) -> None:
    if callable(method := getattr(tasks, "close", None)):
        method()


@contextmanager
def closing(tasks: Tasks) -> Iterator[None]:
    try:
        yield
    finally:
        close(tasks)


class Episodes:
    """One running episode for each task number in `task`. An array that was handed out never changes."""

    def __init__(self, tasks: Tasks, task: Array, rng: Generator) -> None:
        self.tasks = tasks
        self.task = task
        self.rng = rng
        self.clock = np.zeros(len(task), int)
        self.returns = np.zeros(len(task))
        self.playing = np.ones(len(task), bool)
        self.finished_returns: list = []  # of the episodes that `restart` has replaced
        self.state = np.array(tasks.reset(task.copy(), rng))
        self.observations = self.observe(self.state)

    def observe(self, state: Array) -> Array:
        observations = np.array(self.tasks.observe(state.copy()), np.float32)
        if observations.shape[:-1] != state.shape[:1]:
            raise ValueError(f"observe gave shape {observations.shape}, not ({len(state)}, S)")
        require(np.isfinite(observations).all(), "a task's observation is NaN or infinite")
        return observations

    def move_to(self, rows: Array, state: Array) -> None:
        """Give these rows a new state."""
        wanted = len(rows), *self.state.shape[1:]
        if state.shape != wanted:
            raise ValueError(f"the shapes of a task's states differ: {state.shape}, not {wanted}")
        kind = np.result_type(state, self.state)  # a start of whole numbers must not round later states
        self.state = self.state.astype(kind, copy=False)
        self.state[rows] = state
        observations = self.observe(state)
        require(observations.shape[1] == self.observations.shape[1], "the tasks' observations differ in size")
        self.observations = self.observations.copy()
        self.observations[rows] = observations

    def step(self, policy: Policy) -> tuple:
        """Advance the rows that still play, and return the fields of `Steps`."""
        states = self.observations
        valid = self.playing
        with torch.inference_mode():
            actions = policy(states, valid)
        (rows,) = valid.nonzero()
        outcome = self.tasks.step(self.task[rows], self.state[rows], actions[rows], self.rng)
        four = len(outcome) == 4 and not isinstance(outcome[3], dict)  # gym's old order ends in `info`
        require(four, "step must return (state, reward, terminated, truncated)")
        state, reward, terminated, truncated = map(np.asarray, outcome)
        shapes = [reward.shape, terminated.shape, truncated.shape or rows.shape]  # it may be plain False
        if shapes != [rows.shape] * 3:
            raise ValueError(f"step gave reward, terminated and truncated shapes {shapes}, not {rows.shape}")
        self.move_to(rows, state)

        rewards = np.zeros(len(valid), np.float32)
        rewards[rows] = reward
        require(np.isfinite(rewards).all(), "a task's reward is NaN or infinite")
        self.returns[rows] += reward.astype(float)
        self.clock += valid
        terminal, ended = np.zeros((2, len(valid)), bool)
        terminal[rows] = terminated
        ended[rows] = truncated
        ended |= terminal | (self.clock >= self.tasks.horizon)
        self.playing = valid & ~ended
        return states, actions, rewards, self.observations, terminal, ended, valid

    def finish(self, policy: Policy) -> Array:
        """Play each episode to its end, without a record. Return which ones terminated."""
        terminations = np.zeros(len(self.task))
        while self.playing.any():
            *_, terminated, _, _ = self.step(policy)
            terminations += terminated
        return terminations

    def mean_return(self) -> float:
        return float(np.mean(self.finished_returns or self.returns))

    def restart(self) -> None:
        """Begin a new episode in each row whose last one has ended."""
        (rows,) = (~self.playing).nonzero()
        if len(rows):
            self.move_to(rows, np.asarray(self.tasks.reset(self.task[rows], self.rng)))
            self.finished_returns += self.returns[rows].tolist()
            self.returns[rows] = self.clock[rows] = 0
            self.playing = np.ones_like(self.playing)


def rollout(episodes: Episodes, policy: Policy, length: int = 0) -> Steps:
    """Play `length` steps, with a new episode wherever one ends. Without it, play one episode and pad."""
    record = []
    while episodes.playing.any():
        record.append(episodes.step(policy))
        if length:
            episodes.restart()
        if len(record) == length:
            break
    return Steps.of(record)


def discounted(x: Tensor, factors: Tensor) -> Tensor:
    """Return x[t] + factors[t] (x[t + 1] + factors[t + 1] (...)), along the second axis."""
    total = x.numpy().astype(np.float32)
    carry = factors.numpy()
    for t in reversed(range(total.shape[1] - 1)):
        total[:, t] += carry[:, t] * total[:, t + 1]
    return torch.from_numpy(total)


def random_policy(actions: Actions, rng: Generator) -> Policy:
    return lambda observations, playing: actions.random(len(observations), rng)


def rounds(family: Tasks, count: int, n: int, pool_size: int, rng: Generator) -> Iterator[tuple]:
    """Yield `count` times a pool and n task numbers in it. If `pool_size` is 0, all tasks are new."""
    pool = family.sample(pool_size or count * n, rng)
    with closing(pool):
        for task in np.arange(count * n).reshape(count, n):
            yield pool, task % len(pool)
            if pool_size and hasattr(pool, "end_episodes"):  # the tasks come again, so they can stay open
                pool.end_episodes()
            else:
                close(pool)


class Replay:
    """The latest rows that each of N tasks produced, without padding."""

    def __init__(self, n: int, width: int) -> None:
        capacity = min(10_000, 10**7 // width)
        self.rows = np.zeros((capacity, n, width), np.float32)
        self.count = np.zeros(n, int)

    def add(self, rows: Tensor, valid: Tensor) -> None:
        """Keep those of `rows` [N, T, width] that are `valid` [N, T]."""
        task, t = valid.numpy().nonzero()
        place = (self.count[task] + t) % len(self.rows)
        self.rows[place, task] = rows.numpy()[task, t]
        self.count += valid.sum(1).numpy()

    def sample(self, size: int, rng: Generator) -> Tensor:
        """Return rows at random, [N, size, width]. If all are alike, as in a bandit, one will do."""
        held = self.count.clip(max=len(self.rows))[:, None]
        places = (rng.random((len(held), size)) * held).astype(int)
        rows = self.rows[places, np.arange(len(held))[:, None]]
        first = rows[:, :1]
        return torch.from_numpy(first if (rows == first).all() else rows)
