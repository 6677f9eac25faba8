"""Running many algorithms and seeds, in parallel, and keeping the runs that are finished."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from numbers import Integral
from pathlib import Path
from typing import Any

import hmcn
from hmcn_core import Progress, Status, ignore, require

from . import baselines, envs, results
from .tasks import Task, name_of
from .terminal import ProgressLine

MOST_WORKERS = 61 if sys.platform == "win32" else 1024  # a pool can wait for no more on Windows
NO_START = (
    'a worker could not start. A script must call compare under `if __name__ == "__main__":`, and '
    "define or register nothing there that the family needs. Or use one worker. The worker's error: "
)
SHARED = "seed", "trials", "test_tasks", "score_episodes"  # by all the entries of a result


@dataclass(frozen=True)
class Job:
    """One algorithm, on one task, with one seed."""

    algorithm: str
    task: Task
    overrides: dict  # a preset and settings
    shuffled: bool = False  # in stage 2, teach each actor with the embedding of another task

    def but(self, **overrides: Any) -> Job:
        return replace(self, overrides=self.overrides | overrides)

    def check(self) -> Any:
        """Refuse a job that cannot run, without training. Return the settings that it would use."""
        family, test_family = self.task.families()
        learner = baselines.ALGORITHMS[self.algorithm].untrained(family, **self.overrides)
        if test_family is not family:
            hmcn.adapt(learner, test_family.sample(1, 0), trials=0)  # this refuses tasks that do not fit
        results.best_scores(test_family.sample(2, 0))  # this refuses a wrong shape
        require(learner.settings.test_tasks > 1 or not self.shuffled, "shuffled needs --test-tasks 2 or more")
        return learner.settings

    def train(self, progress: Progress = ignore) -> Any:
        """Run stage 1, and return the learner."""
        family, _ = self.task.families()
        learner = baselines.train(self.algorithm, family, progress=progress, **self.overrides)
        learner.trained_on["task"] = name_of(self.task.train)
        return learner

    def test(self, learner: Any, progress: Progress = ignore) -> tuple:
        """Run stage 2. Return the test tasks, the run on them, and the random policy's scores."""
        _, test_family = self.task.families()
        settings = learner.settings
        tasks = test_family.sample(settings.test_tasks, settings.seed + 1)  # the same for every algorithm
        run = hmcn.adapt(learner, tasks, progress=progress, shuffled=self.shuffled)
        return tasks, run, hmcn.random_scores(tasks, settings)

    def run(self) -> dict:
        """Run both stages, and return the scores. One learner's divergence costs the others nothing."""
        try:
            learner = self.train()
            return results.record(learner, *self.test(learner))
        except FloatingPointError as error:
            return {"diverged": str(error)}


Jobs = dict[str, Job]  # by the entry of a result, or by the key of a run


def side_by_side(algorithms: Iterable[str], task: Task, overrides: dict) -> Jobs:
    """Return a job for each algorithm, without the overrides that are meant for the others."""
    owners = {name: baselines.ALGORITHMS[name].settings_class for name in algorithms}
    shared_out = {"preset", *baselines.Settings.about()}.union(*(owner.about() for owner in owners.values()))
    jobs = {}
    for name, owner in owners.items():
        others = shared_out - {*owner.about(), "preset" if owner.has_preset else ""}
        jobs[name] = Job(name, task, {key: overrides[key] for key in overrides if key not in others})
    return jobs


def run_plan(plan: Iterable[Jobs], seeds: int, workers: int, store: Path | None = None) -> list[dict]:
    """Return a result for each experiment. Runs found in `store` are used, and new ones join them."""
    for name, count in ("seeds", seeds), ("workers", workers):
        fits = isinstance(count, Integral) and 1 <= count <= 1024
        require(fits, f"{name} must be a whole number from 1 to 1024, not {count!r}")

    # Every job is checked before the first one starts. Equal jobs share a key, and so run once.
    jobs: Jobs = {}
    layouts = []
    for entries in plan:
        settings = {}
        keys = {}
        for name, job in entries.items():
            settings[name] = job.check()
            keys[name] = seeded(job, settings[name], seeds)
            jobs |= keys[name]
        for name in SHARED:  # a family's settings for one learner could have them tested unequally
            values = {getattr(each, name) for each in settings.values()}
            rule = f"{name} must be the same for all, not {values}: put it in the family's `settings`"
            require(len(values) == 1, rule)
        layouts.append((job.task, settings, keys))

    done = run_jobs(jobs, workers, store)
    return [results.gather(*layout, done) for layout in layouts]


# ------------------------------------------ Stored runs ------------------------------------------

# The files that decide what a run gives, in a clone or in an installed wheel.
HOME = Path(hmcn.core.__file__).parents[1]
LIBRARY = [*HOME.glob("hmcn*.py"), *HOME.glob("hmcn*/*.py")]
LIBRARY += map(Path, [envs.__file__, baselines.__file__, results.__file__, __file__])


def seeded(job: Job, first: Any, seeds: int) -> Jobs:
    """Return a job for each seed, under a hash of all that decides its numbers, the source included."""
    source = [file.read_bytes() for file in sorted(LIBRARY) + job.task.files()]
    jobs = {}
    for seed in range(first.seed, first.seed + seeds):
        described = repr((source, job.algorithm, job.task, job.shuffled, first.but(seed=seed)))
        jobs[hashlib.sha256(described.encode()).hexdigest()] = job.but(seed=seed)
    return jobs


def run_jobs(jobs: Jobs, workers: int, store: Path | None) -> dict:
    """Return the record of each job, and run only those that `store` lacks."""
    done = {}
    if store:
        for key in jobs:
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError):  # missing or damaged
                done[key] = json.loads((store / f"{key}.json").read_bytes())[key]
    left = {key: jobs[key] for key in jobs if key not in done}

    progress = ProgressLine("runs")
    for count, (key, record) in enumerate(finish(left, workers), 1):
        done[key] = record
        if store:
            results.write(store / f"{key}.json", {key: record})
        progress(Status(count / len(left)))
    return done


# -------------------------------------------- Workers --------------------------------------------


def usable_cores() -> int:
    """Count the cores that this process may run on, which can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def finish(jobs: Jobs, workers: int) -> Iterator[tuple]:
    """Run the jobs, and yield the key and the record of each as it ends."""
    workers = min(workers, len(jobs), MOST_WORKERS)
    if workers <= 1:
        for key in jobs:
            yield key, jobs[key].run()
        return

    context = multiprocessing.get_context("spawn")
    lifeline, our_end = context.Pipe(duplex=False)
    with lifeline, ProcessPoolExecutor(workers, context, hold, (lifeline,)) as pool, our_end:
        with ExitStack() as stack:  # workers inherit this deafness to Ctrl-C as they start
            with suppress(ValueError):  # only the main thread handles signals
                handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
                stack.callback(signal.signal, signal.SIGINT, handler)
            # The check passed in this process, so a failure shows what a new one lacks.
            check = pool.submit(next(iter(jobs.values())).check)
            keys = {pool.submit(jobs[key].run): key for key in jobs}
        if error := check.exception():
            raise OSError(f"{NO_START}{error}") from error
        for future in as_completed(keys):
            if isinstance(future.exception(), BrokenExecutor):
                raise OSError("a worker crashed, or was killed for lack of memory: try fewer workers")
            yield keys[future], future.result()
        pool.shutdown()


def hold(lifeline: Connection) -> None:
    """End this worker once its parent closes the lifeline: by an error, by Ctrl-C or by being killed."""

    def follow() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
