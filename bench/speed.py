"""Time this package and its peer on one core. It needs the `bench` extra, and Linux for peak memory.

python bench/speed.py [peers] [sizes] [library] [agents]      (default: all)
"""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

import hmcn
import hmcn_plus
from hmcn.commands import baselines, envs
from hmcn.commands.tables import table

PEERS = ["bandit", "cartpole", "cartpole-mass", "cartpole-reversed", "mountaincar"]
SIZES = [
    "hmcn_plus.py --task bench/families.py:Pendulum --updates 200",
    "hmcn_plus.py --task bench/families.py:gym_pendulum --updates 200",
    "hmcn_plus.py --task bandit --test-tasks 10000",
    "hmcn_plus.py --task gridworld --updates 50 --test-tasks 1000",
    "hmcn.py --task bandit --updates 50 --trials 250 --test-tasks 100",
]


def command(line: str) -> tuple[float, int, str]:
    """Return the seconds, the peak megabytes and the output of a whole process."""
    began = time.perf_counter()
    words = [sys.executable, *line.split()]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        output = "".join(child.stdout or [])
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{line} failed")
    return time.perf_counter() - began, usage.ru_maxrss // 1024, output


def poles(length: float, n: int) -> Any:
    import gymnasium
    from stable_baselines3.common.env_util import make_vec_env

    def make() -> Any:
        env: Any = gymnasium.make("CartPole-v1", max_episode_steps=200)
        env.unwrapped.length = length
        env.unwrapped.polemass_length = length * env.unwrapped.masspole
        return env

    return make_vec_env(make, n, seed=n)


def ppo(length: float, seed: int) -> tuple[float, int, float]:
    """Return the seconds of learning, the steps and the score, at a score of 195 or 60,000 steps."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    options: dict[str, Any] = dict(n_steps=32, batch_size=256, n_epochs=20, learning_rate=1e-3, gamma=0.98)
    model = PPO("MlpPolicy", poles(length, 8), gae_lambda=0.8, ent_coef=0, seed=seed, **options)
    seconds = 0.0
    score = 0.0
    while score < 195 and model.num_timesteps < 60_000:
        began = time.perf_counter()
        model.learn(2048, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        returns, _ = evaluate_policy(model, poles(length, 20), 20, deterministic=False)
        score = float(np.mean(returns))
    return seconds, model.num_timesteps, score


def peers() -> None:
    # The commands go first: a child's peak memory is never below its parent's size.
    lines = [f"hmcn.py --task {task}" for task in PEERS]
    lines += [f"hmcn_plus.py --task {task}" for task in envs.TASKS]
    ours = {line: command(line) for line in lines}
    rows = []
    times = []
    for seed in 0, 1:
        for length in 1.5, 4.5, 7.5:
            seconds, steps, score = ppo(length, seed)
            times.append(seconds)
            rows.append([length, seed, f"{seconds:.1f}", f"{steps:,}", f"{score:.0f}"])
    peer = np.mean(times)
    print(table(["PPO: length", "seed", "seconds", "steps", "score"], rows), f"\nmean {peer:.1f} s\n")

    rows = []
    for line, (seconds, megabytes, output) in ours.items():
        scores = [words[1] for words in map(str.split, output.splitlines()) if words[0].isdigit()]
        rows.append([line, scores[-1], f"{seconds:.1f}", f"{seconds / peer:.2f}", megabytes])
    print(table(["command", "score", "seconds", "over PPO's mean", "peak MB"], rows), "\n")


def sizes() -> None:
    rows = []
    for line in SIZES:
        seconds, megabytes, _ = command(line)
        rows.append([line, f"{seconds:.1f}", megabytes])
    print(table(["command", "seconds", "peak MB"], rows), "\n")


class Endless(envs.Navigation):
    """A walk that never arrives, so each episode takes the whole horizon."""

    def step(self, *arguments: Any) -> envs.Step:
        state, reward, reached, _ = super().step(*arguments)
        return state, reward, reached & False, False


def library() -> None:
    """Time stage 2 on long episodes, and count the environments that `envs.Gym` builds."""
    family = Endless()
    for algorithm in "hmcn", "hmcn+":
        for horizon in 500, 5000:
            family.horizon = horizon
            critic = baselines.train(algorithm, family, updates=1)
            began = time.perf_counter()
            hmcn.adapt(critic, family.sample(100), trials=1, score_episodes=1)
            print(
                f"{algorithm}: 100 tasks, one trial of {horizon} steps: {time.perf_counter() - began:.1f} s"
            )

    import gymnasium

    def make(rng: np.random.Generator) -> Any:
        built.append(rng)
        return gymnasium.make("CartPole-v1", max_episode_steps=20)

    built: list = []
    gym = envs.Gym(make)
    critic = hmcn_plus.meta_train(gym, updates=65, adapt_steps=1)
    in_stage_1 = len(built)
    hmcn.adapt(critic, gym.sample(100))
    print(f"environments built: {in_stage_1} in 65 updates, {len(built) - in_stage_1} for 100 new tasks\n")


def agents() -> None:
    """Time an agent's `act` and `observe` on a cartpole, early and late in its life."""
    rows = []
    family, _ = envs.named("cartpole")
    tasks = family.sample(1)
    row = np.zeros(1, int)
    rng = np.random.default_rng(0)
    for algorithm in "hmcn", "hmcn+":
        agent = hmcn.Agent(baselines.train(algorithm, family))
        state = tasks.reset(row, rng)
        clock = 0
        seconds = np.zeros(100_000)
        for count in range(1, len(seconds) + 1):
            began = time.perf_counter()
            action = agent.act(state[0])
            stepping = time.perf_counter()
            after, reward, fell, _ = tasks.step(row, state, row + action, rng)
            began += time.perf_counter() - stepping
            clock += 1
            agent.observe(state[0], action, reward[0], after[0], fell[0], clock == 200)
            seconds[count - 1] = time.perf_counter() - began
            state, clock = (tasks.reset(row, rng), 0) if fell[0] or clock == 200 else (after, clock)
            if count in (1000, 10_000, 100_000):
                cost = 1000 * seconds[count - 1000 : count].mean()
                rows.append([algorithm, f"{count:,}", f"{cost:.2f}", len(pickle.dumps(agent)) // 1024])
    print(table(["agent", "after steps", "ms a step", "pickled kB"], rows), "\n")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # numpy's too, in child processes
    torch.set_num_threads(1)
    sections = {section.__name__: section for section in (sizes, peers, library, agents)}
    for name in sorted(sys.argv[1:] or sections, key=list(sections).index):  # memory is measured first
        sections[name]()
