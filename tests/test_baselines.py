"""The baselines, and what all four algorithms must share."""

import copy

import numpy as np
import pytest
import torch
from test_method import play
from toys import POLES, Ticks, briefly

import hmcn
from hmcn import baselines, envs

ALL = pytest.mark.parametrize("algorithm", baselines.ALGORITHMS)
PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])


@ALL
@PRESETS
@pytest.mark.parametrize("task", ["bandit", "cartpole-reversed", "navigation"])
def test_every_algorithm_runs_and_survives_a_checkpoint(algorithm, preset, task, tmp_path, small_maml):
    family, _ = envs.named(task)
    family.horizon = min(family.horizon, 12)
    learner = briefly(algorithm, family, preset=preset)
    hmcn.save(learner, tmp_path / "saved")
    first, again = (hmcn.adapt(x, family.sample(3)) for x in (learner, baselines.load(tmp_path / "saved")))
    assert np.isfinite(first.scores).all()
    assert first.actors.weights.equal(again.actors.weights)
    assert first.scores.tolist() == again.scores.tolist()


@ALL
@PRESETS
def test_every_step_is_counted_and_the_trial_budget_is_kept(algorithm, preset, small_maml):
    taken = []

    class Counting(Ticks):
        def step(self, task, *rest):
            taken.extend(task)
            return super().step(task, *rest)

    learner = briefly(algorithm, Counting(), preset=preset)
    assert learner.train_steps == len(taken)
    taken.clear()
    run = hmcn.adapt(learner, Counting().given([1, 2, 9]), trials=7, score_episodes=2)
    episodes = 7 + 2 * len(run.trials)  # the trials, and those of scoring
    assert np.bincount(taken).tolist() == [episodes, 2 * episodes, 3 * episodes]
    assert run.trial_returns.tolist() == [[1, 2, 3]] * 7


@pytest.mark.parametrize("algorithm", ["ac", "maml", "mc"])
def test_bandit_scores_rise_with_pulls(algorithm):
    family = envs.Bandit(4)
    learner = baselines.train(algorithm, family, updates=60, adapt_steps=16)
    run = hmcn.adapt(learner, family.sample(150, seed=1))
    after = dict(zip(run.trials, run.scores))
    assert after[0] < after[5] < after[25] > 0.42


@pytest.mark.parametrize("seed", range(3))
def test_mamls_start_does_not_collapse_onto_one_of_two_arms(seed):
    family = envs.Bandit(2)
    run = hmcn.adapt(baselines.train("maml", family, seed=seed), family.sample(250, seed=1), trials=15)
    assert run.scores[-1] > 0.7


def test_ac_learns_each_task_on_its_own():
    def first_actor(other):
        return hmcn.adapt(briefly("ac", family), family.given([[0.3, 0.7], other])).actors.weights[0]

    family = envs.Bandit(2)
    assert first_actor([1, 0]).equal(first_actor([0, 1]))


def test_meta_critic_reads_state_and_action_itself():
    critic = baselines.MetaCritic.untrained(POLES)
    for parameter in critic.basic_critic.parameters():
        parameter.data.zero_()
    assert critic(torch.randn(1, 9, 4), critic.new_context(1).embedding()).std() > 1e-4


def maml_batch(maml, seed):
    return maml.batch([play(POLES.sample(3), seed=seed), play(POLES.sample(3), seed=seed + 9)], 3, 200)


def test_mamls_meta_gradient_matches_finite_differences_and_first_order_does_not():
    def gain(learner, start):
        return learner.objective(start, before, after, old)[0]

    def slope(learner):
        return (torch.autograd.grad(gain(learner, start), start)[0] * way).sum().item()

    maml = baselines.MAML.untrained(POLES, maml_rate=500)
    first_order = baselines.MAML.untrained(POLES, maml_rate=500, first_order=True)
    batches = [maml_batch(maml, seed) for seed in (0, 1)]
    before, after = (baselines.Batch(*(x.double() for x in batch[:-1]), 200) for batch in batches)
    start = maml.start.double() * 3
    old = maml.stack(maml.inner_step(start.expand(3, -1), before))(after.states).detach()
    way = torch.tensor(np.random.default_rng(0).normal(size=start.shape))
    difference = gain(maml, start + 1e-8 * way) - gain(maml, start - 1e-8 * way)
    assert slope(maml) == pytest.approx(difference.item() / 2e-8, rel=1e-4)
    assert slope(first_order) != pytest.approx(slope(maml), rel=0.01)


def test_maml_standardises_its_advantages_as_finns_code_does():
    batch = maml_batch(baselines.MAML.untrained(POLES), 0)
    assert (batch.weight * batch.advantage).sum(1).tolist() == pytest.approx([0] * 3, abs=1e-5)
    assert (batch.weight * batch.advantage**2).sum(1).tolist() == pytest.approx([1] * 3, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_mamls_outer_step_stays_within_the_kl_limit(seed):
    maml = baselines.MAML.untrained(POLES)
    before, after = (
        baselines.Batch(*(torch.cat([x, x]) for x in maml_batch(maml, s)[:-1]), 200) for s in (seed, 5)
    )
    old = maml.stack(maml.inner_step(maml.start.expand(6, -1), before))(after.states).detach()
    maml.outer_step(before, after, old)
    assert 0 < maml.objective(maml.start, before, after, old)[1] <= 0.01


def test_garbage_in_the_padding_does_not_reach_mamls_baseline():
    maml = baselines.MAML.untrained(POLES)
    clean = play(POLES.sample(4))
    dirty = copy.deepcopy(clean)
    dirty.states[~clean.valid] = dirty.rewards[~clean.valid] = torch.nan
    dirty.actions[~clean.valid] = 99
    a, b = (maml.batch([steps], 2, 200) for steps in (clean, dirty))
    assert a.states.equal(b.states) and a.advantage.equal(b.advantage)


def test_maml_stops_at_the_cap():
    assert 5000 < baselines.train("maml", envs.Bandit(2), max_steps=15_000).train_steps <= 15_000


def test_conjugate_gradients_solve_a_small_system():
    matrix = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]).double()
    x = torch.tensor([1.0, -2, 3]).double()
    torch.testing.assert_close(baselines.conjugate_gradients(matrix.mv, matrix @ x), x)


def test_bundled_families_set_only_their_budgets():
    for task in envs.TASKS:
        family, _ = envs.named(task)
        assert {*family.settings, *family.baseline_settings} <= {
            "updates",
            "maml_updates",
            "trials",
            "test_tasks",
        }


def test_the_paper_preset_overrides_what_a_family_asks_of_the_baselines():
    family = Ticks()
    family.baseline_settings = dict(maml_kl=1e-4)
    assert [baselines.Settings.of(family, preset).maml_kl for preset in ("default", "paper")] == [1e-4, 0.01]
    assert baselines.Settings.of(family, "paper", maml_kl=0.5).maml_kl == 0.5


def test_acs_actor_is_taught_as_long_on_a_bandit_as_elsewhere(monkeypatch):
    """With the 16 steps that suit a frozen critic, it scored 0.69 on 50 arms, not 0.77."""
    steps = []
    monkeypatch.setattr(hmcn, "teach", lambda actors, *_, **__: steps.append(actors.settings.adapt_steps))
    for family in envs.Bandit(2), Ticks():
        hmcn.adapt(baselines.train("ac", family), family.sample(2), trials=1)
    assert steps == [64, 64]
