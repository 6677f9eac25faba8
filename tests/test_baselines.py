"""The baselines, and what all four algorithms must share."""

import copy

import numpy as np
import pytest
import torch

import baselines
import envs
import hmcn
from test_hmcn import POLES, Ticks, play

ALL = pytest.mark.parametrize("algorithm", baselines.ALGORITHMS)


def briefly(algorithm, family, **overrides):
    less = dict(maml_updates=1) if algorithm == "maml" else dict(updates=3)
    return baselines.train(algorithm, family, adapt_steps=2, **less, **overrides)


@ALL
@pytest.mark.parametrize("task", envs.TASKS)
def test_every_algorithm_runs_on_every_task_and_survives_a_checkpoint(algorithm, task, tmp_path):
    family, test_family = envs.named(task)
    learner, tasks = briefly(algorithm, family), test_family.sample(3)
    hmcn.save(learner, tmp_path / "saved")
    first, again = (hmcn.adapt(x, tasks, trials=2) for x in (learner, baselines.load(tmp_path / "saved")))
    assert np.isfinite(first.scores).all() and first.task_scores.shape == (3, 3)
    assert first.actors.weights.equal(again.actors.weights) and (first.scores == again.scores).all()


@ALL
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_step_is_counted_and_the_trial_budget_is_kept(algorithm, preset):
    taken = []

    class Counting(Ticks):
        def step(self, task, *rest):
            taken.extend(task)
            return super().step(task, *rest)

    learner = briefly(algorithm, Counting(), preset=preset)
    assert learner.train_steps == len(taken)
    taken.clear()
    run = hmcn.adapt(learner, Counting().given([1, 2, 9]), trials=7, score_episodes=2)
    episodes = 7 + 2 * len(run.trials)  # trials, and those of scoring
    assert np.bincount(taken).tolist() == [episodes, 2 * episodes, 3 * episodes]


@ALL
def test_a_callers_no_grad_changes_nothing(algorithm):
    def weights():
        return hmcn.adapt(briefly(algorithm, Ticks()), Ticks().sample(2), trials=2).actors.weights

    assert torch.no_grad()(weights)().equal(weights())


@pytest.mark.parametrize(
    ("algorithm", "less"), [("ac", {}), ("maml", {"maml_updates": 3}), ("mc", {"updates": 200})]
)
def test_bandit_scores_rise_with_pulls(algorithm, less):
    family = envs.Bandit(4)
    run = hmcn.adapt(baselines.train(algorithm, family, **less), family.sample(250, seed=1))
    after = dict(zip(run.trials, run.scores))
    assert after[0] < after[5] < after[25] > 0.42


def test_mamls_start_does_not_collapse_onto_one_of_two_arms():
    family = envs.Bandit(2)
    run = hmcn.adapt(baselines.train("maml", family), family.sample(500, seed=1), trials=15)
    assert run.scores[-1] > 0.7


def test_ac_learns_each_task_on_its_own():
    family = envs.Bandit(2)
    runs = [
        hmcn.adapt(briefly("ac", family), family.given([[0.3, 0.7], other])) for other in ([1, 0], [0, 1])
    ]
    assert runs[0].actors.weights[0].equal(runs[1].actors.weights[0])


def test_mamls_meta_gradient_matches_finite_differences_and_first_order_does_not():
    def in_double(seed):
        batch = baselines.Batch.of(play(POLES.sample(3), copies=2, seed=seed), maml.scales, 200)
        return baselines.Batch(batch.states.double(), batch.weight.double(), batch.credit.double(), 200)

    maml = baselines.MAML.untrained(POLES, maml_rate=500)
    first_order = baselines.MAML.untrained(POLES, maml_rate=500, first_order=True)
    before, after, start = in_double(0), in_double(1), maml.start.double() * 3
    old = maml.log_policy(maml.inner_step(start.expand(3, -1), before), after).detach()
    way = torch.tensor(np.random.default_rng(0).normal(size=start.shape))

    def slope(learner):
        return (
            (torch.autograd.grad(learner.objective(start, before, after, old)[0], start)[0] * way)
            .sum()
            .item()
        )

    up, down = (maml.objective(start + step * way, before, after, old)[0].item() for step in (1e-8, -1e-8))
    assert slope(maml) == pytest.approx((up - down) / 2e-8, rel=1e-4)
    assert slope(first_order) != pytest.approx(slope(maml), rel=0.01)


def test_garbage_in_the_padding_does_not_reach_mamls_baseline():
    scales, clean = baselines.MAML.untrained(POLES).scales, play(POLES.sample(4), copies=2)
    dirty = copy.deepcopy(clean)
    dirty.states[:, :, :-1][~clean.valid] = dirty.rewards[~clean.valid] = torch.nan
    dirty.actions[~clean.valid] = 99
    a, b = (baselines.Batch.of(steps, scales, 200) for steps in (clean, dirty))
    assert a.states.equal(b.states) and a.credit.equal(b.credit)


def test_maml_stops_at_the_cap():
    assert 5000 < baselines.train("maml", envs.Bandit(2), max_steps=20_000).train_steps <= 20_000


def test_conjugate_gradients_solve_a_small_system():
    matrix, x = (
        torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]).double(),
        torch.tensor([1.0, -2, 3]).double(),
    )
    torch.testing.assert_close(baselines.conjugate_gradients(matrix.mv, matrix @ x), x)


def test_the_paper_preset_overrides_what_a_family_asks_of_the_baselines():
    family = envs.Bandit()
    assert [baselines.Settings.of(family, preset).maml_kl for preset in ("default", "paper")] == [1e-4, 0.01]
    assert baselines.Settings.of(family, "paper", maml_kl=0.5).maml_kl == 0.5
