"""What all four algorithms run on: settings, input scales, stacked actors and the optimiser.

The task is always the first axis, so there is no loop over tasks.

Shapes: N tasks, T steps, B states, S observations, A actions (or the size of one), C candidates.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from hmcn_rollouts import (
    Actions,
    Array,
    NewTasks,
    Policy,
    Steps,
    Tasks,
    actions_of,
    count_observations,
    floats,
    horizon_of,
    require,
)

MAX_FLOATS = 3 * 10**8  # a job that must hold more than this at once is refused
SURVEY_SEGMENTS = 4  # of random play before stage 1, which set the first scales
RETIRED = {"lstm_width": "use task_width", "runner_up": "use curiosity"}
RETIRED |= dict.fromkeys(["effects", "slow_units", "copies", "stagger", "inherit"], "remove it")
REWARD = -3  # the last three columns of Scales
TERMINATION = -2
VALUE = -1
ONE_CALL_AT_A_TIME = threading.RLock()


class Status(NamedTuple):
    """What a progress callback hears."""

    done: float  # the share of the work, from 0 to 1
    loss: float | None = None  # of the critic, in the last round of stage 1
    mean_return: float | None = None  # of the episodes played in that round


Progress = Callable[[Status], object]


class Evaluation(NamedTuple):
    q: Tensor  # [N, B, C]
    features: Tensor  # [N, B, C, D], how the critic sees each state and action
    outcomes: Tensor | None = None  # [N, B, C, O], what a regression expects to follow


QFunction = Callable[
    [Tensor, Tensor], Evaluation
]  # of standard states [N, B, S] and encoded actions [..., C, A]


def ignore(status: Status) -> None:
    """This is the progress callback that shows nothing."""


def use_one_core() -> None:
    """Set this process up for small nets, which more threads and fresh memory pages only slow."""
    torch.set_num_threads(1)
    np.empty(31 << 20, np.uint8)  # once this is freed, glibc keeps smaller blocks instead of remapping them


@contextmanager
def library_call() -> Iterator[None]:
    """Run on one thread, in 32-bit floats, with gradients, and then put the caller's choices back."""
    with (
        ONE_CALL_AT_A_TIME,
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", None, False),
    ):
        threads = torch.get_num_threads()
        dtype = torch.get_default_dtype()
        try:
            use_one_core()
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)


def require_bounded(loss: Tensor, whose: str) -> None:
    if not loss.detach().abs() < 1e12:
        raise FloatingPointError(f"the {whose} diverged: lower its learning rate")


# -------------------------------------------- Settings --------------------------------------------


def group(name: str) -> Callable[..., Any]:
    """Return a maker of dataclass fields. Each has limits and, where that differs, a `paper=` value."""

    def setting(default: Any, meaning: str, low: float = 0, high: float = 1, **paper: Any) -> Any:
        about = {"help": meaning, "limits": (low, high), "group": name, "type": type(default)}
        return field(default=default, metadata=about | paper)

    return setting


def refuse_retired(names: Iterable[str]) -> None:
    for name in names:
        require(name not in RETIRED, f"{name} is no longer a setting: {RETIRED.get(name)}")


@dataclass(frozen=True)
class CheckedSettings:
    """How settings are checked and chosen. hmcn.Settings lists them."""

    family_tables: ClassVar[tuple[str, ...]] = ("settings",)  # where a family keeps its own values

    seed: int = group("budgets")(0, "seed of all randomness", 0, 2**31)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            kind = spec.metadata["type"]
            low, high = spec.metadata["limits"]
            allowed = (Real if kind is float else Integral, np.bool_)
            if not (isinstance(value, allowed) and low <= value <= high):
                number = f"number from {low} to {high}"
                wanted = {bool: "bool", int: f"whole {number}", float: number}[kind]
                raise ValueError(f"{spec.name} must be a {wanted}, not {value!r}")
            object.__setattr__(self, spec.name, kind(value))  # checkpoints hold no numpy scalars

    @classmethod
    def of(cls, family: Any, preset: str = "default", **overrides: Any) -> Any:
        """Return the defaults, overridden in turn by the family, the preset and the caller."""
        require(preset in ("default", "paper"), f"preset must be default or paper, not {preset!r}")
        values: dict[str, Any] = {}
        for table in cls.family_tables:
            values |= getattr(family, table, {})
        if preset == "paper":
            for spec in fields(cls):
                if "paper" in spec.metadata:
                    values[spec.name] = spec.metadata["paper"]
            values |= getattr(family, "paper_settings", {})
        values |= overrides
        refuse_retired(values)
        return cls(**values)

    def rng(self, purpose: str) -> Generator:
        """Return the random stream of one purpose. More scoring, say, then changes no trial."""
        purposes = "stage 1", "stage 2", "scoring", "random policy", "first weights", "fixed features"
        return np.random.default_rng([self.seed, 1 + purposes.index(purpose)])


# ------------------------------------------ Input scales ------------------------------------------


class Scales(nn.Module):
    """The running means and spreads of what was seen, over all tasks or for each of `n` tasks.

    Its columns are the state [S], its change [S], the reward, the termination and the value.
    Without the setting `scaled` they stay at 0 and 1, and the nets get raw inputs, as in the paper.
    """

    def __init__(self, n_observations: int, actions: Actions, settings: Any, n: int = 1) -> None:
        super().__init__()
        self.size = n_observations
        self.settings = settings
        columns = 2 * n_observations + 3
        self.mean: Tensor = nn.Buffer(torch.zeros(n, 1, columns))
        self.spread: Tensor = nn.Buffer(torch.ones(n, 1, columns))
        self.action_spread: Tensor = nn.Buffer(floats(actions.spread if settings.scaled else 1))
        self.gamma: Tensor = nn.Buffer(torch.full((n, 1), settings.gamma))
        self.noise: Tensor = nn.Buffer(torch.ones(n, 1))  # how much one step can change a return
        self.stop: Tensor = nn.Buffer(torch.zeros(n, 1))  # the share of steps that terminate
        self.moments = Moments()

        rng = settings.rng("fixed features")
        frequencies = rng.normal(0, 2 / n_observations**0.5, (n_observations, settings.sines))
        phases = rng.uniform(0, 2 * np.pi, settings.sines)
        self.frequencies: Tensor = nn.Buffer(floats(frequencies))
        self.phases: Tensor = nn.Buffer(floats(phases))
        self.n_inputs = n_observations + settings.sines + actions.size

        # Whatever would grow with the square of S works on a random sketch of at most 16 numbers.
        sketch = np.eye(n_observations, min(n_observations, 16))
        if n_observations > 16:
            sketch = rng.normal(0, n_observations**-0.5, sketch.shape)
        self.sketch: Tensor = nn.Buffer(floats(sketch))

    @staticmethod
    def columns(steps: Steps) -> Tensor:
        """Return all columns but the value, [N, T, 2 S + 2], with 0 in the padding."""
        change = steps.next_states - steps.states
        outcomes = torch.stack([steps.rewards, steps.terminated], -1)
        columns = torch.cat([steps.states, change, outcomes], -1)
        return columns.where(steps.valid[..., None], 0)

    def update(self, steps: Steps) -> None:
        n = len(self.mean)
        timed_out = steps.ended & ~steps.terminated & steps.valid
        seen = torch.cat([self.columns(steps), timed_out[..., None]], -1)
        seen = seen.reshape(n, -1, seen.shape[-1])  # with n = 1, all tasks count as one
        self.moments.add(seen, steps.valid.reshape(n, -1, 1))
        mean = self.moments.mean  # its last column is the time limits, where Scales has the value
        variance = self.moments.variance()

        # Where episodes mostly run out of time, there is no use in looking far past their end.
        time_limits = mean[..., -1]
        gamma = np.maximum(0.9, 1 - self.settings.myopia * time_limits)
        gamma = np.minimum(gamma, self.settings.gamma)
        stop = mean[..., TERMINATION]
        self.gamma = floats(gamma)
        self.stop = floats(stop)

        # Values are not seen, so they get a guess: the value of a stream of such rewards that stops
        # at this rate. It varies with the rewards, and with the time at which it stops.
        reward = mean[..., REWARD]
        length = 1 / (1 - gamma * (1 - stop))  # in discounted steps
        # What one step's chance of stopping adds to the variance, beside that of its reward:
        stopping = reward**2 * stop * (1 - stop) / (1 - gamma**2 * (1 - stop))
        noise = np.sqrt(variance[..., REWARD] + stopping)
        if_constant = np.where(reward != 0, abs(reward), 1)  # then any unit will do
        noise = np.where(noise > 0, noise, if_constant)
        self.noise = floats(noise)
        if self.settings.scaled:
            mean = mean[..., :VALUE]
            spread = np.sqrt(variance[..., :VALUE])
            spread = np.where(spread > 0, spread, np.maximum(1, abs(mean)))
            self.mean = floats(np.dstack([mean, reward * length]))
            value_spread = noise * (length + 1) / 2  # between one step's noise and that of all steps
            self.spread = floats(np.dstack([spread, value_spread]))

    def standard(self, x: Tensor) -> Tensor:
        """Return states, or whole rows of `columns`, in standard units."""
        width = x.shape[-1]
        return (x - self.mean[..., :width]) / self.spread[..., :width]

    def standard_columns(self, steps: Steps) -> tuple[Tensor, ...]:
        """Return the states, their changes, the rewards and the terminations, in standard units."""
        columns = self.standard(self.columns(steps))
        return columns.split([self.size, self.size, 1, 1], -1)

    @property
    def reward_spread(self) -> Tensor:
        return self.spread[..., REWARD]

    @property
    def value_spread(self) -> Tensor:
        return self.spread[..., VALUE]

    def inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        """Pair standard states [N, B, S] with encoded actions [..., C, A], as [N, B, C, inputs].

        Fixed random sines of the state let a small net tell nearby states apart (Rahimi and Recht 2007).
        """
        sines = nn.functional.linear(states, self.frequencies.T, self.phases).sin()
        shape = (*states.shape[:2], actions.shape[-2], -1)
        parts = [states[:, :, None], sines[:, :, None], actions / self.action_spread]
        return torch.cat([part.expand(shape) for part in parts], -1)

    def value(self, standard: Tensor) -> Tensor:
        """Return a net's output [N, B, C] in the units of the rewards."""
        return torch.addcmul(self.mean[..., VALUE:], standard, self.spread[..., VALUE:])


class Moments:
    """The mean and variance of each column, [n, 1, columns], in which recent rows weigh more."""

    def __init__(self) -> None:
        self.count: Any = 0
        self.mean: Any = 0.0
        self.square: Any = 0.0
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, rows: Tensor, valid: Tensor) -> None:
        """Take in `rows` [n, B, columns], where `valid` [n, B, 1] is true."""
        filled = rows.where(valid, rows[:, :1])  # padding must not set a record
        self.low = np.minimum(self.low, filled.amin(1, keepdim=True).numpy())
        self.high = np.maximum(self.high, filled.amax(1, keepdim=True).numpy())

        count = valid.numpy().sum(1, keepdims=True)
        self.count = self.count + count
        share = 1 - (1 - count / self.count) ** 4  # the weight of a row grows as the cube of its number
        weights = torch.from_numpy(valid.numpy() / count).mT
        precise = filled.double()
        mean = (weights @ precise).numpy()
        square = (weights @ precise.square_()).numpy()
        self.mean = self.mean + share * (mean - self.mean)
        self.square = self.square + share * (square - self.square)

    def variance(self) -> Array:
        """A constant has none. A rare event has enough to put it at most 30 spreads from the rest."""
        span = self.high.astype(float) - self.low
        variance = np.maximum(self.square - self.mean**2, (span / 30) ** 2)
        return np.where(span > 0, variance, 0)


def discounted(x: Tensor, factor: Any, ended: Tensor) -> Tensor:
    """Return x[t] + factor x[t + 1] + factor^2 x[t + 2] + ..., to the end of each episode."""
    total = x.numpy().astype(np.float32)
    carry = (factor * ~ended).numpy()
    for t in reversed(range(total.shape[-1] - 1)):
        total[..., t] += carry[..., t] * total[..., t + 1]
    return torch.from_numpy(total)


def distinct(states: Tensor) -> Tensor:
    """Return only the first of `states` [N, B, S] if all B are alike, as they are in a bandit."""
    first = states[:, :1]
    return first if states.equal(first.expand_as(states)) else states


class RandomActions:
    """The random actions of epsilon-greedy play. Each repeats the last with chance `sticky`."""

    def __init__(self, n: int, kind: Actions, sticky: float, rng: Generator) -> None:
        self.kind = kind
        self.sticky = sticky
        self.rng = rng
        self.last = kind.random(n, rng)

    def mix(self, actions: Array, epsilon: float) -> tuple[Array, Array]:
        """Replace each of `actions` with chance `epsilon`. Also return which ones were replaced."""
        if epsilon == 0:
            return actions, np.zeros(len(actions), bool)
        redrawn = self.rng.random(len(actions)) >= self.sticky
        self.last[redrawn] = self.kind.random(int(redrawn.sum()), self.rng)
        replaced = self.rng.random(len(actions)) < epsilon
        mixed = actions.copy()
        mixed[replaced] = self.last[replaced]
        return mixed, replaced


class Replay:
    """The latest rows that each of N tasks produced, in order and without padding."""

    limit = 10_000

    def __init__(self, n: int, most: int, width: int) -> None:
        self.rows = np.zeros((n, min(most, self.limit), width), np.float32)
        self.count = np.zeros(n, int)

    def add(self, rows: Tensor, valid: Tensor) -> None:
        """Keep those of `rows` [N, T, width] that are `valid` [N, T]."""
        task, t = valid.numpy().nonzero()
        place = (self.count[task] + t) % self.rows.shape[1]
        self.rows[task, place] = rows.numpy()[task, t]
        self.count += valid.sum(1).numpy()

    def sample(self, n: int, rng: Generator, run: int = 1) -> Tensor:
        """Return n runs of consecutive rows, one after the other: [N, n x run, width]."""
        held = self.count.clip(max=self.rows.shape[1])[:, None]
        starts = (rng.random((len(held), n)) * held).astype(int)
        places = starts.repeat(run, 1) + np.tile(np.arange(run), n)
        task = np.arange(len(held))[:, None]
        return torch.from_numpy(self.rows[task, places % held])


# ---------------------------------------- Nets and optimiser ----------------------------------------


def initialised(layer: nn.Module, fan_in: int, rng: Generator) -> Any:
    """Fill a layer that was made on the "meta" device as torch would, but from `rng`."""
    bound = fan_in**-0.5
    for name, empty in layer.named_parameters():
        setattr(layer, name, nn.Parameter(floats(rng.uniform(-bound, bound, empty.shape))))
    return layer


def mlp(sizes: Sequence[int], rng: Generator) -> nn.Sequential:
    """Return linear layers of these sizes, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        linear = nn.Linear(inputs, outputs, device="meta")
        layers += [initialised(linear, inputs, rng), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def lstm(inputs: int, width: int, rng: Generator) -> nn.LSTM:
    return initialised(nn.LSTM(inputs, width, batch_first=True, device="meta"), width, rng)


def run_lstm(net: nn.LSTM, x: Tensor, valid: Tensor, memory: tuple) -> tuple[Tensor, tuple]:
    """Return the outputs for `x` [N, T, inputs], and the memory after each row's last valid step."""
    if valid.all():  # packing hides the padding, but is slower
        return net(x, memory)
    packed = nn.utils.rnn.pack_padded_sequence(x, valid.sum(1), batch_first=True, enforce_sorted=False)
    outputs, memory = net(packed, memory)
    outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)
    return outputs, memory


def count_weights(sizes: Sequence[int]) -> list[int]:
    return [(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)]


@dataclass
class Stack:
    """N separate ReLU networks that run as one. Row i of `weights` is all of network i."""

    sizes: Sequence[int]
    weights: Tensor
    actions: Actions  # what the outputs stand for, if the networks are actors

    @staticmethod
    def fresh(sizes: Sequence[int], n: int, actions: Actions, rng: Generator) -> Stack:
        """Initialise as nn.Linear does, but with a last layer near 0: a new actor prefers no action."""
        bounds = np.array(sizes[:-1]) ** -0.5
        bounds[-1] /= 100
        bounds = bounds.repeat(count_weights(sizes))
        uniform = 2 * rng.random((n, len(bounds)), np.float32) - 1
        weights = floats(uniform) * floats(bounds)
        return Stack(sizes, weights.requires_grad_(), actions)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Return views of each layer's weights [N, outputs, inputs] and biases [N, outputs, 1]."""
        lengths = []
        for inputs, outputs in pairwise(self.sizes):
            lengths += [outputs * inputs, outputs]
        parts = self.weights.split(lengths, 1)
        layers = []
        for weight, bias in zip(parts[::2], parts[1::2]):
            matrix = weight.unflatten(1, (bias.shape[1], -1))
            layers.append((matrix, bias[:, :, None]))
        return layers

    def __call__(self, x: Tensor, layers: list | None = None) -> Tensor:
        """Map inputs [N, B, inputs] to outputs [N, B, outputs]."""
        few_states = x.shape[1] < 16  # torch is much faster with the long axis last: units, or else states
        hidden = x if few_states else x.mT.contiguous()
        for depth, (weight, bias) in enumerate(layers or self.layers()):
            if depth > 0:
                hidden = hidden.relu_()
            if few_states:
                hidden = torch.baddbmm(bias.mT, hidden, weight.mT)
            else:
                hidden = torch.baddbmm(bias, weight, hidden)
        return hidden if few_states else hidden.mT

    def unscaled(self, scales: Scales) -> Stack:
        """Return a copy that takes raw observations, where this one takes standard ones."""
        copy = replace(self, weights=self.weights.detach().clone())
        weight, bias = copy.layers()[0]
        weight /= scales.spread[..., : scales.size]
        bias -= weight @ scales.mean[..., : scales.size].mT
        return copy

    def policy(self, rng: Generator, explore: bool = False) -> Policy:
        """Return the actors' policy. Each actor plays an equal run of consecutive rows."""
        layers = self.layers()
        choose = self.actions.explore if explore else self.actions.sample

        def act(states: Array, playing: Array) -> Array:
            by_actor = states.reshape(len(self.weights), -1, states.shape[1])
            outputs = self(torch.from_numpy(by_actor), layers).numpy()
            return choose(outputs.reshape(len(states), -1), rng)

        return act

    def module(self, i: int) -> nn.Sequential:
        """Return actor i as plain torch, from an observation to probabilities or to the action."""
        net = mlp(self.sizes, np.random.default_rng(0)).append(self.actions.last_layer)
        nn.utils.vector_to_parameters(self.weights[i].detach().clone(), net.parameters())
        return net


class Adam:
    """Adam, which may orthogonalise the step of each matrix, as Muon does (Jordan et al. 2024).

    It is written out because the first use of torch.optim imports for over a second, which is a
    third of a cartpole run. It treats each weight apart, so stacked actors stay separate.
    """

    def __init__(self, parameters: Iterable[Tensor], momentum: float, orthogonal: bool = False) -> None:
        self.parameters = list(parameters)
        self.momentum = momentum
        self.orthogonal = orthogonal
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.count = 0

    def descend(self, loss: Tensor, rate: float) -> None:
        """Take one step down the gradient of `loss`. No other parameter gets a gradient."""
        gradients = torch.autograd.grad(loss, self.parameters)
        self.count += 1
        correction = (1 - 0.95**self.count) ** 0.5 / (1 - self.momentum**self.count)
        for parameter, gradient, mean, square in zip(self.parameters, gradients, self.means, self.squares):
            gradient = gradient + 1e-15  # keeps the moments of dead units out of slow denormal numbers
            mean.lerp_(gradient, 1 - self.momentum)
            square.lerp_(gradient.square_(), 1 - 0.95)
            step = mean * (square + 1e-16).rsqrt_()
            if self.orthogonal and step.ndim == 2:
                parameter.data.sub_(orthogonalise(step), alpha=rate)
            else:
                parameter.data.sub_(step, alpha=rate * correction)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near one size, by Muon's Newton-Schulz iteration."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x * (0.2 * columns**0.5)  # about as long as a step of Adam


# --------------------------------------------- Learners ---------------------------------------------


class Snapshot(NamedTuple):
    """What stage 2 has made of its N tasks so far."""

    actors: Stack  # on raw observations
    embeddings: Tensor | None = None  # [N, K], if the algorithm has them


class Learner(nn.Module):
    """What an algorithm brings to a new task. It is all that `adapt`, `save` and `load` rely on."""

    name: ClassVar[str]
    Settings: ClassVar[Any]

    def __init__(self, n_observations: int, actions: Actions, settings: Any) -> None:
        super().__init__()
        self.n_observations = n_observations
        self.actions = actions
        self.settings = settings
        self.actor_sizes = self.sizes_of_actor(n_observations, actions, settings)
        self.scales = Scales(n_observations, actions, settings)
        self.train_steps = 0
        self.train_seconds = 0.0
        self.trained_on: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []

    @classmethod
    @library_call()
    def untrained(cls, family: Tasks, preset: str = "default", **overrides: Any) -> Any:
        """Check the family and the settings, and build the nets from the seed."""
        settings = cls.Settings.of(family, preset, **overrides).fitted_to(horizon_of(family))
        actions = actions_of(family)
        tasks = family.sample(1, 0)
        learner = cls(count_observations(tasks), actions, settings)
        learner.trained_on = {"family": type(family).__name__, "seed": settings.seed}
        learner.check_training(horizon_of(family))
        learner.check_test(tasks, settings)
        return learner

    @staticmethod
    def sizes_of_actor(n_observations: int, actions: Actions, settings: Any) -> list[int]:
        hidden = [settings.actor_width] * settings.actor_depth
        return [n_observations, *hidden, actions.size]

    def stage_2(self, new: NewTasks, settings: Any, rng: Generator, shuffled: bool) -> Iterator[Snapshot]:
        """Run stage 2, and yield the actors after each count of trials that `is_scored`."""
        raise NotImplementedError

    def check_training(self, horizon: int) -> None:
        """Refuse a stage 1 that would pass a limit. MAML and AC have limits of their own."""
        settings = self.settings
        batch = settings.actors * settings.segment
        survey = SURVEY_SEGMENTS if settings.scaled else 0
        steps = batch * (settings.updates + survey)
        require(
            steps <= settings.max_steps, f"stage 1 would take {steps:,} steps: raise max_steps to allow it"
        )
        weights = sum(parameter.numel() for parameter in self.parameters())
        per_task = self.floats_per_task(settings.segment, settings.segment)
        if not settings.guided:
            per_task += self.floats_per_actor(settings.segment)
        held = 8 * weights + settings.actors * per_task
        require_fits(held, "one update of stage 1", "lower actors, segment or the widths")

    def check_test(self, tasks: Tasks, settings: Any) -> None:
        """Refuse tasks that do not fit, and a stage 2 that would pass a limit."""
        ours = f"{self.n_observations} observations and {self.actions}"
        theirs = f"{count_observations(tasks)} observations and {actions_of(tasks)}"
        require(ours == theirs, f"trained for {ours}, but the tasks have {theirs}")
        kept = settings.test_tasks * (settings.trials + sum(count_weights(self.actor_sizes)))
        require_fits(kept, "test_tasks x (trials + actor weights)", "test fewer tasks at a time")
        held = 3 * self.floats_in_stage_2(horizon_of(tasks), settings)
        require_fits(held, "stage 2 on three tasks", "lower the horizon or the widths")

    def floats_per_task(self, steps: int, judged: int) -> int:
        """Estimate the numbers held to read so many `steps`, and to judge so many states."""
        settings = self.settings
        basic_critic = self.scales.n_inputs + settings.basic_width + 2 * settings.basic_outputs
        meta_critic = settings.embedding + settings.meta_width * settings.meta_depth
        pairs = 3 * steps + judged * self.actions.n_candidates
        critic = pairs * (basic_critic + meta_critic) + 8 * settings.basic_outputs**2
        return 10 * steps * (self.n_observations + settings.task_width) + critic

    def floats_per_actor(self, states: int) -> int:
        return 8 * sum(count_weights(self.actor_sizes)) + 3 * states * sum(self.actor_sizes)

    def floats_in_stage_2(self, horizon: int, settings: Any) -> int:
        replay = min(settings.trials * horizon, Replay.limit) * (2 * self.n_observations + self.actions.size)
        return replay + self.floats_per_task(horizon, 64) + self.floats_per_actor(64)


class Log:
    """Counts the work of stage 1, keeps its history in the learner, and reports its progress."""

    def __init__(self, learner: Learner, updates: int, progress: Progress) -> None:
        require(callable(progress), f"give settings by name: {progress!r} stands where `progress` goes")
        self.learner = learner
        self.progress = progress
        self.began = time.perf_counter()
        self.updates_done = 0
        self.updates_left = updates
        self.losses: list[float] = []
        self.status = Status(0.0)

    def end_update(self, steps: int, loss: Tensor | None = None) -> None:
        if loss is not None:
            require_bounded(loss, "critic")
            self.losses.append(loss.item())
        self.updates_done += 1
        self.updates_left -= 1
        self.learner.train_steps += steps
        self.learner.train_seconds = time.perf_counter() - self.began
        done = self.updates_done / (self.updates_done + self.updates_left)
        self.progress(self.status._replace(done=done))

    def end_round(self, returns: Any) -> None:
        loss = float(np.mean(self.losses)) if self.losses else None
        self.losses = []
        self.status = Status(0.0, loss, float(np.mean(returns)))
        history = self.learner.history
        history.append({"update": self.updates_done, "loss": loss, "return": self.status.mean_return})
        if len(history) > 100:  # drop an entry where they lie closest together
            gaps = np.diff([entry["update"] for entry in history[:-1]])
            del history[1 + gaps.argmin()]


def is_scored(trial: int, budget: int) -> bool:
    return trial < 5 or trial % 5 == 0 or trial == budget


def require_fits(count: int, what: str, remedy: str) -> None:
    require(count <= MAX_FLOATS, f"{what} needs {count:,} numbers, and the limit is {MAX_FLOATS:,}: {remedy}")
