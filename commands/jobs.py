"""Running many algorithms and seeds, in parallel, and keeping the runs that are finished."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

import hmcn
from hmcn_core import ignore, require
from hmcn_core.scoring import Run

from . import baselines, envs, results
from .imports import HOME
from .results import Record, Result
from .tasks import Task
from .terminal import ProgressLine

MOST_WORKERS = 61 if sys.platform == "win32" else 1024  # a pool can wait for no more on Windows
NO_START = (
    'a worker could not start. A script must call compare under `if __name__ == "__main__":`, and '
    "define or register nothing there that the family needs. Or use one worker. The worker's error: "
)
SHARED = "seed", "trials", "test_tasks", "score_episodes"  # by all the entries of a result

Overrides = dict[str, Any]  # a preset and settings


@dataclass(frozen=True)
class Job:
    """One algorithm, on one task, with one seed."""

    algorithm: str
    task: Task
    overrides: Overrides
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

    def train(self, progress: Callable = ignore) -> Any:
        """Run stage 1, and return the learner."""
        family, _ = self.task.families()
        learner = baselines.train(self.algorithm, family, progress=progress, **self.overrides)
        learner.trained_on |= self.task.training_flags()
        return learner

    def test(self, learner: Any, progress: Callable = ignore) -> tuple[Any, Run, np.ndarray]:
        """Run stage 2. Return the test tasks, the run on them, and the random policy's scores."""
        _, test_family = self.task.families()
        tasks = new_tasks(test_family, learner.settings)
        run = hmcn.adapt(learner, tasks, progress=progress, shuffled=self.shuffled)
        return tasks, run, hmcn.random_scores(tasks, learner.settings)

    def run(self) -> Record:
        """Run both stages, and return the scores."""
        learner = self.train()
        return results.record(learner, *self.test(learner))

    def attempt(self) -> Record:
        """Run, but let one learner's divergence cost the others nothing."""
        try:
            return self.run()
        except FloatingPointError as error:
            return {"diverged": str(error)}


Plan = dict[str, dict[str, Job]]  # experiment -> entry of its result -> the job of the first seed


def side_by_side(algorithms: Iterable[str], task: Task, overrides: Overrides) -> dict[str, Job]:
    """Return a job for each algorithm, without the overrides that are meant for the others."""
    owners = {name: baselines.ALGORITHMS[name].settings_class for name in algorithms}
    shared_out = {"preset", *baselines.Settings.about()}.union(*(owner.about() for owner in owners.values()))
    jobs = {}
    for name, owner in owners.items():
        others = shared_out - {*owner.about(), "preset" if owner.has_preset else ""}
        jobs[name] = Job(name, task, {key: overrides[key] for key in overrides if key not in others})
    return jobs


def new_tasks(family: Any, settings: Any) -> Any:
    """Draw the test tasks of a seed. They are the same for every algorithm."""
    return family.sample(settings.test_tasks, settings.seed + 1)


def run_entries(entries: dict[str, Job], seeds: int, workers: int) -> Result:
    """Run a plan that has just one experiment."""
    return run_plan({"only": entries}, seeds, workers)["only"]


def run_plan(plan: Plan, seeds: int, workers: int, store: Path | None = None) -> dict[str, Result]:
    """Return a result for each experiment. Runs found in `store` are used, and new ones join them."""
    for name, count, most in ("seeds", seeds, 1000), ("workers", workers, 1024):
        fits = isinstance(count, Integral) and 1 <= count <= most
        require(fits, f"{name} must be a whole number from 1 to {most}, not {count!r}")

    # Every job is checked before the first one starts. Equal jobs share a key, and so run once.
    jobs: dict[str, Job] = {}
    layouts = {}
    for experiment, entries in plan.items():
        settings = [job.check() for job in entries.values()]
        for name in SHARED:  # a family's settings for one learner could have them tested unequally
            values = {getattr(each, name) for each in settings}
            rule = f"{name} must be the same for all, not {values}: put it in the family's `settings`"
            require(len(values) == 1, rule)
        keys = {}
        for (name, job), first in zip(entries.items(), settings):
            runs = seeded(job, first, seeds)
            keys[name] = list(runs)
            jobs |= runs
        layouts[experiment] = job.task, settings, keys

    done = run_jobs(jobs, workers, store)
    return {experiment: results.gather(*layout, done) for experiment, layout in layouts.items()}


# ------------------------------------------ Stored runs ------------------------------------------


def library_files() -> list[Path]:
    """List the files that decide what a run gives, in a clone or in an installed wheel."""
    files = [*HOME.glob("hmcn*.py"), *HOME.glob("hmcn*/*.py")]
    return sorted(files + list(map(Path, [envs.__file__, baselines.__file__, results.__file__, __file__])))


def seeded(job: Job, first: Any, seeds: int) -> dict[str, Job]:
    """Return a job for each seed, under a hash of all that decides its numbers, the source included."""
    source = b"".join(file.read_bytes() for file in library_files() + job.task.files())
    jobs = {}
    for seed in range(first.seed, first.seed + seeds):
        described = repr((job.algorithm, job.task, job.shuffled, replace(first, seed=seed)))
        key = hashlib.sha256(source + described.encode()).hexdigest()[:24]
        jobs[key] = job.but(seed=seed)
    return jobs


def run_jobs(jobs: dict[str, Job], workers: int, store: Path | None) -> dict[str, Record]:
    """Return the record of each job, and run only those that `store` lacks."""
    done = {}
    if store:
        for key in jobs:
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError):  # missing or damaged
                done[key] = json.loads((store / f"{key}.json").read_bytes())[key]
    left = {key: job for key, job in jobs.items() if key not in done}

    progress = ProgressLine("runs")
    for count, (key, record) in enumerate(finish(left, workers), 1):
        done[key] = record
        if store:
            results.write(store / f"{key}.json", {key: record})
        progress.show(count / len(left))
    return done


# -------------------------------------------- Workers --------------------------------------------


def usable_cores() -> int:
    """Count the cores that this process may run on, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def finish(jobs: dict[str, Job], workers: int) -> Iterator[tuple[str, Record]]:
    """Run the jobs, and yield the key and the record of each as it ends."""
    workers = min(workers, len(jobs), MOST_WORKERS)
    if workers <= 1:
        for key, job in jobs.items():
            yield key, job.attempt()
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
            keys = {pool.submit(job.attempt): key for key, job in jobs.items()}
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
