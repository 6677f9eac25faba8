"""Checkpoints that version 0.1.1 wrote, beside the k, Q and probabilities that it got from them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import hmcn
from hmcn import baselines, envs
from hmcn_rollouts import Steps

OLD = Path(__file__).parent / "data/format-1"
EXPECTED = json.loads((OLD / "expected.json").read_text())


@pytest.mark.parametrize("algorithm", baselines.ALGORITHMS)
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("task", ["bandit", "cartpole"])
def test_a_checkpoint_of_format_1_opens_whole_and_can_be_saved_again(task, preset, algorithm, tmp_path):
    file = OLD / f"{task}-{algorithm}-{preset}.pt"
    hmcn.save(baselines.load(file), tmp_path / "again")
    learner = baselines.load(tmp_path / "again")
    old = torch.load(file, weights_only=True)
    kept = vars(learner.settings) | learner.trained_on["retired_settings"]
    assert old["settings"].items() <= kept.items()
    assert (learner.train_steps, learner.train_seconds) == (old["train_steps"], old["train_seconds"])

    history = {name: torch.tensor([column]) for name, column in EXPECTED[task]["steps"].items()}
    history["states"] = history["states"][:, :-1]
    steps = Steps(next_states=history.pop("results"), **history)
    states = learner.scales.standard(steps.states[:, :3])
    expected = EXPECTED[task][f"{algorithm}-{preset}"]
    run = hmcn.adapt(learner, envs.named(task)[0].sample(1), trials=0)
    if algorithm == "maml":
        probabilities = run.actors.module(0)(steps.states[0, :3]).tolist()
        np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)
    if algorithm in ("mc", "hmcn"):
        _, k = learner.new_context(1).read(steps)
        np.testing.assert_allclose(k[0, -1], expected["k"], atol=1e-3)
        np.testing.assert_allclose(learner(states, k[:, -1:])[0], expected["q"], rtol=1e-3, atol=1e-4)
    run = hmcn.adapt(learner, envs.named(task)[0].sample(2), trials=1, adapt_steps=1, score_episodes=1)
    assert np.isfinite(run.scores).all()


def test_an_old_critic_still_teaches():
    critic = hmcn.load(OLD / "bandit-hmcn-default.pt")
    assert hmcn.adapt(critic, envs.Bandit(4).sample(300, seed=1)).scores[-1] > 0.44
