"""Checkpoints of format 1, as today's learners. Their critics give the same k and the same Q."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hmcn_nets import lstm
from hmcn_rollouts import Steps, taken
from hmcn_settings import RETIRED


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of format 1 in the terms of format 2."""
    n_observations, n_actions = saved["shape"]
    settings = dict(saved["settings"])
    retired = {name: settings.pop(name) for name in RETIRED}
    settings["task_width"] = retired["lstm_width"]
    settings |= {"regression": False, "sines": 0, "myopia": 0.0, "kept_states": 0}

    weights = {name.replace("embed.", "embed.0."): tensor for name, tensor in saved["weights"].items()}
    mean = weights["scales.mean"][0]
    spread = weights["scales.spread"][0]
    stop = mean[..., -2]
    weights |= {
        "scales.mean": mean,
        "scales.spread": spread,
        "scales.action_spread": torch.tensor(1 / n_actions if settings["scaled"] else 1.0),
        "scales.gamma": torch.full((1, 1), settings["gamma"]),
        "scales.noise": 2 * spread[..., -1] * (1 - settings["gamma"] * (1 - stop)),
        "scales.stop": stop,
    }
    trained_on = {"seed": settings["seed"], "retired_settings": retired}
    news = {"continuous": False, "trained_on": trained_on, "history": []}
    return saved | news | {"settings": settings, "weights": weights}


def adjust(learner: Any, saved: dict[str, Any]) -> None:
    """Fit a new `learner` to weights that began in format 1, also if they were saved again since."""
    retired = saved["trained_on"].get("retired_settings")
    if retired is None:
        return
    saved["weights"] = learner.state_dict() | saved["weights"]  # what format 1 lacks, it does not use
    if retired["effects"] and hasattr(learner, "lstm"):
        inputs = saved["weights"]["lstm.weight_ih_l0"].shape[1]
        learner.lstm = lstm(inputs, learner.settings.task_width, np.random.default_rng(0))
        learner.trajectory = partial(trajectory_with_effects, learner)


def trajectory_with_effects(critic: Any, steps: Steps) -> Tensor:
    """Return what an LSTM read under the setting `effects`: some products in place of the reward."""
    states, changes, rewards, terminated = critic.scales.standard_columns(steps)
    actions = taken(steps, critic.actions)[:, :, 0] / critic.scales.action_spread
    outcomes = torch.cat([changes, rewards], -1)
    effects = (actions[..., None] * outcomes[..., None, :]).flatten(-2)
    return torch.cat([states, actions, effects, rewards * states, terminated * states, terminated], -1)
