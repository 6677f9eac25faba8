"""Time this package and its peers on one core. Needs the `bench` extra, and Linux for peak memory.

python bench/speed.py [peers] [parts] [sizes] [workers] [profile]      (default: all)
"""

import cProfile
import os
import pstats
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

from hmcn.commands import tables
from hmcn.commands.results import NAMES

import baselines
import envs
import hmcn


def timed(work: Callable, *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    outcome = work(*arguments, **options)
    return time.perf_counter() - began, outcome


def command(line: str) -> tuple[float, int, str]:
    """Seconds, peak megabytes and output of a whole process."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *line.split()], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as child:
        output = "".join(child.stdout or [])
        _, status, usage = os.wait4(child.pid, 0)
    hmcn.require(status == 0, f"{line} failed")
    return time.perf_counter() - began, usage.ru_maxrss // 1024, output


def poles(length: float, n: int) -> Any:
    import gymnasium as gym
    from stable_baselines3.common.env_util import make_vec_env

    def make() -> Any:
        env: Any = gym.make("CartPole-v1", max_episode_steps=200)
        env.unwrapped.length, env.unwrapped.polemass_length = length, length * env.unwrapped.masspole
        return env

    return make_vec_env(make, n, seed=n)


def ppo(length: float, seed: int) -> tuple[float, int, float]:
    """Learning seconds, steps and score, when the stochastic policy has 195 or 60,000 steps."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    options: dict[str, Any] = dict(n_steps=32, batch_size=256, n_epochs=20, learning_rate=1e-3, gamma=0.98)
    model = PPO("MlpPolicy", poles(length, 8), gae_lambda=0.8, ent_coef=0, seed=seed, **options)
    seconds, score = 0.0, 0.0
    while score < 195 and model.num_timesteps < 60_000:
        seconds += timed(model.learn, 2048, reset_num_timesteps=False)[0]
        score = float(np.mean(evaluate_policy(model, poles(length, 20), 20, deterministic=False)[0]))
    return seconds, model.num_timesteps, score


def peers() -> None:
    import gymnasium as gym

    # Commands go first: a child's peak memory is never below its parent's size.
    ours = {name: command(f"hmcn.py --task {name}") for name in envs.TASKS}
    runs = {(length, seed): ppo(length, seed) for seed in (0, 1) for length in (1.5, 4.5, 7.5)}
    peer = np.mean([run[0] for run in runs.values()])
    rows = [
        [*key, f"{seconds:.1f}", f"{steps:,}", f"{score:.0f}"]
        for key, (seconds, steps, score) in runs.items()
    ]
    print(tables.table(["PPO: length", "seed", "seconds", "steps", "score"], rows), f"\nmean {peer:.1f} s\n")
    rows = []
    for name, (seconds, megabytes, output) in ours.items():
        final = [line.split()[1] for line in output.splitlines() if line.split()[0].isdigit()][-1]
        rows.append([name, final, f"{seconds:.1f}", f"{seconds / peer:.2f}", megabytes])
    print(tables.table(["hmcn.py --task", "score", "seconds", "over PPO's mean", "peak MB"], rows), "\n")

    from stable_baselines3 import A2C

    a2c = 204_800 / timed(A2C("MlpPolicy", poles(0.5, 64), n_steps=32).learn, 204_800)[0]
    critic = hmcn.meta_train(envs.named("cartpole")[0])
    rate = critic.train_steps / critic.train_seconds
    print(f"steps/s: stage 1 {rate:,.0f}, A2C {a2c:,.0f}, ratio {rate / a2c:.1f}")

    rng, vector = np.random.default_rng(0), gym.make_vec("CartPole-v1", 1024, "vector_entry_point")
    actions, task, tasks = (
        rng.integers(2, size=(2000, 1024)),
        np.arange(1024),
        envs.CartPole((1, 8)).sample(1024),
    )

    def our_physics() -> None:  # with resets, as Gymnasium's has
        state = tasks.reset(task, rng)
        for action in actions:
            state, _, fell, _ = tasks.step(task, state, action, rng)
            state[fell] = tasks.reset(task[fell], rng)

    vector.reset(seed=0)
    theirs, own = (actions.size / timed(f)[0] for f in (lambda: [*map(vector.step, actions)], our_physics))
    print(f"physics steps/s: ours {own:,.0f}, Gymnasium's vector {theirs:,.0f}, ratio {own / theirs:.2f}\n")


def stages(algorithm: str, task: str, arms: int | None, tenfold: bool, overrides: dict) -> list:
    """Seconds of stage 1, stage 2 and scoring; then of the last two, over the default, at ten times."""
    hmcn.use_one_core()
    scoring, score = [], hmcn.score

    def timed_score(*arguments: Any) -> Any:
        seconds, scores = timed(score, *arguments)
        scoring.append(seconds)
        return scores

    hmcn.score = timed_score  # type: ignore[assignment]
    family, test_family = envs.named(task, arms)
    learner = baselines.train(algorithm, family, **overrides)
    n, trials = learner.settings.test_tasks, learner.settings.trials
    seconds, _ = timed(hmcn.adapt, learner, test_family.sample(n))
    row = [f"{x:.1f}" for x in (learner.train_seconds, seconds - sum(scoring), sum(scoring))]
    for tasks, budget in [(10 * n, trials), (n, 10 * trials)] * tenfold:
        row.append(f"{timed(hmcn.adapt, learner, test_family.sample(tasks), trials=budget)[0] / seconds:.1f}")
    return [*row, *[""] * (5 - len(row)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]


def show_stages(cases: list[tuple]) -> None:
    rows = []
    for case in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            label = " ".join(str(x) for x in (*case[:3], *case[4].values()) if x)
            rows.append([label, *fresh_process.submit(stages, *case).result()])
    head = ["", "stage 1, s", "stage 2, s", "scoring, s", "10 x tasks", "10 x trials", "peak MB"]
    print(tables.table(head, rows), "\n", flush=True)


def parts() -> None:
    print(f"start-up: {command('hmcn.py --help')[0]:.1f} s")
    cases: list[tuple] = [(a, t, None, t in envs.TASKS[:2], {}) for a in NAMES for t in envs.TASKS]
    show_stages([*cases, ("hmcn", "cartpole", None, False, {"preset": "paper"})])


def sizes() -> None:
    print("100,000 bandits: {:.1f} s, {} MB".format(*command("hmcn.py --task bandit --test-tasks 100000")))
    show_stages([(algorithm, "bandit", 40, False, {}) for algorithm in NAMES])


def workers() -> None:
    one, two = (command(f"experiments.py compare --task cartpole --seeds 2 --workers {n}")[0] for n in (1, 2))
    print(f"compare: {one:.1f} s on one worker, {two:.1f} s on two, ratio {one / two:.2f}\n")


def profile() -> None:
    """Where stage 1 spends its time on cartpole, and whether late updates cost more than early ones."""
    family, clock = envs.named("cartpole")[0], []
    with cProfile.Profile() as profiler:
        hmcn.meta_train(family)
    functions = pstats.Stats(profiler).get_stats_profile().func_profiles
    for name in "grad", "rollout", "read", "orthogonalise", "critic_loss", "update", "direction":
        print(f"{name}: {functions[name].cumtime / functions['meta_train'].cumtime:.0%}")
    hmcn.meta_train(family, updates=3000, progress=lambda _: clock.append(time.perf_counter()))
    early, late = np.median(np.diff(clock[:300])), np.median(np.diff(clock[-300:]))
    print(f"of 3,000 updates, the last 300 cost {late / early:.2f} times the first 300")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # numpy's too, in child processes
    hmcn.use_one_core()
    sections = {section.__name__: section for section in (peers, parts, sizes, workers, profile)}
    for section in [sections[name] for name in sys.argv[1:] or sections]:
        section()
