"""The mechanics of HMCN+: its context, explorer, targets, optimiser and teaching."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import POLES, Corridor, Signs, Table, Ticks, briefly, part, play

import hmcn
import hmcn_core as core
import hmcn_plus
from hmcn import envs
from hmcn_core.settings import OF_ONE_LEARNER

seeds = st.integers(0, 2**31)


def untrained(family, **overrides):
    return hmcn_plus.HMCNPlus.untrained(family, **overrides).requires_grad_(False)


def context_after(critic, *segments):
    context = critic.new_context(len(segments[0].valid))
    for steps in segments:
        context.units.update(steps)
        context.read(steps)
    return context


@pytest.fixture(scope="module")
def bandit_critic():
    return hmcn_plus.meta_train(envs.Bandit(4), updates=80, adapt_steps=16)


# Settings


def test_the_table_of_each_learners_own_settings_matches_the_classes():
    plain, plus = (set(module.Settings.about()) for module in (hmcn, hmcn_plus))
    assert set(OF_ONE_LEARNER) == plain ^ plus
    assert {name for name, advice in OF_ONE_LEARNER.items() if "hmcn_plus" in advice} == plus - plain


@pytest.mark.parametrize(
    "name", ["sines", "trace", "gap", "momentum", "curiosity", "kept_states", "regression"]
)
def test_hmcn_refuses_a_setting_of_hmcn_plus_with_the_upgrade_line(command, name):
    upgrade = f"{name} .*`import hmcn_plus as hmcn`.*`python hmcn_plus.py`"
    with pytest.raises(ValueError, match=upgrade):
        hmcn.meta_train(Ticks(), **{name: 0})
    with pytest.raises(ValueError, match=upgrade):
        hmcn.adapt(hmcn.HMCN.untrained(Ticks()), Ticks().sample(2), **{name: 0})
    flag = name.replace("_", "-")
    for typed in f"--{flag} 0", f"--{flag}=0", f"--no-{flag}":
        with pytest.raises(SystemExit, match=upgrade):
            command(f"hmcn --task bandit {typed}")


@pytest.mark.parametrize(
    ("keyword", "flag", "cause"),
    [
        (dict(preset="paper"), "--preset paper", "use hmcn, not hmcn_plus"),
        (dict(scaled=False), "--no-scaled", "HMCN only"),
        (dict(actor_rate=0.1), "--actor-rate 0.1", "HMCN only"),
    ],
)
def test_hmcn_plus_refuses_what_only_hmcn_has(command, keyword, flag, cause):
    with pytest.raises(ValueError, match=cause):
        hmcn_plus.meta_train(Ticks(), **keyword)
    with pytest.raises(SystemExit, match=cause):
        command(f"hmcn_plus --task bandit {flag}")


# The nets and the context


def test_state_and_action_reach_the_meta_critic_only_through_the_basic_critic():
    critic = untrained(POLES)
    k = context_after(critic, play(POLES.sample(1), 5)).embedding()
    states = torch.arange(36.0).sin().view(1, 9, 4)
    assert critic(states, k).std() > 0
    critic.basic_critic[-1].weight.data.zero_()
    assert critic(states, k).std() < 1e-6


def test_k_has_seen_the_last_segment_but_not_the_one_that_it_helps_to_predict(monkeypatch):
    def ks(*segments):
        used = []
        monkeypatch.setattr(hmcn_plus, "critic_loss", lambda critic, k, *_: used.append(k))
        stage_1 = hmcn_plus.Stage1(untrained(POLES, actors=3))
        stage_1.survey(POLES)
        stage_1.start_round()
        for steps in segments:
            stage_1.policy(0.5)
            stage_1.learn(steps)
        return used

    steps = play(POLES.sample(3), 8)
    other = play(POLES.sample(3), 8, 1)._replace(rewards=steps.rewards + 1)
    ours, theirs = ks(steps, steps, steps), ks(steps, other, steps)
    assert [a.equal(b) for a, b in zip(ours, theirs)] == [True, True, False]


@given(seeds, st.sets(st.integers(1, 11), min_size=1))
@settings(max_examples=5)
def test_k_does_not_depend_on_how_the_steps_are_cut(seed, cuts):
    critic = untrained(Corridor())
    critic.sizes.fill_(0.01)  # so that each task's unit of reward changes on the way
    steps = play(Corridor().sample(2), 12, seed)
    segments = [part(steps, np.s_[:, times]) for times in np.split(np.arange(12), sorted(cuts))]
    cut, whole = context_after(critic, *segments), context_after(critic, steps)
    torch.testing.assert_close(cut.embedding(), whole.embedding(), atol=1e-4, rtol=1e-4)


def test_the_regression_is_a_ridge_regression_on_all_steps_so_far():
    critic = untrained(Corridor())
    segments = [play(Corridor().sample(1), 20, seed) for seed in range(2)]
    k = context_after(critic, *segments).embedding()
    past = core.Steps(*(torch.cat(pair, 1) for pair in zip(*segments)))
    taken = torch.eye(3)[past.actions][:, :, None]
    features, outcomes = (x[0, :, 0].numpy() for x in critic.judge(k, past.states, taken)[1:])
    usual = critic.judge(0 * k, past.states, taken)[2][0, :, 0].numpy()
    seen = torch.dstack([past.next_states - past.states, past.rewards, past.terminated])[0].numpy()
    padded_features = np.vstack([features, np.eye(features.shape[1])])
    padded_surprises = np.pad(seen - usual, [(0, features.shape[1]), (0, 0)])
    weights = np.linalg.lstsq(padded_features, padded_surprises, rcond=None)[0]
    assert outcomes == pytest.approx(usual + features @ weights, abs=1e-4)


@given(seeds)
@settings(max_examples=5)
def test_the_explorers_covariance_follows_its_own_steps_as_the_regression_will(seed):
    rng = np.random.default_rng(seed)
    critic = untrained(POLES, basic_outputs=4)
    context = critic.new_context(3)
    explorer = hmcn_plus.Explorer(context, 1, rng)
    steps = core.rollout(core.Episodes(POLES.sample(3), np.arange(3), rng), explorer.act)
    features = critic.judge(explorer.k, *critic.inputs(steps))[1][:, :, 0] * steps.valid[..., None]
    context.read(steps)
    expected = (torch.eye(4) + features.mT @ features).inverse()
    torch.testing.assert_close(explorer.covariance, expected)
    torch.testing.assert_close(context.covariance.float(), expected)


def test_the_gradient_through_the_regression_matches_finite_differences():
    critic = hmcn_plus.HMCNPlus.untrained(Corridor(), basic_outputs=4)
    steps = play(Corridor().sample(2), 12)
    bias = critic.basic_critic[-1].bias

    def fit(nudge):
        bias.data[0] += nudge
        return context_after(critic, steps).embedding()[..., critic.settings.embedding :].sum()

    (gradient,) = torch.autograd.grad(fit(0), bias)
    assert gradient[0].item() == pytest.approx((fit(0.01) - fit(-0.02)).item() / 0.02, rel=0.02)


def test_random_play_has_the_share_epsilon_and_some_long_runs():
    stage_1 = hmcn_plus.Stage1(untrained(envs.Bandit(100), actors=500, curiosity=0))
    stage_1.start_round()
    policy = stage_1.policy(0.3)
    strayed = []
    for _ in range(200):
        policy(np.ones((500, 1), np.float32), np.ones(500, bool))
        strayed.append(np.where(stage_1.straying, stage_1.random.last, -1))
    late = np.array(strayed[-12:])
    assert np.mean(late >= 0) == pytest.approx(0.3, abs=0.03)
    lasting = (late == late[0]).all(0) & (late[0] >= 0)
    assert lasting.mean() == pytest.approx(0.5 * 0.3 * 0.9**11, rel=0.5)
    stage_1.critic.horizon = 2
    stage_1.updates = stage_1.settings.updates // 2
    stage_1.start_round()
    assert not stage_1.random.sticky.any()


# Targets and teaching


def tabular_targets(table, steps, gamma, stretch, trace, noise=0.0):
    """Return Q and its targets, where Q is a table [states, actions, heads] over one-hot states."""

    def search(k, states, rng):
        return None, torch.einsum("nbs,sag->nbag", states, table), None

    critic = SimpleNamespace(
        search=search,
        gammas=torch.tensor(gamma),
        values=torch.full((3, 3), noise),
        stretch=stretch,
        settings=SimpleNamespace(trace=trace),
    )
    _, judged, _ = search(None, steps.states, None)
    q = judged.take_along_dim(steps.actions[..., None, None], 2)[:, :, 0]
    return q, hmcn_plus.targets(critic, steps.states, q, judged, steps, None)


@pytest.mark.parametrize(("worse", "slip"), [(10, 0), (8, 1), (-1000, 3)])
def test_only_the_cautious_head_expects_a_slip_and_a_fine_counts_as_no_more(worse, slip):
    steps = play(Table([[0, 0]], [[0, 0]], horizon=2).sample(1), 2)
    table = torch.tensor([10.0, worse]).view(1, 2, 1).expand(1, 2, 3)
    _, targets = tabular_targets(table, steps, 0.5, stretch=1, trace=0, noise=3.0)
    assert targets[0].tolist() == [[5, 5 - slip / 2, 5]] * 2


def test_targets_bootstrap_at_a_time_limit_from_the_state_before_the_reset_and_never_at_an_end():
    steps = play(Ticks().given([9, 2]), 6)
    one_hot = torch.eye(4)
    steps = steps._replace(
        states=one_hot[steps.states[..., 0].long()], next_states=one_hot[steps.next_states[..., 0].long()]
    )
    table = torch.tensor([0.0, 10, 20, 30]).view(4, 1, 1).expand(4, 2, 3)
    _, targets = tabular_targets(table, steps, 0.5, stretch=1, trace=0)
    assert targets[..., 0].tolist() == [[6, 11, 16] * 2, [6, 1] * 3]


@given(seeds)
@settings(max_examples=5)
def test_the_targets_keep_the_order_of_actions_that_value_iteration_gives(seed):
    """A table of Q values follows the targets on a random MDP in which some actions terminate."""
    rng = np.random.default_rng(seed)
    following = rng.integers(-1, 3, (3, 3))
    following[:, 0] = [1, 2, -1]  # every state can be reached
    mdp = Table(rng.normal(size=(3, 3)), following, horizon=6)
    truth = np.zeros((3, 3))
    for _ in range(300):
        truth = mdp.rewards + 0.9 * np.where(following < 0, 0, truth.max(1)[following])

    steps = play(mdp.sample(40), 8, seed)
    table = torch.zeros(3, 3, 3)
    stretch = 1 / (1 - hmcn_plus.Settings.gap * (1 - steps.terminated.float().mean()))
    cells = steps.states[..., None] * torch.eye(3)[steps.actions][:, :, None]  # [N, T, states, actions]
    for _ in range(150):
        q, targets = tabular_targets(table, steps, 0.9, stretch, hmcn_plus.Settings.trace)
        table += 0.8 * torch.einsum("ntsa,ntg->sag", cells / cells.sum((0, 1)), targets - q)

    learned = table[..., 0].numpy()
    assert learned.max(1) == pytest.approx(truth.max(1), abs=0.02)
    clearly_better = truth[:, :, None] > truth[:, None, :] + 0.02
    assert (learned[:, :, None] > learned[:, None, :])[clearly_better].all()


def test_continuous_imitation_climbs_to_the_top_of_q():
    family = envs.Navigation()
    family.horizon = 1
    critic = untrained(family, kept_states=0)
    critic.evaluate = lambda k, states, actions: -(actions - torch.tensor([-0.6, 2])).square().sum(-1)
    actor = hmcn_plus.adapt(critic, family.sample(1), trials=5).actors.module(0)
    assert actor(torch.zeros(2)).tolist() == pytest.approx([-0.6, 1], abs=0.03)


def test_the_proposer_learns_the_best_action_among_many_numbers():
    class Aim(envs.Navigation):
        action_size = 8
        horizon = 1

        def step(self, task, state, action, rng):
            return state, -np.square(action - 0.5).sum(1), np.ones(len(task), bool), False

    critic = hmcn_plus.meta_train(Aim(), updates=120, actors=32, segment=4)
    proposal = critic.propose(critic.new_context(1).embedding(), torch.zeros(1, 1, 2)).tanh()
    assert (proposal - 0.5).abs().mean() < 0.2  # untrained, it is 0.5 away


def test_teaching_gives_the_critic_no_gradient():
    family = envs.Navigation()
    family.horizon = 3
    critic = briefly("hmcn+", family)
    hmcn_plus.adapt(critic, family.sample(2))
    assert all(parameter.grad is None for parameter in critic.parameters())


def test_one_step_tasks_get_less_teaching(monkeypatch):
    def steps(critic, family):
        rates = []
        monkeypatch.setattr(hmcn_plus.Adam, "descend", lambda self, loss, rate: rates.append(rate))
        hmcn_plus.adapt(critic, family.sample(2), trials=1, adapt_steps=64)
        return len(rates)

    bandit, ticks = [(briefly("hmcn+", family), family) for family in (envs.Bandit(2), Ticks())]
    assert 0 < steps(*bandit) < steps(*ticks) == 64


# The optimiser


@pytest.mark.parametrize(("updates", "peak"), [(50, 0.04), (200, 0.02884), (650, 0.016), (2600, 0.008)])
def test_a_short_run_has_a_higher_rate_and_every_run_ends_near_0(updates, peak):
    rates = list(map(hmcn_plus.Stage1(untrained(POLES, updates=updates)).rate, range(updates)))
    assert max(rates) == pytest.approx(peak, rel=1e-3)
    assert 0 < rates[-1] < peak / 30


def test_adam_equals_torchs():
    ours = torch.zeros(2, 5, requires_grad=True)
    theirs = torch.zeros(2, 5, requires_grad=True)
    our_adam = hmcn_plus.Adam([ours], 0.5)
    their_adam = torch.optim.Adam([theirs], lr=0.1, betas=(0.5, 0.95))
    for gradient in torch.arange(40.0).sin().view(4, 2, 5) + 2:
        theirs.grad = gradient
        their_adam.step()
        our_adam.descend((ours * gradient).sum(), 0.1)
    torch.testing.assert_close(ours, theirs)


def test_adam_keeps_stacked_actors_apart():
    def trained(gradients):
        weights = torch.zeros(gradients.shape[1:], requires_grad=True)
        adam = hmcn_plus.Adam([weights], 0.3)
        for gradient in gradients:
            adam.descend((weights * gradient).sum(), 0.1)
        return weights

    gradients = torch.arange(60.0).sin().view(4, 3, 5) * torch.tensor([[1], [10], [1000]])
    torch.testing.assert_close(trained(gradients), torch.cat([trained(row) for row in gradients.split(1, 1)]))


@pytest.mark.parametrize("orthogonal", [False, True])
def test_a_zero_gradient_gives_no_step(orthogonal):
    weights = torch.ones(4, 5, requires_grad=True)
    adam = hmcn_plus.Adam([weights], 0.3, orthogonal)
    for _ in range(3):
        adam.descend((0 * weights).sum(), 0.1)
    assert weights.equal(torch.ones(4, 5))


@given(st.integers(1, 20), st.integers(1, 20))
def test_orthogonalise_evens_out_singular_values(rows, columns):
    start = torch.arange(rows * columns).sin().view(rows, columns) + 1
    u, _, v = torch.linalg.svd(start, full_matrices=False)
    values = torch.linalg.svdvals(hmcn_plus.orthogonalise(u * torch.linspace(1, 10, len(v)) @ v))
    assert values.max() < 2 * values.min()


# Short runs


def test_a_short_run_learns_bandits_and_keeps_learning(bandit_critic):
    run = hmcn.adapt(bandit_critic, envs.Bandit(4).sample(200, seed=1), trials=150)
    assert 0.45 < run.scores[run.trials.index(25)] < run.scores[-1]


def test_less_curiosity_earns_more_during_the_trials(bandit_critic):
    tasks = envs.Bandit(4).sample(200, seed=1)
    keen, curious = (hmcn.adapt(bandit_critic, tasks, curiosity=weight) for weight in (1, 20))
    assert keen.trial_returns.mean() > curious.trial_returns.mean() + 0.05


def test_mirrored_bandits_lead_to_opposite_arms(bandit_critic):
    arms = [0.85, 0.05, 0.05, 0.05]
    actors = hmcn.adapt(bandit_critic, envs.Bandit(4).given([arms, arms[::-1]])).actors
    assert actors.module(0)(torch.ones(1))[0] > 0.9
    assert actors.module(1)(torch.ones(1))[3] > 0.9


def test_the_diagnosis_tells_inference_from_one_policy_for_all(bandit_critic):
    arms = envs.Bandit(4).sample(100, seed=1).params
    in_order = arms[arms.argmax(1).argsort()]  # neighbours are alike
    varied = hmcn.diagnose(bandit_critic, envs.Bandit(4).given(in_order))
    assert varied.inferred and varied.shuffled < 0.32 < 0.42 < min(varied.actor, varied.critic)
    alike = hmcn.diagnose(bandit_critic, envs.Bandit(4).given([[0.7, 0.1, 0.1, 0.1]] * 100))
    assert not alike.inferred and "not inferred" in alike.verdict and alike.shuffled > 0.6


@pytest.mark.parametrize(("seen", "paid", "offset"), [(1e-6, 1e6, 0), (1e4, 1e-6, 100)])
def test_defaults_learn_at_any_scale(seen, paid, offset):
    family = Signs(seen, paid, offset)
    critic = hmcn_plus.meta_train(family, updates=60, segment=8)
    run = hmcn_plus.adapt(critic, family.sample(20, seed=1), adapt_steps=32)
    assert run.scores[-1] / paid - offset > 0.8


def test_tasks_that_pay_a_hundredth_are_learned_too():
    class Uneven(Corridor):
        def draw(self, n, rng):
            return np.stack([rng.uniform(-1, 1, n), rng.choice([1, 100], n)], 1)

    critic = hmcn_plus.meta_train(Uneven(), updates=60, life=5, adapt_steps=32)
    assert hmcn_plus.adapt(critic, Corridor().sample(30, seed=1), trials=3).scores[-1] > -6  # random gets -14
