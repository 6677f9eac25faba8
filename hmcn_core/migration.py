"""Checkpoints of formats 1 and 2, as today's learners. Their critics give the same k and the same Q.

Those releases had one class, with a switch for each departure from the paper. A critic that used
none of them is HMCN or Meta-Critic. Any other is an `OldCritic`, and its name gains a plus.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

import torch
from torch import nn

from .checkpoints import built, kind_of

DEPARTURES = "regression", "guided", "imitate", "orthogonal", "trace", "gap", "myopia", "sines", "effects"


def name_today(name: str, settings: dict[str, Any]) -> str:
    """Return the name that an old learner or result has by its settings."""
    departs = any(settings.get(departure) for departure in DEPARTURES)
    return name + "+" if departs and name in ("hmcn", "mc", "ac") else name


def rebuild(saved: dict[str, Any]) -> Any:
    """Return the learner in an old checkpoint. Settings that are gone move to `trained_on`."""
    if saved["hmcn_format"] == 1:
        saved = upgrade(saved)
    old = saved["trained_on"].get("retired_settings", {}) | saved["settings"]
    name = name_today(saved["name"], old)
    departs = name in ("hmcn+", "mc+")  # AC has no weights, so AC+ can only be AC again
    kind = import_module(".old_critic", __package__).OldCritic if departs else kind_of(saved["name"])
    known = kind.settings_class.about()
    settings = {key: value for key, value in old.items() if key in known}
    retired = {key: value for key, value in old.items() if key not in known}
    news = {"settings": settings, "trained_on": saved["trained_on"] | {"retired_settings": retired}}
    learner = built(kind, {"horizon": old["life"] * old["segment"]} | saved | news)  # a bound on the horizon

    weights = saved["weights"]
    if departs:
        return learner.take_over(name, weights, old)
    fitted = learner.state_dict()
    for key in fitted.keys() & weights.keys():
        missing = fitted[key].shape[-1] - weights[key].shape[-1] if key == "lstm.weight_ih_l0" else 0
        fitted[key] = (
            nn.functional.pad(weights[key], (0, missing)) if missing else weights[key]
        )  # no products
    learner.load_state_dict(fitted)
    return learner


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of format 1 in the terms of format 2."""
    n_observations, n_actions = saved["shape"]
    settings = saved["settings"] | {"task_width": saved["settings"]["lstm_width"], "kept_states": 0}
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
        "scales.frequencies": torch.empty(n_observations, 0),
        "scales.phases": torch.empty(0),
        "notes.states": torch.empty(0, n_observations),
        "notes.own_units": torch.tensor(False),
    }
    news = {"continuous": False, "trained_on": {"seed": settings["seed"]}, "history": []}
    return saved | news | {"settings": settings, "weights": weights}
