"""A critic of format 1 or 2 that departed from the paper. It keeps its nets, and teaches as HMCN+ does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .episodes import Steps
from .nets import LSTM, MLP

if TYPE_CHECKING or __package__ == "hmcn_core":
    import hmcn
    import hmcn_plus as plus
else:  # pasted into a package
    from .. import hmcn
    from .. import hmcn_plus as plus


class OldCritic(plus.HMCNPlus):
    """Its task-specified network is a regression or an LSTM. As "mc+", it has no basic critic in between."""

    old: dict[str, Any]  # the settings of its release
    old_weights: dict[str, Tensor]

    def take_over(self, name: str, weights: dict[str, Tensor], old: dict[str, Any]) -> OldCritic:
        def part(prefix: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
            }

        def mlp(prefix: str) -> MLP:
            layers = part(prefix)
            shapes = [tensor.shape for tensor in layers.values() if tensor.ndim == 2]
            net = MLP([shapes[0][1], *(shape[0] for shape in shapes)], rng)
            net.load_state_dict(layers)
            return net

        rng = np.random.default_rng(0)
        vars(self).update(name=name, old=old, old_weights=weights)
        scales = part("scales.")
        self.scales.load_state_dict(scales, strict=False)
        self.frequencies = scales["frequencies"]
        self.phases = scales["phases"]
        self.stretch = 1 / (1 - old["gap"] * (1 - scales["stop"][0, 0]))
        self.values = torch.cat([scales["mean"][..., -1], scales["spread"][..., -1], scales["noise"]])
        self.kept_states = weights["notes.states"]
        self.even.fill_(False)

        self.meta_critic = mlp("meta_critic.")
        if name == "hmcn+" or old.get("regression"):
            self.basic_critic = mlp("basic_critic." if name == "hmcn+" else "basic_critic.net.")
        if old.get("regression"):
            self.summary = mlp("regression.summary.")
        else:
            self.embed = mlp("embed.")
            self.lstm = LSTM(weights["lstm.weight_ih_l0"].shape[1], old["task_width"], rng)
            self.lstm.load_state_dict(part("lstm."))
        return self.requires_grad_(False)

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        return self.old_weights

    def judge(self, k: Tensor, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = (*states.shape[:2], actions.shape[-2], -1)
        pair = self.with_sines(states), actions / self.scales.action_spread
        inputs = (
            self.basic(states, actions)
            if self.name == "hmcn+"
            else torch.cat([x.expand(shape) for x in pair], -1)
        )
        mean, spread, _ = self.values
        if not self.old.get("regression"):
            return mean + spread * self.meta_critic(inputs, k[:, :, None]), inputs, inputs
        features, usual = self.basic(states, actions).tensor_split([-self.n_outcomes], -1)
        summary, weights = k.tensor_split([self.settings.embedding], -1)
        outcomes = usual + features @ weights.unflatten(-1, (-1, self.n_outcomes))
        reward = outcomes[..., -2:-1] * self.scales.reward_spread * self.stretch
        q = mean + spread * self.meta_critic(inputs, outcomes, summary[:, :, None]) + reward
        return q, features, outcomes

    def fines_in_q(self, k: Tensor, actions: Tensor) -> Tensor:
        return k.new_zeros(len(k), 1, 1)

    def new_context(self, n: int) -> Any:
        context = OldRegression(self, n) if self.old.get("regression") else OldLSTM(self, n)
        context.units = OldUnits(self, n) if self.old_weights["notes.own_units"] else plus.Units(self, n)
        return context


class OldUnits(plus.Units):
    def update(self, steps: Steps) -> Steps:
        super().update(steps)
        self.unit = self.largest.clamp(min=1e-30)
        return steps


class OldRegression(plus.Context):
    def embedding(self) -> Tensor:
        return super().embedding()[..., :-1]


class OldLSTM(hmcn.Context):
    """It also sums the Gram matrix that the bonus of HMCN+ needs."""

    critic: OldCritic
    units: plus.Units

    def __init__(self, critic: OldCritic, n: int) -> None:
        super().__init__(critic, n)
        n_features = critic.meta_critic.weights[0].shape[1] - critic.settings.embedding
        self.gram = torch.eye(n_features, dtype=torch.float64).repeat(n, 1, 1)

    def read(self, steps: Steps) -> tuple[Tensor, Tensor]:
        critic = self.critic
        taken = critic.actions.encode(steps.actions)[:, :, None]
        _, features, _ = critic.judge(self.embedding(), critic.scales.standard(steps.states), taken)
        rows = features[:, :, 0].double() * steps.valid[..., None]
        self.gram += rows.mT @ rows
        return super().read(steps._replace(rewards=steps.rewards / self.units.unit))

    def trajectory(self, steps: Steps) -> Tensor:
        scales = self.critic.scales
        columns = scales.standard(scales.columns(steps))
        states, effects, terminated = columns.split([scales.size, scales.size + 1, 1], -1)
        rewards = effects[..., -1:]
        actions = self.critic.actions.encode(steps.actions) / scales.action_spread
        if not self.critic.old.get("effects"):
            return torch.cat([states, actions, rewards, terminated], -1)
        products = (actions[..., None] * effects[..., None, :]).flatten(2)
        return torch.cat([states, actions, products, rewards * states, terminated * states, terminated], -1)
