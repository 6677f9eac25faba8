"""Where learners meet tasks: the two kinds of action, running episodes, and the one rollout.

Everything that a family returns is checked and copied here, and everything that it receives is
a copy. So the rest of the code can trust its arrays, whatever the family does.

Shapes: N rows of episodes, T steps, S observations, A actions (or the size of one), C candidates.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

Array = np.ndarray
Policy = Callable[[Array, Array], Array]  # observations [N, S], which rows still play [N] -> actions

MAX_HORIZON = 10_000
MAX_ACTIONS = 1_000
MAX_OBSERVATIONS = 16_384
MAX_EPISODE = 10**7  # horizon x observations


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def floats(array: Any) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32)


# ------------------------------------ The two kinds of action ------------------------------------
#
# All that differs between them is in these two classes. `outputs` [N, B, A] are an actor's last layer.


class Discrete:
    """An action is a number from 0 to `size` - 1. An actor's outputs are logits."""

    last_layer = nn.Softmax(-1)

    def __init__(self, size: int) -> None:
        self.size = size
        self.n_candidates = size
        self.one_hot = torch.eye(size)
        self.spread = size**-0.5  # the root mean square of an encoded action's entries

    def __str__(self) -> str:
        return f"{self.size} actions"

    def random(self, n: int, rng: Generator) -> Array:
        return rng.integers(self.size, size=n)

    def encode(self, actions: Tensor) -> Tensor:
        """Return actions [...] as a net reads them, [..., A]."""
        return self.one_hot[actions]

    def decode(self, encoded: Array) -> Array:
        return encoded.argmax(-1)

    def sample(self, outputs: Array, rng: Generator) -> Array:
        """Play the actor's policy. Gumbel noise makes the argmax a draw from the softmax."""
        noise = rng.gumbel(size=outputs.shape)
        return (outputs + noise).argmax(-1)

    explore = sample  # a policy gradient needs no more noise than the policy has

    def log_policy(self, outputs: Tensor) -> Tensor:
        return outputs.mT.log_softmax(1).mT  # torch is much faster when the short axis is not last

    def support(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded actions that the actor may take, and the probability of each."""
        return self.one_hot, self.log_policy(outputs).exp()

    def candidates(self, near: Array, rng: Generator) -> tuple[Tensor, Array]:
        """Return the encoded actions among which to seek the best, and where `near` [N, B] is among them."""
        return self.one_hot, near

    def chosen(self, candidates: Tensor, choice: Array) -> Array:
        """Return the action that `choice` [N] picks from each task's `candidates` for one state."""
        return choice

    def improved(self, outputs: Tensor, q_of: Callable[[Tensor], Tensor]) -> Tensor:
        """Return a target for `cross_entropy`: the best action, weighted by how much the choice matters."""
        q = q_of(self.one_hot)  # [N, B, A]
        best = q.amax(-1, keepdim=True)
        regret = (best - q).sum(-1, keepdim=True)
        weight = regret / (regret.mean(1, keepdim=True) + 1e-30)
        smoothing = 1e-3 / self.size  # keeps the logits bounded
        return weight * ((q == best) + smoothing)

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(target * self.log_policy(outputs)).sum(-1)

    def log_likelihood(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Return the log-probability with which `explore` takes these actions, [N, B]."""
        return -self.cross_entropy(outputs, encoded)

    def divergence(self, old: Tensor, new: Tensor) -> Tensor:
        """Return the KL divergence of `explore` between two sets of outputs, [N, B]."""
        old = self.log_policy(old)
        return (old.exp() * (old - self.log_policy(new))).sum(-1)


class Continuous:
    """An action is `size` numbers from -1 to 1. An actor plays the tanh of its outputs."""

    last_layer = nn.Tanh()
    spread = 0.6
    noise = 0.5  # the standard deviation that `explore` adds to the outputs
    radii = np.array([0, 0.1, 0.3, 0.6, 1, 1, 2, 2], np.float32)  # how far each candidate strays
    n_candidates = len(radii)

    def __init__(self, size: int) -> None:
        self.size = size

    def __str__(self) -> str:
        return f"continuous actions of size {self.size}"

    def random(self, n: int, rng: Generator) -> Array:
        return rng.uniform(-1, 1, (n, self.size))

    def encode(self, actions: Tensor) -> Tensor:
        return actions.float()

    def decode(self, encoded: Array) -> Array:
        return encoded.astype(float)

    def sample(self, outputs: Array, rng: Generator) -> Array:
        return np.tanh(outputs, dtype=float)

    def explore(self, outputs: Array, rng: Generator) -> Array:
        return np.tanh(rng.normal(outputs, self.noise))

    def support(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.tanh()[:, :, None], torch.ones(1)

    def candidates(self, near: Array, rng: Generator) -> tuple[Tensor, Array]:
        shape = (len(near), 1, self.n_candidates, self.size)
        offsets = self.radii[:, None] * rng.standard_normal(shape, np.float32)
        actions = floats(near[:, :, None]) + floats(offsets)  # [N, B, C, A]
        return actions.clamp(-1, 1), np.zeros(near.shape[:2], int)

    def chosen(self, candidates: Tensor, choice: Array) -> Array:
        rows = np.arange(len(choice))
        return self.decode(candidates.numpy()[rows, 0, choice])

    def improved(self, outputs: Tensor, q_of: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the actor's actions after one step up dQ/da, which is the direction of Eq. 7."""
        actions = outputs.detach().tanh().requires_grad_()
        with torch.enable_grad():
            q = q_of(actions[:, :, None])
            (slope,) = torch.autograd.grad(q.sum(), actions)
        typical = slope.abs().mean((1, 2), keepdim=True) + 1e-30
        target = actions.detach() + 0.4 * slope / typical  # on average, a fifth of the actions' range
        return target.clamp(-0.99, 0.99)

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return a loss whose gradient is tanh(outputs) - target, and so never fades at the bounds."""
        return (torch.logaddexp(outputs, -outputs) - target * outputs).sum(-1)

    def log_likelihood(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Leave out the terms that do not depend on `outputs`."""
        noisy_outputs = encoded.clamp(-0.9999999, 0.9999999).atanh()
        return -self.divergence(noisy_outputs, outputs)

    def divergence(self, old: Tensor, new: Tensor) -> Tensor:
        return (new - old).square().sum(-1) / (2 * self.noise**2)


Actions = Discrete | Continuous


# --------------------------------------- Tasks and episodes ---------------------------------------


class Tasks(Protocol):
    """A family, or tasks drawn from it. Row i of each array plays task number `task[i]`.

    It also has either `n_actions` or `action_size`. `step` returns (state, reward, terminated,
    truncated), and `observe` returns [rows, S]. docs/own-tasks.md has an example.
    """

    @property
    def horizon(self) -> int: ...
    def sample(self, n: int, seed: Any) -> Tasks: ...
    def __len__(self) -> int: ...
    def reset(self, task: Array, rng: Generator) -> Array: ...
    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> tuple: ...
    def observe(self, state: Array) -> Array: ...


class Steps(NamedTuple):
    """All that a learner sees of its tasks."""

    states: Tensor  # [N, T, S]
    actions: Tensor  # [N, T] if discrete, else [N, T, A]
    rewards: Tensor  # [N, T]
    next_states: Tensor  # [N, T, S], before any restart
    terminated: Tensor  # [N, T], by a fall or a goal
    ended: Tensor  # [N, T], terminated or out of time
    valid: Tensor  # [N, T], false in the padding after a last episode


def has_close(tasks: Tasks) -> bool:
    return callable(getattr(tasks, "close", None))


def taken(steps: Steps, actions: Actions) -> Tensor:
    """Return the actions that were taken as a critic reads them, [N, T, 1, A]."""
    cleaned = steps.actions.clone()
    cleaned[~steps.valid] = 0
    return actions.encode(cleaned)[:, :, None]


class Episodes:
    """One running episode for each task number in `task`. Use it in a `with` block.

    An array that has been handed out is replaced, never changed.
    """

    def __init__(self, tasks: Tasks, task: Array, rng: Generator) -> None:
        self.tasks = tasks
        self.task = task
        self.rng = rng
        self.clock = np.zeros(len(task), int)
        self.returns = np.zeros(len(task))
        self.playing = np.ones(len(task), bool)
        self.finished_returns: list[float] = []  # of the episodes that `restart` has replaced

    def __enter__(self) -> Episodes:
        try:
            self.state = np.array(self.tasks.reset(self.task.copy(), self.rng))
            self.observations = self.observe(self.state)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: Any) -> None:
        if has_close(self.tasks):
            self.tasks.close()  # type: ignore[attr-defined]

    def observe(self, state: Array) -> Array:
        observations = np.array(self.tasks.observe(state.copy()), np.float32)
        if observations.shape[:-1] != state.shape[:1]:
            raise ValueError(f"observe gave shape {observations.shape}, not ({len(state)}, S)")
        require(np.isfinite(observations).all(), "a task's observation is NaN or infinite")
        return observations

    def move_to(self, rows: Array, state: Array) -> None:
        """Give these rows a new state."""
        wanted = (len(rows), *self.state.shape[1:])
        if state.shape != wanted:
            raise ValueError(f"the shapes of a task's states differ: {state.shape}, not {wanted}")
        kind = np.result_type(state, self.state)  # a start of whole numbers must not round later states
        self.state = self.state.astype(kind, copy=False)
        self.state[rows] = state
        observations = self.observe(state)
        require(observations.shape[1] == self.observations.shape[1], "the tasks' observations differ in size")
        self.observations = self.observations.copy()
        self.observations[rows] = observations

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Advance the rows that still play. Return rewards, observations, terminated and ended."""
        (rows,) = self.playing.nonzero()
        copies = self.task[rows], self.state[rows], actions[rows]
        outcome = self.tasks.step(*copies, self.rng)
        four = len(outcome) == 4 and not isinstance(outcome[3], dict)  # gym's old order ends in `info`
        require(four, "step must return (state, reward, terminated, truncated)")
        state, reward, terminated, truncated = map(np.asarray, outcome)
        shapes = [reward.shape, terminated.shape, truncated.shape or rows.shape]  # it may be plain False
        if shapes != [rows.shape] * 3:
            raise ValueError(f"step gave reward, terminated and truncated shapes {shapes}, not {rows.shape}")
        self.move_to(rows, state)

        rewards = np.zeros(len(self.task), np.float32)
        rewards[rows] = reward
        require(np.isfinite(rewards).all(), "a task's reward is NaN or infinite")
        self.returns[rows] += reward.astype(float)
        self.clock += self.playing
        terminal = np.zeros(len(self.task), bool)
        terminal[rows] = terminated
        ended = np.zeros(len(self.task), bool)
        ended[rows] = truncated
        ended |= terminal | (self.playing & (self.clock >= self.tasks.horizon))
        self.playing = self.playing & ~ended
        return rewards, self.observations, terminal, ended

    def restart(self) -> None:
        """Begin a new episode in each row whose last one has ended."""
        (rows,) = (~self.playing).nonzero()
        if len(rows) == 0:
            return
        self.move_to(rows, np.asarray(self.tasks.reset(self.task[rows], self.rng)))
        self.finished_returns += self.returns[rows].tolist()
        self.returns[rows] = 0
        self.clock[rows] = 0
        self.playing = np.ones(len(self.task), bool)


def rollout(episodes: Episodes, policy: Policy, length: int = MAX_HORIZON, restart: bool = False) -> Steps:
    """Play `length` steps. Without `restart`, a row whose episode has ended gets padding."""
    record: list[tuple] = []
    while len(record) < length and episodes.playing.any():
        states = episodes.observations
        valid = episodes.playing
        with torch.inference_mode():
            actions = policy(states, valid)
        rewards, next_states, terminated, ended = episodes.step(actions)
        record.append((states, actions, rewards, next_states, terminated, ended, valid))
        if restart:
            episodes.restart()
    columns = [np.stack(column, 1) for column in zip(*record)]
    return Steps(*map(torch.from_numpy, columns))


def random_policy(actions: Actions, rng: Generator) -> Policy:
    return lambda states, playing: actions.random(len(states), rng)


class NewTasks(NamedTuple):
    """All that stage 2 gets of its N tasks. `trial(policy)` plays one episode of each."""

    n: int
    horizon: int
    trial: Callable[[Policy], Steps]


# --------------------------------------- Checking a family ---------------------------------------


def size_of(family: Any, name: str, low: int, high: int) -> int:
    size = getattr(family, name, None)
    if not (isinstance(size, Real) and size in range(low, high + 1)):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {size!r}")
    return int(float(size))


def horizon_of(family: Any) -> int:
    return size_of(family, "horizon", 1, MAX_HORIZON)


def actions_of(family: Any) -> Actions:
    if getattr(family, "n_actions", None) is not None:
        return Discrete(size_of(family, "n_actions", 2, MAX_ACTIONS))
    require(hasattr(family, "action_size"), "a family needs either n_actions or action_size")
    return Continuous(size_of(family, "action_size", 1, MAX_ACTIONS))


def count_tasks(tasks: Tasks) -> int:
    require(isinstance(tasks, Sized), f"{type(tasks).__name__} needs a __len__ that counts its tasks")
    return len(tasks)


def count_observations(tasks: Tasks) -> int:
    """Return the size of an observation, and refuse one that is past the limits."""
    with Episodes(tasks, np.zeros(2, int), np.random.default_rng(0)) as episodes:
        size = episodes.observations.shape[1]
    limit = f"the limit is 1 to {MAX_OBSERVATIONS:,}"
    require(1 <= size <= MAX_OBSERVATIONS, f"an observation has {size:,} numbers; {limit}")
    episode = size * horizon_of(tasks)
    require(episode <= MAX_EPISODE, f"horizon x observations is {episode:,}; the limit is {MAX_EPISODE:,}")
    return size


def declares(tasks: Any, method: str) -> bool:
    """Say whether the tasks have this method, and no subclass has since changed what it describes."""
    if getattr(tasks, method, None) is None:
        return False
    for cls in type(tasks).__mro__:
        if method in vars(cls):
            break
        if "step" in vars(cls) or "reset" in vars(cls):
            return False
    return True


def exact_rewards(tasks: Any, task: Array, rng: Generator) -> Array | None:
    """Return the tasks' `expected_rewards` [N, A], if they have them and `step` bears them out."""
    actions = actions_of(tasks)
    if not declares(tasks, "expected_rewards") or isinstance(actions, Continuous):
        return None
    claimed = np.array(tasks.expected_rewards(task.copy()), float)
    if claimed.shape != (len(task), actions.size) or not np.isfinite(claimed).all():
        return None

    if count_observations(tasks) > 1000:  # the check would take too much memory
        return None
    rows = np.resize(np.arange(len(task)), 10_000)
    with Episodes(tasks, task[rows], rng) as episodes:
        steps = rollout(episodes, random_policy(actions, rng), 1)
    if not steps.ended.all() or not steps.states.equal(steps.states[rows]):
        return None  # the score then depends on more than the task and one action

    # True expectations leave errors of mean 0, which do not go with the expectations either.
    expected = claimed[rows, steps.actions[:, 0]]
    errors = episodes.returns - expected
    for sample in errors, errors * (expected - expected.mean()):
        standard_error = sample.std() / len(sample) ** 0.5
        if abs(sample.mean()) > 5 * standard_error:
            return None
    return claimed
