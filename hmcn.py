"""Hierarchical Meta-Critic Networks (Xu, Cao and Chen, IEEE Access 7, 2019), on the CPU.

A critic is trained over a family of tasks, frozen, and then teaches a fresh actor each new task:

    critic = hmcn.meta_train(family)                  # stage 1
    run = hmcn.adapt(critic, family.sample(100, 1))   # stage 2, and the actors' scores
    agent = hmcn.Agent(critic)                        # or stage 2 on one task, in your own loop

This file follows the paper: settings, Figure 3, Eq. 6, 7 and 8, Table 1 and Table 2. It leans on
hmcn_core/episodes.py for playing tasks, and on hmcn_core/nets.py for layers and for `scales`, the
running means and spreads that standardise states and values. The rest of hmcn_core/ is upkeep.
Nothing loops over tasks: they are the first axis of every tensor, and a `Stack` is all their actors.

Shapes: N tasks, T steps, B states, S observations, A actions (or the size of a continuous one),
C candidate actions, D outputs of the basic critic, K entries of the task embedding k.
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

if TYPE_CHECKING or __package__ in (None, "", __name__):
    import hmcn_core as core
else:  # pasted into a package
    from . import hmcn_core as core

__version__ = "0.4.0"
__path__ = [str(Path(__file__).parent)]  # so that `from hmcn import envs` works in a clone too

# -------------------------------------------- Settings --------------------------------------------

setting = core.setting


@dataclass(frozen=True)
class Settings(core.Settings):
    """Each is a keyword and a flag, as are `seed`, `trials`, `test_tasks`, `score_episodes` and `max_steps`.

    A line gives the default, the meaning, the limits (0 to 1 if none), and the value under `preset="paper"`.
    """

    family_tables: ClassVar[tuple] = "settings", "hmcn_settings"

    # Table 1
    updates: int = setting(2200, "updates of the shared nets, M x m", 1, 10**7, paper=20_000)
    actors: int = setting(16, "L, the tasks of a round", 1, 4096)
    life: int = setting(0, "m, the updates of a round, at least an episode's; 0: by horizon", 0, 10**6)
    segment: int = setting(16, "steps of each task in one update", 1, 1024)
    train_tasks: int = setting(0, "fixed pool of training tasks; 0: all are new", 0, 10**6, paper=500)

    # Section IV-A
    actor_width: int = setting(80, "units in each hidden layer of the actor", 1, 1024)
    actor_depth: int = setting(1, "hidden layers of the actor", 1, 8)
    basic_width: int = setting(32, "hidden units of the basic critic", 1, 1024, paper=20)
    basic_outputs: int = setting(16, "outputs of the basic critic", 1, 1024, paper=1)
    task_width: int = setting(48, "hidden units of the task-specified network", 1, 1024, paper=30)
    embedding: int = setting(16, "entries of k", 1, 1024, paper=3)
    meta_width: int = setting(48, "units in each hidden layer of the meta-critic", 1, 1024, paper=80)
    meta_depth: int = setting(2, "hidden layers of the meta-critic", 1, 8)

    # Table 4
    critic_rate: float = setting(0.005, "learning rate of the shared nets", 0, 1e3, paper=1e-4)
    actor_rate: float = setting(0.004, "learning rate of the actors in stage 1", 0, 1e3, paper=1e-4)
    adapt_rate: float = setting(0.01, "learning rate of the actor in stage 2", 0, 1e3, paper=1e-3)
    epsilon: float = setting(0.1, "the exploration rate falls from 1 towards this")
    gamma: float = setting(0.99, "discount factor", 0, 0.9999)

    # What the paper leaves open
    scaled: bool = setting(True, "standardise inputs and values; the LSTM also reads products", paper=False)
    decay: bool = setting(True, "warm the rates up, and end the shared nets' at 0", paper=False)
    sticky: float = setting(0.85, "chance that a random action repeats the last one", paper=0.0)
    adapt_steps: int = setting(32, "updates of the actor each time it is taught", 1, 10**4)

    def fitted_to(self, horizon: int) -> Settings:
        """Settle m, and make a round hold a whole episode."""
        life = self.life or math.ceil(self.round_steps(horizon) / self.segment)
        return self.but(life=max(life, math.ceil(horizon / self.segment)))

    def round_steps(self, horizon: int) -> int:
        """48 episodes give evidence enough, but a round must leave updates for many more."""
        return min(48 * horizon, 640)


# ---------------------------------- Figure 3: the three shared nets ----------------------------------


class HMCN(core.Critic):
    """Q(s, a, k) = meta-critic(basic critic(s, a), k), where k = task-specified network(past steps).

    The fourth net is the actor. Each task has its own: see `Actors`.
    """

    name = "hmcn"
    settings_class: ClassVar[type[Settings]] = Settings
    settings: Settings

    def build(self, rng: Generator) -> None:
        """Table 1, lines 1 and 2."""
        settings = self.settings
        n_pair = self.n_observations + self.actions.size
        hidden = [settings.meta_width] * settings.meta_depth
        self.basic_critic = core.MLP([n_pair, settings.basic_width, settings.basic_outputs], rng)
        self.meta_critic = core.MLP([settings.basic_outputs + settings.embedding, *hidden, 1], rng)

        # The task-specified network is an LSTM and a linear layer. `trajectory` lists its inputs.
        n_effects = self.scales.n_changes + 1  # the change of state, in at most 16 numbers, and the reward
        n_products = self.actions.size * n_effects if settings.scaled else 0
        self.lstm = core.LSTM(n_pair + 2 + n_products, settings.task_width, rng)
        self.embed = core.MLP([settings.task_width, settings.embedding], rng)

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        """Return Q(s, a, k) [N, B, C], of standard states [N, B, S] and encoded actions [..., C, A].

        k is [N, B, K], or [N, 1, K] if it is the same for all states of a task.
        """
        # An MLP reads the concatenation of its arguments.
        basic = self.basic_critic(states[:, :, None], actions / self.scales.action_spread)  # [N, B, C, D]
        q = self.meta_critic(basic, k[:, :, None])  # [N, B, C, 1]
        return self.scales.value(q[..., 0])

    def stage_1(self, family: core.Tasks, progress: core.Progress) -> None:
        Stage1(self).run(family, progress)

    def stage_2(self, n: int, settings: Settings, rng: Generator) -> core.Stage2:
        return Stage2(self, n, settings, rng)


# ------------------------------------- Eq. 6: the task embedding -------------------------------------


class Context:
    """Eq. 6: k(t) = task-specified network({(s, a, r) of the steps before t}), for each of N tasks.

    The paper gives no length for this window, so it holds all of a task's steps, across episodes.
    """

    def __init__(self, critic: HMCN, n: int) -> None:
        self.critic = critic
        self.output = self.cell = torch.zeros(1, n, critic.settings.task_width)  # the LSTM's memory

    def embedding(self) -> Tensor:
        """Return k [N, 1, K], after all the steps that were read."""
        return self.critic.embed(self.output[0, :, None])

    def read(self, steps: core.Steps) -> tuple[Tensor, Tensor]:
        """Read on, and return k(t) and k(t + 1) for each step t, both [N, T, K]."""
        first_k = self.embedding()
        memory = self.output, self.cell
        outputs, (output, cell) = self.critic.lstm.read(self.trajectory(steps), steps.valid, memory)
        next_k = self.critic.embed(outputs)
        k = torch.cat([first_k, next_k[:, :-1]], 1)  # k(t) must not have seen the reward of step t
        self.output = output.detach()  # gradients reach back one segment
        self.cell = cell.detach()
        return k, next_k

    def trajectory(self, steps: core.Steps) -> Tensor:
        """Return what the LSTM reads, [N, T, inputs]: (s, a, r), the termination, and a x (s' - s, r)."""
        scales = self.critic.scales
        states, changes, rewards, terminated = scales.standard_steps(steps)
        actions = self.critic.actions.encode(steps.actions) / scales.action_spread
        inputs = [states, actions, rewards, terminated]
        if self.critic.settings.scaled:  # an LSTM is slow to learn which action had which effect
            effects = torch.cat([changes, rewards], -1)
            products = actions[..., :, None] * effects[..., None, :]
            inputs.append(products.flatten(2))
        return torch.cat(inputs, -1)


# ------------------------------------------ Eq. 7: the actors ------------------------------------------


class Actors:
    """One untrained net from states to actions for each of N tasks, with its optimiser and random actions."""

    def __init__(self, learner: core.Learner, n: int, settings: Settings, rng: Generator) -> None:
        self.space = learner.actions
        self.scales = learner.scales
        self.nets = core.Stack.fresh(learner.actor_sizes(settings), n, self.space, rng)
        self.adam = Adam([self.nets.weights])

        # In one step nothing builds up, so nothing sticks. A random arm is one of the least pulled.
        one_step = learner.horizon == 1
        kind = core.RandomArms if one_step and self.space.discrete else core.RandomActions
        self.random = kind(n, self.space, 0 if one_step else settings.sticky, rng)

    def act(self, epsilon: float, observations: ndarray, playing: ndarray) -> ndarray:
        """Play each actor's policy, or with chance `epsilon` a random action."""
        states = self.scales.standard(torch.from_numpy(observations[:, None]))  # [N, 1, S]
        outputs = self.nets(states)[:, 0].numpy()
        return self.random.mix(self.space.sample(outputs, self.random.rng), epsilon)

    def value(self, q_function: core.QFunction, observations: Tensor) -> Tensor:
        """Return Q(s, pi(s), k) [N, B]. For discrete actions, it is the sum of pi(a|s) Q(s, a, k)."""
        states = self.scales.standard(observations)
        actions, probabilities = self.space.support(self.nets(states))
        return (probabilities * q_function(states, actions)).sum(-1)

    def train(self, q_function: core.QFunction, observations: Tensor, rate: float) -> None:
        """Take one step of Eq. 7: theta = argmax Q(s, pi(s), k). k and the critic are constants here."""
        value = self.value(q_function, observations) / self.scales.value_spread
        loss = -value.mean(1).sum()  # the sum over tasks gives each actor its own gradient
        self.adam.descend(loss, rate)


# -------------------------------------- Eq. 8: the critic's loss --------------------------------------


def critic_loss(
    q_now: core.QFunction, q_next: core.QFunction, actors: Actors, steps: core.Steps, gamma: float
) -> Tensor:
    """Eq. 8: beta, phi, varphi = argmin (Q(s, a, k) - r - gamma Q(s', a', k'))^2, where a' = pi(s').

    The paper prints argmax. `q_now` holds k and `q_next` holds k'. The target is a constant.
    """
    states = actors.scales.standard(steps.states)
    taken = actors.space.encode(steps.actions)[:, :, None]  # [N, T, 1, A]
    q = q_now(states, taken)[..., 0]  # [N, T]
    target = steps.rewards
    if not steps.terminated.all():  # in a bandit, nothing follows any step
        with torch.no_grad():
            next_q = actors.value(q_next, steps.next_states)
        target = steps.rewards + gamma * next_q * ~steps.terminated  # a time limit is no termination
    errors = (q - target) / actors.scales.value_spread
    return errors.square().mean()


# ------------------------------------ Table 1: meta-training ------------------------------------


class Adam(torch.optim.Adam):
    """It treats each weight apart, so stacked actors stay apart. Low momentum follows moving targets."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        tiny = 1e-12  # keeps the moments of dead units out of slow denormal numbers
        super().__init__(parameters, betas=(0.5, 0.99), weight_decay=tiny, fused=True)

    def descend(self, loss: Tensor, rate: float) -> None:
        (group,) = self.param_groups
        group["lr"] = rate
        self.zero_grad()
        loss.backward(inputs=group["params"])  # no other net gets a gradient
        self.step()


class Stage1:
    """Trains the three shared nets on a family of tasks. The numbers are the lines of Table 1."""

    def __init__(self, critic: HMCN) -> None:
        self.critic = critic
        self.settings = critic.settings
        self.rng = critic.settings.rng("stage 1")

    def run(self, family: core.Tasks, progress: core.Progress) -> None:
        settings = self.settings
        optimiser = self.optimiser()
        log = core.Log(self.critic, settings.updates, progress)
        count = math.ceil(settings.updates / settings.life)  # M; the table calls a round an "episode"

        # 3, 4: for episode = 1, ..., M, generate L tasks.
        for pool, task in core.rounds(family, count, settings.actors, settings.train_tasks, self.rng):
            self.start_round()
            self.episodes = core.Episodes(pool, task, self.rng)

            # 6: for step = 1, ..., m. If m does not divide the updates, the first round is the short one.
            remainder = (settings.updates - log.done) % settings.life
            for step in range(remainder or settings.life):
                # 7, 8, 9: sample data from each task. Every batch has all L tasks, side by side.
                # An episode that ends is followed by a new one, so no step here is padding.
                epsilon = settings.epsilon ** (step / settings.life)
                steps = core.rollout(self.episodes, self.policy(epsilon), settings.segment)
                loss = self.learn(steps)  # 10

                # 12, 13, 14: train the meta-critic, the basic critic and the task-specified network.
                optimiser.descend(loss, self.rate(log.done))
                log.end_update(loss)
                self.critic.train_steps += steps.valid.numel()
            log.end_round(self.episodes.mean_return())

    def start_round(self) -> None:
        """5: init L actors."""
        self.actors = Actors(self.critic, self.settings.actors, self.settings, self.rng)
        self.context = Context(self.critic, self.settings.actors)

    def policy(self, epsilon: float) -> core.Policy:
        return partial(self.actors.act, epsilon)

    def learn(self, steps: core.Steps) -> Tensor:
        """Read the steps (Eq. 6), train the actors (Eq. 7), and return the shared nets' loss (Eq. 8)."""
        settings = self.settings
        if settings.scaled:
            self.critic.scales.update(steps, settings.gamma)
        k, next_k = self.context.read(steps)

        # 10: train the corresponding actors.
        self.actors.train(partial(self.critic.evaluate, k.detach()), steps.states, settings.actor_rate)

        q_now = partial(self.critic.evaluate, k)
        q_next = partial(self.critic.evaluate, next_k)
        return critic_loss(q_now, q_next, self.actors, steps, settings.gamma)

    def optimiser(self) -> core.Optimiser:
        return Adam(self.critic.parameters())

    def rate(self, update: int) -> float:
        """Return the shared nets' learning rate."""
        warm_up = (update + 1) / 10
        cool_down = 1.5 * (1 - update / self.settings.updates)
        share = min(1, warm_up, cool_down) if self.settings.decay else 1
        return self.settings.critic_rate * share


# --------------------------------- Table 2: training a new task's actor ---------------------------------


class Stage2(core.Stage2):
    """The frozen critic teaches one fresh actor for each of N new tasks. The numbers are Table 2's lines.

    Line 2, the loop, belongs to the caller, `adapt` or an `Agent`: for each trial, `act` and then `learn`.
    """

    learner: HMCN

    def start(self, n: int) -> None:
        """1: init the actor."""
        self.actors = Actors(self.learner, n, self.settings, self.rng)
        self.context = Context(self.learner, n)
        self.k = self.context.embedding()

    def act(self, observations: ndarray, playing: ndarray) -> ndarray:
        """3: sample a few data from the task. Epsilon falls from 1 over the budget of trials."""
        spent = self.trials / max(1, self.trials, self.settings.trials)
        return self.actors.act(self.settings.epsilon**spent, observations, playing)

    def learn(self, steps: core.Steps) -> None:
        """4: train the actor, on the states of all its trials, with the newest k."""
        super().learn(steps)
        q_function = self.read(steps)
        self.actors.adam.state.clear()  # a new k poses a new problem

        # Eq. 7 fades once an actor is sure. So its rate warms up until each rival action can have had five
        # steps, or at the latest until the last trial.
        warm_up = min(5 * (self.learner.actions.size - 1) / self.learner.horizon, self.settings.trials)
        share = (self.trials / max(self.trials, warm_up)) ** 2 if self.settings.decay else 1
        for _ in range(self.settings.adapt_steps):
            states = self.seen.sample(32, self.rng)  # [N, 32, S]
            self.actors.train(q_function, states, self.settings.adapt_rate * share)

    def read(self, steps: core.Steps) -> core.QFunction:
        """Update k (Eq. 6), and return the critic that teaches."""
        self.context.read(steps)
        self.k = self.context.embedding()
        return partial(self.learner.evaluate, self.teaching_k())  # this is k, unless `diagnose` swaps it

    def taught_actors(self) -> core.Stack:
        return self.actors.nets.unscaled(self.actors.scales)


# ------------------------------------------- The library -------------------------------------------

meta_train = HMCN.trained
STAGE_2 = HMCN.STAGE_2
adapt = core.adapt
Agent = core.Agent
diagnose = core.diagnose
random_scores = core.random_scores
save = core.save
load = core.load

if __name__ == "__main__":
    core.run_command(HMCN.name)
