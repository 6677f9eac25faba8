"""Running many algorithms and seeds, in parallel, and keeping the runs that are finished."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import hmcn
from hmcn_parts import ignore
from hmcn_rollouts import require
from hmcn_scoring import Run

from . import baselines, envs, results
from .results import Record, Result
from .tasks import Task
from .terminal import ProgressLine

WINDOWS_WORKERS = 61  # the most that a process pool can wait for there
SHARED = "seed", "trials", "test_tasks", "score_episodes"  # by all the entries of a result


@dataclass(frozen=True)
class Job:
    """One algorithm, on one task, with one seed."""

    algorithm: str
    task: Task
    overrides: dict[str, Any]  # a preset, and settings of any of the algorithms
    shuffled: bool = False  # in stage 2, teach each actor with the embedding of another task

    def but(self, **overrides: Any) -> Job:
        return replace(self, overrides=self.overrides | overrides)

    def own_overrides(self) -> dict[str, Any]:
        """Leave out the settings that only other algorithms have."""
        kind = baselines.ALGORITHMS[self.algorithm]
        names = ["preset"] + [spec.name for spec in fields(kind.Settings)]
        return {name: self.overrides[name] for name in names if name in self.overrides}

    def check(self) -> Any:
        """Refuse a job that cannot run, without training. Return the settings that it would use."""
        family, test_family = self.task.families()
        baselines.Settings.of(family, **self.overrides)  # this names a misspelt setting
        kind = baselines.ALGORITHMS[self.algorithm]
        learner = kind.untrained(family, **self.own_overrides())
        if test_family is not family:
            hmcn.adapt(learner, test_family.sample(1, 0), trials=0)  # this refuses tasks that do not fit
        results.best_scores(test_family.sample(2, 0))  # this refuses a wrong shape
        if self.shuffled and learner.settings.test_tasks < 2:
            raise ValueError("shuffled embeddings need --test-tasks 2 or more")
        return learner.settings

    def train(self, progress: Callable = ignore) -> Any:
        """Run stage 1, and return the learner."""
        family, _ = self.task.families()
        learner = baselines.train(self.algorithm, family, progress=progress, **self.own_overrides())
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


Plan = dict[str, dict[str, Job]]  # experiment -> entry of its result -> the job of the first seed


def new_tasks(family: Any, settings: Any) -> Any:
    """Draw the test tasks of a seed. They are the same for every algorithm."""
    return family.sample(settings.test_tasks, settings.seed + 1)


def compare(task: Task, algorithms: Sequence[str], seeds: int, workers: int, overrides: dict) -> Result:
    """Run each algorithm with each seed."""
    known = list(baselines.ALGORITHMS)
    if not algorithms or not set(algorithms) <= set(known):
        raise ValueError(f"algorithms must be a list of some of {known}, not {algorithms!r}")
    entries = {name: Job(name, task, overrides) for name in algorithms}
    return run_entries(entries, seeds, workers)


def run_entries(entries: dict[str, Job], seeds: int, workers: int) -> Result:
    """Run a plan that has just one experiment."""
    return run_plan({"only": entries}, seeds, workers)["only"]


def run_plan(plan: Plan, seeds: int, workers: int, store: Path | None = None) -> dict[str, Result]:
    """Return a result for each experiment. Runs found in `store` are used, and new ones join them."""
    if seeds not in range(1, 1001):
        raise ValueError(f"seeds must be a count from 1 to 1000, not {seeds!r}")
    if workers not in range(1, 1025):
        raise ValueError(f"workers must be a count from 1 to 1024, not {workers!r}")

    # Every job is checked before the first one starts. Equal jobs share a key, and so run once.
    jobs = {}
    keys: dict[tuple[str, str], list[str]] = {}
    settings = {}
    for experiment, entries in plan.items():
        for name, job in entries.items():
            first = job.check()
            source = source_digest(job.task)
            settings[experiment, name] = first
            keys[experiment, name] = []
            for seed in range(first.seed, first.seed + seeds):
                key = key_of(job, replace(first, seed=seed), source)
                keys[experiment, name].append(key)
                jobs[key] = job.but(seed=seed)
        check_comparable([settings[experiment, name] for name in entries])

    done = run_jobs(jobs, workers, store)

    gathered = {}
    for experiment, entries in plan.items():
        records = {}
        for name in entries:
            records[name] = [done[key] for key in keys[experiment, name]]
        task = next(iter(entries.values())).task
        used = [settings[experiment, name] for name in entries]
        gathered[experiment] = results.gather(task, used, records)
    return gathered


def check_comparable(settings: list[Any]) -> None:
    """Refuse entries that would be tested unequally, which a family's `baseline_settings` could cause."""
    for name in SHARED:
        values = sorted({getattr(each, name) for each in settings})
        rule = f"{name} must be the same for all, not {values}: take it out of baseline_settings"
        require(len(values) == 1, rule)


# ------------------------------------------ Stored runs ------------------------------------------


def library_files() -> list[Path]:
    """List the files that decide what a run gives: each hmcn*.py, and those that it is run with."""
    names = [name for name in sorted(sys.modules) if name.startswith("hmcn") and "." not in name]
    modules = [sys.modules[name] for name in names] + [envs, baselines, results]
    return [Path(str(module.__file__)) for module in modules] + [Path(__file__)]


def source_digest(task: Task) -> str:
    digest = hashlib.sha256()
    for file in library_files() + task.files():
        digest.update(file.read_bytes())
    return digest.hexdigest()


def key_of(job: Job, settings: Any, source: str) -> str:
    """Return a name for everything that decides a job's numbers, the source code included."""
    described = repr((job.algorithm, job.task, job.shuffled, settings, source))
    return hashlib.sha256(described.encode()).hexdigest()[:24]


def stored_run(store: Path, key: str) -> Record | None:
    """Return the run that is stored under `key`, or None if it is missing or damaged."""
    try:
        stored = json.loads((store / f"{key}.json").read_bytes())
        return stored[key]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def run_jobs(jobs: dict[str, Job], workers: int, store: Path | None) -> dict[str, Record]:
    """Return the record of each job, and run only those that `store` lacks."""
    done = {}
    left = {}
    for key, job in jobs.items():
        record = stored_run(store, key) if store else None
        if record:
            done[key] = record
        else:
            left[key] = job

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


def count_workers(jobs: dict[str, Job], wanted: int) -> int:
    """Return how many of the `wanted` processes these jobs can use."""
    workers = min(wanted, len(jobs))
    if sys.platform == "win32":
        workers = min(workers, WINDOWS_WORKERS)
    if workers > 1 and not can_send(jobs):
        advice = "other processes cannot import this family, so it runs in one; give it as 'FILE.py:NAME'"
        warnings.warn(advice, stacklevel=2)
        return 1
    return workers


def can_send(jobs: dict[str, Job]) -> bool:
    """Say whether a new process could rebuild the jobs. It cannot import what a notebook defines."""
    try:
        data = pickle.dumps(jobs)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    script = getattr(sys.modules["__main__"], "__file__", "")
    return os.path.isfile(script) or b"__main__" not in data


def finish(jobs: dict[str, Job], workers: int) -> Iterator[tuple[str, Record]]:
    """Run the jobs, and yield the key and the record of each as it ends."""
    workers = count_workers(jobs, workers)
    if workers <= 1:
        for key, job in jobs.items():
            yield key, job.run()
        return

    others = set(multiprocessing.active_children())  # the caller's own processes
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, start_worker) as pool:
        # Workers inherit this deafness to Ctrl-C as they start. This process stops them instead.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            keys = {pool.submit(job.run): key for key, job in jobs.items()}
            signal.signal(signal.SIGINT, handler)
            for future in as_completed(keys):
                yield keys[future], future.result()
        except BrokenProcessPool as error:
            raise OSError("a worker stopped, perhaps for lack of memory: try fewer workers") from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise
        finally:
            signal.signal(signal.SIGINT, handler)


def start_worker() -> None:
    """Make this worker end with its parent, even if the parent is killed."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
