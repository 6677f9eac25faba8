"""Checkpoints of formats 1 and 2, as today's learners. Their critics give the same k and the same Q.

Those releases had one class, with a switch for each departure from the paper. A critic that used
none of them is HMCN or Meta-Critic. Any other is an `OldCritic`, and its name gains a plus.
"""

from importlib import import_module

import torch
from torch.nn.functional import pad

from .checkpoints import built, kind_of

DEPARTURES = "regression", "guided", "imitate", "orthogonal", "trace", "gap", "myopia", "sines", "effects"


def name_today(name: str, settings: dict) -> str:
    """Return the name that an old learner or result has by its settings."""
    departs = any(map(settings.get, DEPARTURES))
    return name + "+" if departs and name in ("hmcn", "mc", "ac") else name


def rebuild(saved: dict) -> object:
    """Return the learner in an old checkpoint. Settings that are gone move to `trained_on`."""
    if saved["hmcn_format"] == 1:
        upgrade(saved)
    old = saved["trained_on"].get("retired_settings", {}) | saved["settings"]
    if "lstm_width" in old:  # it is of format 1, though it may have been saved again with another default
        old["sines"] = 0
    name = name_today(saved["name"], old)
    departs = name in ("hmcn+", "mc+")  # AC has no weights, so AC+ can only be AC again
    kind = import_module(".old_critic", __package__).OldCritic if departs else kind_of(saved["name"])
    retired = saved["trained_on"]["retired_settings"] = old.copy()
    saved["settings"] = {key: retired.pop(key) for key in kind.settings_class.about() if key in old}
    saved.setdefault("horizon", old["life"] * old["segment"])  # a bound on it
    learner = built(kind, saved)

    weights = saved["weights"]
    if departs:
        learner.take_over(name, weights, old)
        return learner
    if (first := "lstm.weight_ih_l0") in weights:  # it read no products
        weights[first] = pad(weights[first], (0, learner.lstm.input_size - weights[first].shape[1]))
    learner.load_state_dict(weights, strict=False)
    return learner


def upgrade(saved: dict) -> None:
    """Put a checkpoint of format 1 in the terms of format 2."""
    settings = saved["settings"]
    settings.update(task_width=settings["lstm_width"], kept_states=0)
    weights = {name.replace("embed.", "embed.0."): tensor for name, tensor in saved["weights"].items()}
    mean = weights["scales.mean"][0]
    spread = weights["scales.spread"][0]
    weights |= {
        "scales.mean": mean,
        "scales.spread": spread,
        "scales.action_spread": torch.tensor(1 / saved["shape"][1] if settings["scaled"] else 1.0),
        "scales.noise": 2 * spread[..., -1] * (1 - settings["gamma"] * (1 - mean[..., -2])),
        "notes.own_units": False,
    }
    saved.update(weights=weights, continuous=False, trained_on={"seed": settings["seed"]}, history=[])
