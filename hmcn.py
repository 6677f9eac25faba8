"""Hierarchical Meta-Critic Networks (Xu, Cao and Chen, IEEE Access 7, 2019), on the CPU.

A critic is trained over a family of tasks, frozen, and then teaches a fresh actor each new task:

    critic = hmcn.meta_train(family)                  # stage 1
    run = hmcn.adapt(critic, family.sample(100, 1))   # stage 2, and the actors' scores

This file follows the paper: settings, Figure 3, Eq. 6, 7 and 8, Table 1 and Table 2. Read it first
as `preset="paper"` runs it. Then `regression`, `guided` and `imitate` are off, and each call to
`departures` leaves things as they are. The default departs from the paper in these groups:

    sizes        more outputs of the basic critic and of k, other widths, more and always new tasks
    inputs       observations, rewards and values are standardised, and states come with sines
    inference    in the LSTM's place, a linear regression fits the outcomes of past steps (reward,
                 change of state, termination) to the basic critic's outputs. k holds that fit,
                 and its error on rewards and changes of state is added to Eq. 8
    targets      Eq. 8's target looks several steps ahead, and widens the gaps between actions
    optimiser    far fewer and larger steps, orthogonalised and on a schedule
    exploration  the critic itself plays, with a bonus for novelty, so stage 1 trains no actors
    teaching     the actor imitates the critic's better actions, also on states kept from stage 1

A `Stack` is N small nets that run side by side. A `QFunction` is `HMCN.evaluate` with k filled in, and
its `Evaluation` holds Q. The `Player` is whoever gathers the data: in the paper, the actors.

Shapes: N tasks, T steps, B states, S observations, A actions (or the size of a continuous one),
C candidate actions, D outputs of the basic critic, K entries of the task embedding k.
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import hmcn_departures as departures
import hmcn_files
import hmcn_parts as parts
from hmcn_files import save
from hmcn_nets import Adam, Stack, lstm, mlp, run_lstm
from hmcn_parts import Evaluation, QFunction, Snapshot, use_one_core
from hmcn_rollouts import (
    Actions,
    Array,
    Discrete,
    Episodes,
    NewTasks,
    Policy,
    Steps,
    Tasks,
    require,
    rollout,
    taken,
)
from hmcn_scales import Scales
from hmcn_scoring import STAGE_2, adapt, diagnose, random_scores
from hmcn_settings import CheckedSettings, group

__all__ = ["meta_train", "adapt", "diagnose", "random_scores", "save", "load", "use_one_core", "STAGE_2"]
__version__ = "0.2.0"
__path__ = [str(Path(__file__).parent)]  # so that `from hmcn import envs` works in a clone too

# -------------------------------------------- Settings --------------------------------------------

budget = group("budgets")
size = group("sizes")
inputs = group("inputs")
inference = group("inference")
targets = group("targets")
optimiser = group("optimiser")
exploration = group("exploration")
teaching = group("teaching")


@dataclass(frozen=True)
class Settings(CheckedSettings):
    """Each setting is a keyword and a flag, as is `seed`.

    Each line gives the default, the meaning and the limits (0 to 1 if none). `paper=` is the value
    under that preset, where it differs. docs/method.md says which of those the paper leaves open.
    """

    updates: int = budget(650, "updates of the shared nets, M x m", 1, 10**7, paper=20_000)
    max_steps: int = budget(10**7, "cap on the environment steps of stage 1", 1, 10**12)
    trials: int = budget(10, "pulls or episodes allowed on a new task", 0, 10**4)
    test_tasks: int = budget(100, "new tasks to test on", 1, 10**6)
    score_episodes: int = budget(5, "episodes behind each score of each task", 1, 100)

    train_tasks: int = size(0, "fixed pool of training tasks; 0: all are new", 0, 10**6, paper=500)
    actors: int = size(64, "L, the tasks of a round (Table 1, line 3)", 1, 4096, paper=16)
    life: int = size(0, "m, the updates of a round, at least an episode's; 0: by horizon", 0, 10**6)
    segment: int = size(16, "steps of each task in one update", 1, 1024)
    actor_width: int = size(80, "units in each hidden layer of the actor", 1, 1024)
    actor_depth: int = size(1, "hidden layers of the actor", 1, 8)
    basic_width: int = size(64, "hidden units of the basic critic", 1, 1024, paper=20)
    basic_outputs: int = size(44, "outputs of the basic critic; `regression` adds some", 1, 1024, paper=1)
    task_width: int = size(64, "hidden units of the task-specified network", 1, 1024, paper=30)
    embedding: int = size(32, "entries of k; `regression` adds its weights", 1, 1024, paper=3)
    meta_width: int = size(64, "units in each hidden layer of the meta-critic", 1, 1024, paper=80)
    meta_depth: int = size(2, "hidden layers of the meta-critic", 1, 8)

    scaled: bool = inputs(True, "standardise observations, rewards and values", paper=False)
    sines: int = inputs(32, "fixed random sines of the state that a critic reads", 0, 1024, paper=0)

    regression: bool = inference(True, "infer the task by regression, not by an LSTM", paper=False)

    gamma: float = targets(0.99, "discount factor, at most", 0, 0.9999)
    myopia: float = targets(5.0, "lowers gamma towards 0.9 if time runs out often", 0, 100, paper=0.0)
    trace: float = targets(0.8, "lambda of the targets; 0: one step", paper=0.0)
    gap: float = targets(0.95, "share of the advantage added to targets", 0, 0.99, paper=0.0)

    critic_rate: float = optimiser(0.016, "learning rate of the shared nets", 0, 1e3, paper=1e-4)
    actor_rate: float = optimiser(0.01, "rate of the actors of stage 1, unless `guided`", 0, 1e3, paper=1e-4)
    momentum: float = optimiser(0.3, "Adam's beta 1", 0, 0.999, paper=0.9)
    orthogonal: bool = optimiser(True, "orthogonalise the shared nets' steps", paper=False)
    decay: bool = optimiser(True, "raise the rates in short runs, and end them at 0", paper=False)

    epsilon: float = exploration(0.1, "exploration rate at the end of a round, from 1")
    sticky: float = exploration(0.5, "chance that a random action repeats the last one", paper=0.0)
    guided: bool = exploration(True, "the critic plays, not the actors", paper=False)
    curiosity: float = exploration(2.5, "the critic's bonus for novelty; less favours earning", 0, 1e3)

    adapt_steps: int = teaching(0, "updates each time an actor is taught; 0: by horizon", 0, 10**4, paper=32)
    adapt_rate: float = teaching(0.03, "learning rate of the actor in stage 2", 0, 1e3, paper=1e-3)
    imitate: bool = teaching(True, "train the actor by cross-entropy, not by Eq. 7", paper=False)
    kept_states: int = teaching(2048, "states of stage 1 that also serve for teaching", 0, 4096, paper=0)

    def fitted_to(self, horizon: int) -> Any:
        """Settle the settings that were left at 0, and make a round hold a whole episode."""
        # A round should give evidence enough, yet leave updates for many rounds.
        steps = min(max(16 * horizon, 64), 320)  # of 16 episodes, within limits
        life = self.life or math.ceil(steps / self.segment)
        life = max(life, math.ceil(horizon / self.segment))

        # An actor that chooses only once cannot pile up its errors, so it needs less teaching.
        adapt_steps = self.adapt_steps or (16 if horizon == 1 else 64)
        return replace(self, life=life, adapt_steps=adapt_steps)


# ---------------------------------- Figure 3: the three shared nets ----------------------------------


class HMCN(parts.Learner):
    """Q(s, a, k) = meta-critic(basic critic(s, a), k), where k = task-specified network(past steps).

    The fourth net is the actor. Each task has its own: see `Actors`.
    """

    name = "hmcn"
    Settings = Settings

    def __init__(self, n_observations: int, actions: Actions, settings: Any) -> None:
        super().__init__(n_observations, actions, settings)
        rng = settings.rng("first weights")

        # The basic critic.
        self.basic_critic, n_basic = self.make_basic_critic(rng)

        # The task-specified network, which is an LSTM in the paper.
        n_task = settings.embedding
        self.regression = None
        if settings.regression:
            self.regression = departures.Regression(self.scales, n_basic, rng)
            n_task += self.regression.n_outcomes
        else:
            n_step = n_observations + actions.size + 2  # see `trajectory`
            self.lstm = lstm(n_step, settings.task_width, rng)
            self.embed = mlp([settings.task_width, settings.embedding], rng)

        # The meta-critic.
        hidden = [settings.meta_width] * settings.meta_depth
        self.meta_critic = mlp([n_basic + n_task, *hidden, 1], rng)

        self.notes = departures.Notes(n_observations, settings)  # for `scaled` and `kept_states`

    def make_basic_critic(self, rng: Generator) -> tuple[nn.Module, int]:
        """Return the basic critic and the number of its outputs. The MC baseline overrides this."""
        sizes = [self.scales.n_inputs, self.settings.basic_width, self.settings.basic_outputs]
        if self.settings.regression:
            sizes[-1] += departures.count_outcomes(self.scales)
        return mlp(sizes, rng), sizes[-1]

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Evaluation:
        """Return Q(s, a, k) [N, B, C], of standard states [N, B, S] and encoded actions [..., C, A].

        k is [N, B, K], or [N, 1, K] if it is the same for all states of a task.
        """
        pairs = self.scales.inputs(states, actions)  # [N, B, C, inputs]
        basic = self.basic_critic(pairs)  # [N, B, C, D]
        if self.regression:
            return self.regression.evaluate(self.meta_critic, basic, k, self.scales)  # a departure
        k = k[:, :, None].expand(*basic.shape[:3], -1)  # [N, B, C, K]
        q = self.meta_critic(torch.cat([basic, k], -1))  # [N, B, C, 1]
        return Evaluation(self.scales.value(q[..., 0]), basic)

    def forward(self, states: Tensor, k: Tensor, actions: Tensor | None = None) -> Tensor:
        """Return Q [N, ..., C] of `actions` [C, A], by default of every discrete action.

        `states` [N, ..., S] are in standard units, as `scales.standard(observations)` gives them.
        """
        if actions is None:
            require(isinstance(self.actions, Discrete), "give the continuous actions to judge, as [C, A]")
            actions = torch.eye(self.actions.size)
        shape = (*states.shape[:-1], -1)
        k = k.expand(shape).flatten(1, -2)  # [N, B, K]
        states = states.flatten(1, -2)  # [N, B, S]
        return self.evaluate(k, states, actions).q.view(shape)

    def trajectory(self, steps: Steps) -> Tensor:
        """Return what the LSTM reads: the (s, a, r) of Eq. 6, and whether each step terminated."""
        states, _, rewards, terminated = self.scales.standard_columns(steps)
        actions = taken(steps, self.actions)[:, :, 0] / self.scales.action_spread
        return torch.cat([states, actions, rewards, terminated], -1)  # [N, T, S + A + 2]

    def new_context(self, n: int) -> Context | departures.RegressionContext:
        if self.regression:
            return departures.RegressionContext(self, n)
        return Context(self, n)

    def stage_2(self, new: NewTasks, settings: Any, rng: Generator, shuffled: bool) -> Iterator[Snapshot]:
        return train_new_actors(self, new, settings, rng, shuffled)


# ------------------------------------- Eq. 6: the task embedding -------------------------------------


class Context:
    """Eq. 6: k(t) = task-specified network({(s, a, r) of the steps before t}), for each of N tasks.

    The paper gives no length for this window, so it holds all of a task's steps, across episodes.
    """

    def __init__(self, critic: HMCN, n: int) -> None:
        self.critic = critic
        self.output = torch.zeros(1, n, critic.settings.task_width)  # the LSTM's memory has two parts
        self.cell = torch.zeros(1, n, critic.settings.task_width)

    def embedding(self) -> Tensor:
        """Return k [N, 1, K], after all the steps that were read."""
        return self.critic.embed(self.output[0, :, None])

    def read(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """Read on, and return k(t) and k(t + 1) for each step t, both [N, T, K]."""
        first_k = self.embedding()
        trajectory = self.critic.trajectory(steps)
        memory = (self.output, self.cell)
        outputs, (output, cell) = run_lstm(self.critic.lstm, trajectory, steps.valid, memory)
        next_k = self.critic.embed(outputs)
        k = torch.cat([first_k, next_k[:, :-1]], 1)  # k(t) must not have seen the reward of step t
        self.output = output.detach()  # gradients reach back one segment
        self.cell = cell.detach()
        return k, next_k


# -------------------------------------- Eq. 7: the actor's loss --------------------------------------


def policy_value(actors: Stack, q_function: QFunction, states: Tensor) -> Tensor:
    """Return Q(s, pi(s), k) [N, B]. For discrete actions, it is the sum of pi(a|s) Q(s, a, k)."""
    outputs = actors(states)  # [N, B, A]
    actions, probabilities = actors.actions.support(outputs)
    q = q_function(states, actions).q  # [N, B, C]
    return (probabilities * q).sum(-1)


def actor_loss(actors: Stack, q_function: QFunction, states: Tensor) -> Tensor:
    """Eq. 7: theta = argmax Q(s, pi(s), k). The sum over tasks gives each actor its own gradient."""
    value = policy_value(actors, q_function, states)  # [N, B]
    return -value.mean(1).sum()


class Actors:
    """One fresh actor for each of N tasks, with its optimiser."""

    def __init__(self, learner: parts.Learner, n: int, scales: Scales, settings: Any, rng: Generator) -> None:
        self.nets = Stack.fresh(learner.actor_sizes, n, learner.actions, rng)
        self.adam = Adam([self.nets.weights], settings.momentum)
        self.random = parts.RandomActions(n, learner.actions, settings.sticky, rng)
        self.scales = scales
        self.settings = settings
        self.rng = rng

    def exported(self) -> Stack:
        """Return a copy of the actors that takes raw observations."""
        return self.nets.unscaled(self.scales)

    def policy(self, q_function: QFunction, epsilon: float) -> Policy:
        """Return the actors' epsilon-greedy policy, which does not ask the critic."""
        own_policy = self.exported().policy(self.rng)

        def act(states: Array, playing: Array) -> Array:
            actions, _ = self.random.mix(own_policy(states, playing), epsilon)
            return actions

        return act

    def value(self, q_function: QFunction, states: Tensor, hints: Tensor) -> Tensor:
        """Return Eq. 8's Q(s', a', k'). Only the other Player, departures.Explorer, needs `hints`."""
        return policy_value(self.nets, q_function, states)

    def train(self, q_function: QFunction, states: Tensor, rates: Sequence[float]) -> None:
        """Take a step of Eq. 7, or of imitation, at each rate. k and the critic are constants here."""
        states = self.scales.standard(states)
        if self.settings.imitate:
            departures.imitate(self.nets, self.adam, q_function, states, rates)
        else:
            for rate in rates:
                self.adam.descend(actor_loss(self.nets, q_function, states), rate)
        parts.require_bounded(self.nets.weights.abs().max(), "actor")


Player = Actors | departures.Explorer  # in the paper the actors gather the data; with `guided`, the critic

# -------------------------------------- Eq. 8: the critic's loss --------------------------------------


def critic_loss(critic: Any, player: Player, steps: Steps, k: Tensor, next_k: Tensor) -> Tensor:
    """Eq. 8: beta, phi, varphi = argmin (Q(s, a, k) - r - gamma Q(s', a', k'))^2.

    The paper prints argmax. a' is the action of whoever plays, and the target is a constant.
    """
    scales = critic.scales
    states = scales.standard(steps.states)
    evaluation = critic.evaluate(k, states, taken(steps, critic.actions))
    q = evaluation.q[..., 0]  # [N, T]

    target = steps.rewards
    if not steps.terminated.all():  # in a bandit, nothing follows any step
        with torch.no_grad():
            next_states = scales.standard(steps.next_states)
            hints = steps.actions.roll(-1, 1)  # where to seek the best continuous action; any would do
            next_q = player.value(partial(critic.evaluate, next_k), next_states, hints)  # [N, T]
            target = steps.rewards + scales.gamma * next_q * ~steps.terminated
            # `gap` and `trace` change this target.
            target = departures.sharpen(target, q, next_q, critic, player, steps, k)

    errors = (q - target) / scales.value_spread
    loss = errors.square().mean()
    return loss + departures.prediction_loss(evaluation, steps, scales)  # 0 without `regression`


# ------------------------------------ Table 1: meta-training ------------------------------------


@parts.library_call()
def meta_train(
    family: Tasks, *, kind: type[HMCN] = HMCN, progress: parts.Progress = parts.ignore, **overrides: Any
) -> HMCN:
    """Stage 1: train the three shared nets on a family of tasks, and return them frozen.

    `overrides` are a `preset` and fields of Settings. The numbers below are the lines of Table 1.
    """
    critic = kind.untrained(family, **overrides)  # 1, 2: init the shared nets
    settings = critic.settings
    rng = settings.rng("stage 1")
    adam = Adam(critic.parameters(), settings.momentum, settings.orthogonal)
    log = parts.Log(critic, settings.updates, progress)
    n = settings.actors  # L
    rounds = math.ceil(settings.updates / settings.life)  # M; the table calls a round an "episode"
    pool = family.sample(settings.train_tasks or rounds * n, rng)
    make_player = departures.Explorer if settings.guided else Actors
    departures.survey(critic, pool, rng)  # with `scaled`, some random play sets the first scales

    for i in range(rounds):  # 3: for episode = 1, ..., M
        task = np.arange(i * n, (i + 1) * n) % len(pool)  # 4: generate L tasks
        player = make_player(critic, n, critic.scales, settings, rng)  # 5: init L actors
        context = critic.new_context(n)
        units = departures.RewardUnits(critic)  # with `scaled`, evens out tasks that pay unequally

        # 50 updates with m = 20 make rounds of 10, 20 and 20, so that the last ends at a low epsilon.
        length = log.updates_left % settings.life or settings.life

        with Episodes(pool, task, rng) as episodes:
            for step in range(length):  # 6: for step = 1, ..., m
                # 7, 8, 9: sample data from each task. Every batch has all L tasks, side by side.
                epsilon = settings.epsilon ** (step / settings.life)
                q_function = partial(critic.evaluate, context.embedding())
                policy = player.policy(q_function, epsilon)
                steps = rollout(episodes, policy, settings.segment, restart=True)
                steps = units.convert(steps)
                departures.take_notes(critic, steps, rng)  # updates the scales and the kept states
                k, next_k = context.read(steps)  # Eq. 6
                loss = critic_loss(critic, player, steps, k, next_k)  # Eq. 8

                # 10: train the corresponding actors (Eq. 7), unless the critic plays in their place.
                if isinstance(player, Actors):
                    q_function = partial(critic.evaluate, k.detach())
                    player.train(q_function, steps.states, [settings.actor_rate])

                # 12, 13, 14: train the meta-critic, the basic critic and the task-specified network.
                rate = departures.critic_rate(log.updates_done, settings)  # constant without `decay`
                adam.descend(loss, rate)
                log.end_update(steps.valid.numel(), loss)
        log.end_round(episodes.finished_returns or episodes.returns)

    return critic.requires_grad_(False)


# --------------------------------- Table 2: training a new task's actor ---------------------------------


def train_new_actors(
    critic: HMCN, new: NewTasks, settings: Settings, rng: Generator, shuffled: bool = False
) -> Iterator[Snapshot]:
    """Stage 2: the frozen critic teaches one fresh actor for each of N new tasks.

    `adapt` runs this, and scores the actors that it yields. The numbers are the lines of Table 2.
    """
    actors = Actors(critic, new.n, critic.scales, settings, rng)  # 1: init the actor
    player = choose_player(critic, new.n, actors)
    context = critic.new_context(new.n)
    units = departures.RewardUnits(critic)
    seen = parts.Replay(new.n, settings.trials * new.horizon, critic.n_observations)
    k = context.embedding()
    yield Snapshot(actors.exported(), k[:, 0])

    for trial in range(1, settings.trials + 1):  # 2: for step = 1, ..., m, where m is `trials`
        # 3: sample a few data from the task, here one episode.
        epsilon = 0.0  # a trained critic explores well enough by its bonus
        if player is actors:
            epsilon = trial_epsilon(trial, settings)
        policy = player.policy(partial(critic.evaluate, k), epsilon)
        steps = new.trial(policy)
        seen.add(steps.states, steps.valid)
        context.read(units.convert(steps))  # Eq. 6
        k = context.embedding()

        # 4: train the actor (Eq. 7). One that does not play can wait until it is scored.
        scored = parts.is_scored(trial, settings.trials)
        if scored or player is actors:
            teaching_k = k.roll(1, 0) if shuffled else k  # `diagnose` hands each actor another task's k
            teach(actors, partial(critic.evaluate, teaching_k), seen, critic.notes.states)
        if scored:
            yield Snapshot(actors.exported(), k[:, 0])


def choose_player(learner: parts.Learner, n: int, actors: Actors) -> Player:
    """Return who plays the trials of stage 2."""
    if actors.settings.guided:
        return departures.Explorer(learner, n, actors.scales, actors.settings, actors.rng)
    return actors


def trial_epsilon(trial: int, settings: Settings, over: int = 10) -> float:
    """Return Table 4's exploration rate, which falls from 1. The paper's tasks have ten trials."""
    return settings.epsilon ** min(1, (trial - 1) / over)


def teach(actors: Actors, q_function: QFunction, seen: parts.Replay, kept_states: Tensor) -> None:
    """Train the actors for `adapt_steps` steps, on their own trials' states and any `kept_states`."""
    settings = actors.settings
    rates = departures.falling_rates(settings.adapt_rate, settings.adapt_steps, settings)
    for first in range(0, len(rates), 8):  # each batch of 64 states serves 8 steps
        states = seen.sample(64, actors.rng)  # [N, B, S]
        states = departures.with_kept_states(states, kept_states, actors.rng)
        states = parts.distinct(states)
        actors.train(q_function, states, rates[first : first + 8])


# ------------------------------------- Checkpoints and the command -------------------------------------


def load(path: str | Path) -> HMCN:
    """Read a critic that `save` wrote. No code in the file is run."""
    return hmcn_files.load(path, [HMCN])


if __name__ == "__main__":
    from hmcn.commands.single import main

    main()
