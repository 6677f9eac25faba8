"""Stage 2 on one live task, in the user's own loop or from a log."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from .episodes import Array, Steps, require
from .learner import Critic
from .nets import library_call

PLAYING = np.ones(1, bool)


class Agent:
    """Learns one new task from the steps that it is shown. The critic stays frozen.

    Observations and actions are those of a family's `observe` and `step`, for one row. `overrides` are
    settings of stage 2, such as `seed`. It can be pickled at any time.
    """

    @library_call()
    def __init__(self, critic: Critic, **overrides: Any) -> None:
        require(isinstance(critic, Critic), "an Agent needs a trained HMCN, HMCN+ or Meta-Critic")
        settings = critic.stage_2_settings(overrides | {"test_tasks": 1})
        self.critic = critic
        self.stage_2 = critic.stage_2(1, settings, settings.rng("stage 2"))
        self.trial: list = []  # the steps that are not learned yet
        self.askers: set = set()  # `explore` of the `act` before each; None if there was none
        self.asker: bool | None = None

    @library_call()
    def act(self, observation: ArrayLike, explore: bool = True) -> Any:
        """Return an action that explores, or else the best one: an int, or an array from -1 to 1."""
        state = checked("observation", observation, self.critic.n_observations)

        # An unfinished episode counts at once if it is a log, or if exploring is over and that is free.
        done_exploring = True in self.askers and not explore and not self.stage_2.counts_trials
        if None in self.askers or done_exploring:
            self.end_trial()
        self.asker = explore
        with torch.no_grad():
            actions = self.stage_2.act(state, PLAYING) if explore else self.stage_2.best_actions(state)
        return actions[0].copy() if actions.ndim == 2 else actions.item()

    def observe(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Take in one step of anyone's policy. Each episode is a trial, or each horizon of a longer one."""
        size = self.critic.n_observations
        terminal = checked_choice("terminated", terminated, 2) > 0
        ended = terminal | (checked_choice("truncated", truncated, 2) > 0)
        step = (
            checked("observation", observation, size),
            self.checked_action(action),
            checked("reward", reward, 1)[0],
            checked("next_observation", next_observation, size),
        )
        self.trial.append((*step, terminal, ended, PLAYING))
        self.askers.add(self.asker)
        self.asker = None
        if ended or len(self.trial) == self.critic.horizon:
            self.end_trial()

    @library_call()
    def actor(self) -> nn.Sequential:
        """Return the actor as plain torch, taught by all that was observed."""
        if self.trial:
            self.end_trial()
        return self.stage_2.taught_actors().module(0)

    @library_call()
    def end_trial(self) -> None:
        self.stage_2.learn(Steps.of(self.trial))
        self.trial = []
        self.askers = set()

    def checked_action(self, action: ArrayLike) -> Array:
        actions = self.critic.actions
        if actions.discrete:
            return checked_choice("action", action, actions.size)
        numbers = checked("action", action, actions.size)
        require(abs(numbers).max() <= 1, f"action must be from -1 to 1, not {numbers[0]}")
        return numbers


def checked(name: str, value: ArrayLike, size: int) -> Array:
    """Return a copy of `size` finite numbers, as [1, size]."""
    if isinstance(value, torch.Tensor):
        value = value.tolist()
    try:
        numbers = np.array(value, np.float32, ndmin=1)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, not {value!r}") from None
    require(numbers.shape == (size,), f"{name} has shape {numbers.shape}, not ({size},)")
    require(np.isfinite(numbers).all(), f"{name} is NaN or infinite")
    return numbers[None]


def checked_choice(name: str, value: ArrayLike, count: int) -> Array:
    """Return one of the whole numbers below `count`, as [1]."""
    number = checked(name, value, 1)[0]
    require(number in range(count), f"{name} must be a whole number from 0 to {count - 1}, not {value!r}")
    return number.astype(int)
