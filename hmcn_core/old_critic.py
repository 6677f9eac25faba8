"""A critic of format 1 or 2 that departed from the paper. It keeps its nets, and teaches as HMCN+ does."""

import re
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .episodes import Steps
from .nets import LSTM, MLP

if TYPE_CHECKING or __package__ == "hmcn_core":
    import hmcn_plus as plus
else:  # pasted into a package
    from .. import hmcn_plus as plus

OLD_PREFIXES = r"regression\.|net\.|scales\.(?=frequencies|phases)"


class OldCritic(plus.HMCNPlus):
    """Its task-specified network is a regression or an LSTM. As "mc+", it has no basic critic in between."""

    def take_over(self, name: str, weights: dict, old: dict) -> None:
        """Build the nets that `weights` describe, under the settings of their release."""
        vars(self).update(name=name)
        self.old = old
        self.old_weights = weights
        weights = {re.sub(OLD_PREFIXES, "", key).replace("notes.", "kept_"): weights[key] for key in weights}
        rng = self.settings.rng("first weights")
        for net in "basic_critic", "meta_critic", "summary", "embed":
            if shapes := [weights[key].shape for key in weights if re.match(net + ".*weight", key)]:
                outputs, inputs = zip(*shapes)
                setattr(self, net, MLP([inputs[0], *outputs], rng))
        if not old.get("regression"):
            self.lstm = LSTM(weights["lstm.weight_ih_l0"].shape[1], old["task_width"], rng)
        self.load_state_dict(weights, strict=False)
        self.requires_grad_(False)
        self.stretch = 1 / (1 - old["gap"] * (1 - self.scales.stop))
        mean = self.scales.mean[..., -1]
        self.values = torch.cat([mean, self.scales.value_spread, weights["scales.noise"]])
        self.even.zero_()

    def state_dict(self) -> dict:  # type: ignore[override]
        return self.old_weights

    def net_of_fines(self, k: Tensor, states: Tensor, actions: Tensor) -> tuple:
        """Return Q and the features. There were no fines."""
        if self.name == "hmcn+":
            features = inputs = self.basic(states, actions)
        else:
            shape = *states.shape[:2], actions.shape[-2], -1
            pair = self.with_sines(states), actions / self.scales.action_spread
            features = inputs = torch.cat([x.expand(shape) for x in pair], -1)
        mean, spread, _ = self.values
        if not self.old.get("regression"):
            return mean + spread * self.meta_critic(inputs, k[:, :, None]), features
        features, usual = self.basic(states, actions).tensor_split([-self.n_outcomes], -1)
        summary, weights = k.tensor_split([self.settings.embedding], -1)
        outcomes = usual + features @ weights.unflatten(-1, (-1, self.n_outcomes))
        reward = outcomes[..., -2:-1] * self.scales.reward_spread * self.stretch
        return mean + spread * self.meta_critic(inputs, outcomes, summary[:, :, None]) + reward, features

    def new_context(self, n: int) -> Any:
        context = OldRegression(self, n) if self.old.get("regression") else OldLSTM(self, n)
        context.units = OldUnits(self, n) if self.old_weights["notes.own_units"] else plus.Units(self, n)
        return context


class OldUnits(plus.Units):
    def update(self, steps: Steps) -> Steps:
        super().update(steps)
        self.unit = self.sizes[:, :1].clamp(min=1e-30)
        return steps


class OldRegression(plus.Context):
    def embedding(self) -> Tensor:
        return super().embedding()[..., :-1]


class OldLSTM(plus.hmcn.Context):
    """It also keeps the covariance that the bonus of HMCN+ needs."""

    critic: OldCritic
    units: plus.Units

    def __init__(self, critic: OldCritic, n: int) -> None:
        super().__init__(critic, n)
        n_features = critic.meta_critic.weights[0].shape[1] - critic.settings.embedding
        self.gram = self.covariance = torch.eye(n_features).repeat(n, 1, 1).double()

    def read(self, steps: Steps) -> tuple:
        critic = self.critic
        _, features = critic.net_of_fines(self.embedding(), *critic.inputs(steps))
        rows = features[:, :, 0].double() * steps.valid[..., None]
        self.gram = self.gram + rows.mT @ rows
        self.covariance = self.gram.inverse()
        return super().read(steps._replace(rewards=steps.rewards / self.units.unit))

    def trajectory(self, steps: Steps) -> Tensor:
        if not self.critic.old.get("effects"):
            return super().trajectory(steps)[..., : self.critic.lstm.input_size]  # without the products
        scales = self.critic.scales
        columns = scales.standard(scales.columns(steps))
        states, effects, stops = columns.tensor_split([scales.size, -1], -1)
        actions = self.critic.actions.encode(steps.actions) / scales.action_spread
        products = (actions[..., None] * effects[:, :, None]).flatten(2)
        return torch.dstack([states, actions, products, effects[..., -1:] * states, stops * states, stops])
