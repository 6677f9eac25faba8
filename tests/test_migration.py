"""Files that releases 0.1.1, 0.2.0 and 0.3.0 wrote, beside the k, Q and scores that those got from them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import hmcn
from bench.exact import FinedCorridor
from bench.families import UnevenCorridors
from hmcn import envs, experiments
from hmcn.commands import results
from hmcn_core import Steps

ONE = Path(__file__).parent / "data/format-1"
TWO = Path(__file__).parent / "data/format-2"
EXPECTED_1 = json.loads((ONE / "expected.json").read_text())
THREE = Path(__file__).parent / "data/format-3"
LATER = {
    folder / f"{name}.pt": expected
    for folder in (TWO, THREE)
    for name, expected in json.loads((folder / "expected.json").read_text()).items()
}


def opened_whole(file, tmp_path):
    """Load a file, save it again and load that. Nothing that the file says may be lost."""
    hmcn.save(hmcn.load(file), tmp_path / "again")
    learner = hmcn.load(tmp_path / "again")
    old = torch.load(file, weights_only=True)
    kept = vars(learner.settings) | learner.trained_on.get("retired_settings", {})
    assert old["settings"].items() <= kept.items()
    assert (learner.train_steps, learner.train_seconds) == (old["train_steps"], old["train_seconds"])
    if "notes.states" in old["weights"] and hasattr(learner, "kept_states"):
        assert learner.kept_states.equal(old["weights"]["notes.states"])
    assert learner.history == old.get("history", [])
    return learner


def embedding(critic, steps):
    stage_2 = critic.stage_2(1, critic.settings.but(adapt_steps=1), np.random.default_rng(0))
    stage_2.learn(steps)
    return stage_2.k


@pytest.mark.parametrize("algorithm", ["ac", "maml", "mc", "hmcn"])
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("task", ["bandit", "cartpole"])
def test_format_1_gives_the_same_k_and_q(task, preset, algorithm, tmp_path):
    learner = opened_whole(ONE / f"{task}-{algorithm}-{preset}.pt", tmp_path)
    history = {name: torch.tensor([column]) for name, column in EXPECTED_1[task]["steps"].items()}
    history["states"] = history["states"][:, :-1]
    steps = Steps(next_states=history.pop("results"), **history)
    expected = EXPECTED_1[task][f"{algorithm}-{preset}"]
    tasks = envs.named(task)[0].sample(1)
    if algorithm == "maml":
        probabilities = hmcn.adapt(learner, tasks, trials=0).actors.module(0)(steps.states[0, :3])
        np.testing.assert_allclose(probabilities.tolist(), expected["probabilities"], atol=1e-4)
    if algorithm in ("mc", "hmcn"):
        assert learner.name == algorithm + "+" * (preset == "default")
        k = embedding(learner, steps)
        q = learner(learner.scales.standard(steps.states[:, :3]), k)
        np.testing.assert_allclose(k[0, 0], expected["k"], atol=1e-3)
        np.testing.assert_allclose(q[0], expected["q"], rtol=1e-3, atol=1e-4)
    assert np.isfinite(hmcn.adapt(learner, tasks, trials=1, adapt_steps=1, score_episodes=1).scores).all()


@pytest.mark.parametrize("file", [ONE / "bandit-hmcn-default.pt", THREE / "format-1-saved-again.pt"])
def test_a_critic_of_format_1_still_teaches(file):
    critic = hmcn.load(file)
    assert hmcn.adapt(critic, envs.Bandit(4).sample(300, seed=1)).scores[-1] > 0.44


@pytest.mark.parametrize("file", LATER, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_formats_2_and_3_give_the_same_k_and_q_and_score_as_they_did(file, tmp_path):
    task, algorithm, variant = file.stem.split("-")
    expected = LATER[file]
    learner = opened_whole(file, tmp_path)
    if "k" in expected:
        assert learner.name == algorithm + "+" * (file.parent == TWO and variant in ("default", "lstm"))
        steps = Steps(**{key: torch.tensor([column]) for key, column in expected["steps"].items()})
        k = embedding(learner, steps)
        actions = torch.tensor([[-0.5, 0.2], [0.9, 0.1]]) if task == "navigation" else None
        q = learner(learner.scales.standard(steps.states[:, :3]), k, actions)
        np.testing.assert_allclose(k[0, 0], expected["k"], atol=1e-3)
        np.testing.assert_allclose(q[0], expected["q"], rtol=1e-3, atol=1e-3)
    family = (envs.TASKS | {"uneven": UnevenCorridors, "fined": FinedCorridor})[task]()
    tasks = family.sample(expected["tasks"], 1)
    seeds = range(3 if algorithm == "maml" else 1)  # the stored score is a mean of three
    scores = [hmcn.adapt(learner, tasks, trials=expected["trials"], seed=seed).scores[-1] for seed in seeds]
    assert np.mean(scores) > expected["score"] - 0.1 * abs(expected["score"])


@pytest.mark.parametrize(
    ("file", "names"),
    [
        (ONE / "result.json", ["HMCN+"]),
        (TWO / "result-default.json", ["AC+", "MAML", "Meta-Critic+", "HMCN+"]),
        (TWO / "result-paper.json", ["AC", "MAML", "Meta-Critic", "HMCN"]),
    ],
)
def test_an_old_result_file_names_its_learners_by_its_settings(file, names):
    result = results.read(file)
    rows = experiments.table(result).split("| random")[0].splitlines()[-len(names) :]
    assert [row.split("|")[1].strip() for row in rows] == names
    old = json.loads(file.read_text())["results"]
    assert [entry["scores"] for entry in result["results"].values()] == [e["scores"] for e in old.values()]
