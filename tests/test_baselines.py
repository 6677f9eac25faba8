"""The baselines, and what all five algorithms must share."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import POLES, VARIANTS, Ticks, briefly, play, soiled

import hmcn
import hmcn_core as core
from hmcn import baselines, envs


@VARIANTS
@pytest.mark.parametrize("task", ["bandit", "cartpole-reversed", "navigation"])
def test_every_algorithm_runs_and_survives_a_checkpoint(algorithm, preset, task, tmp_path, small_maml):
    family, _ = envs.named(task)
    family.horizon = min(family.horizon, 6)
    learner = briefly(algorithm, family, preset=preset)
    hmcn.save(learner, tmp_path / "saved")
    first, again = (hmcn.adapt(x, family.sample(3)) for x in (learner, hmcn.load(tmp_path / "saved")))
    assert np.isfinite(first.scores).all()
    assert first.actors.weights.equal(again.actors.weights)
    assert first.scores.tolist() == again.scores.tolist()


@VARIANTS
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
    learner = baselines.train(algorithm, family, updates=150, adapt_steps=16)
    run = hmcn.adapt(learner, family.sample(150, seed=1))
    after = dict(zip(run.trials, run.scores))
    assert after[0] < after[5] < after[25] > 0.42


@pytest.mark.parametrize("seed", range(3))
def test_mamls_start_does_not_collapse_onto_one_of_two_arms(seed):
    family = envs.Bandit(2)
    run = hmcn.adapt(baselines.train("maml", family, seed=seed), family.sample(250, seed=1), trials=15)
    assert run.scores[-1] > 0.7


class Aim(envs.Family):
    """Name a hidden number, once or several times. Each step pays -(action - goal)^2."""

    action_size = 1

    def __init__(self, horizon):
        self.horizon = horizon

    def draw(self, n, rng):
        return rng.uniform(-0.8, 0.8, n)

    def reset(self, task, rng):
        return np.ones((len(task), 1))

    def step(self, task, state, action, rng):
        return state, -((action[:, 0] - self.params[task]) ** 2), np.full(len(task), self.horizon == 1), False


@pytest.mark.parametrize(("algorithm", "horizon"), [("ac", 1), ("maml", 1), ("maml", 5)])
def test_a_baseline_learns_a_short_continuous_task(algorithm, horizon):
    """For each step, random play gets -0.55, and the best action for all goals -0.21."""
    learner = baselines.train(algorithm, Aim(horizon), maml_updates=1, adapt_steps=8)
    run = hmcn.adapt(learner, Aim(horizon).sample(50, seed=1), trials=25, score_episodes=1)
    assert run.scores[-1] / horizon > -0.13


def test_ac_learns_each_task_on_its_own():
    def first_actor(other):
        return hmcn.adapt(briefly("ac", family), family.given([[0.3, 0.7], other])).actors.weights[0]

    family = envs.Bandit(2)
    assert first_actor([1, 0]).equal(first_actor([0, 1]))


def test_meta_critic_reads_state_and_action_itself():
    critic = baselines.MetaCritic.untrained(POLES)
    assert not hasattr(critic, "basic_critic")
    q = critic(torch.arange(36.0).sin().view(1, 9, 4), hmcn.Context(critic, 1).embedding())
    assert q.std(1).min() > 1e-4 and q.std(2).min() > 0


def maml_batch(maml, seed):
    return maml.batch([play(POLES.sample(3), seed=seed), play(POLES.sample(3), seed=seed + 9)], 3)


def test_mamls_meta_gradient_matches_finite_differences_and_first_order_does_not():
    def gain(learner, start):
        return learner.objective(start, before, after, old)[0]

    def slope(learner):
        return (torch.autograd.grad(gain(learner, start), start)[0] * way).sum().item()

    maml = baselines.MAML.untrained(POLES, maml_rate=500)
    first_order = baselines.MAML.untrained(POLES, maml_rate=500, first_order=True)
    batches = [maml_batch(maml, seed) for seed in (0, 1)]
    before, after = (baselines.Batch(*(x.double() for x in batch)) for batch in batches)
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
    maml = baselines.MAML.untrained(POLES, maml_rate=30)
    before, after = (baselines.Batch(*(torch.cat([x, x]) for x in maml_batch(maml, s))) for s in (seed, 5))
    old = maml.stack(maml.inner_step(maml.start.expand(6, -1), before))(after.states).detach()
    maml.outer_step(before, after, old)
    assert 0 < maml.objective(maml.start, before, after, old)[1] <= 0.01


@pytest.mark.parametrize("kind", [core.episodes.Discrete(3), core.episodes.Continuous(2)], ids=str)
def test_divergence_is_the_mean_log_ratio_of_what_explore_plays(kind):
    maml = baselines.MAML(1, kind, 1, baselines.Settings())
    old = torch.tensor([0.5, -0.2, 0.1])[: kind.size].expand(50_000, 1, -1)
    new = old.flip(-1)
    actors = SimpleNamespace(outputs=lambda observations: old[:, 0].numpy())
    played = maml.explore(actors, np.random.default_rng(0), None, None)
    actions = kind.encode(torch.from_numpy(played))[:, None]
    ratio = maml.log_likelihood(old, actions) - maml.log_likelihood(new, actions)
    assert ratio.mean().item() == pytest.approx(maml.divergence(old, new).mean().item(), rel=0.1)


def test_garbage_in_the_padding_does_not_reach_mamls_baseline():
    maml = baselines.MAML.untrained(POLES)
    clean = play(POLES.sample(4))
    a, b = (maml.batch([steps], 2) for steps in (clean, soiled(clean)))
    assert a.states.equal(b.states) and a.advantage.equal(b.advantage)


def test_maml_stops_at_the_cap():
    assert (
        5000 < baselines.train("maml", envs.Bandit(2), max_steps=15_000, maml_rate=30).train_steps <= 15_000
    )


def test_conjugate_gradients_solve_a_small_system():
    matrix = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]).double()
    x = torch.tensor([1.0, -2, 3]).double()
    torch.testing.assert_close(baselines.conjugate_gradients(matrix.mv, matrix @ x), x)


def test_bundled_families_set_only_their_budgets():
    budgets = {"updates", "maml_updates", "actors", "adapt_steps", "trials", "test_tasks"}
    for task in envs.TASKS:
        family, _ = envs.named(task)
        assert {
            *family.settings,
            *family.hmcn_settings,
            *family.plus_settings,
            *family.baseline_settings,
        } <= budgets


def test_the_paper_preset_overrides_what_a_family_asks_of_the_baselines():
    family = Ticks()
    family.baseline_settings = dict(maml_kl=1e-4)
    assert [baselines.Settings.of(family, preset).maml_kl for preset in ("default", "paper")] == [1e-4, 0.01]
    assert baselines.Settings.of(family, "paper", maml_kl=0.5).maml_kl == 0.5


def test_acs_actor_is_taught_as_long_on_a_bandit_as_elsewhere():
    """The few steps that suit a frozen critic would handicap one that learns from scratch."""
    steps = [baselines.train("ac", family).settings.adapt_steps for family in (envs.Bandit(2), Ticks())]
    assert steps[0] == steps[1]
