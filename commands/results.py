"""What a result file holds. docs/usage.md describes each key."""

import json
from collections import ChainMap
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import hmcn
from hmcn_core import checkpoints, require
from hmcn_core.migration import name_today
from hmcn_core.scoring import declares

from .tasks import Task, name_of

FORMAT = 2
NAMES = {"ac": "AC", "maml": "MAML", "mc": "Meta-Critic", "hmcn": "HMCN", "hmcn+": "HMCN+"}
NAMES |= {"ac+": "AC+", "mc+": "Meta-Critic+"}  # only in older files

Result = dict


def best_scores(tasks: Any) -> np.ndarray | None:
    """Return the best possible score of each task, if the family knows it."""
    if not declares(tasks, "best_scores"):
        return None
    best = np.asarray(tasks.best_scores(), float)
    require(best.shape == (len(tasks),), f"best_scores gave shape {best.shape}, not one score for each task")
    return best


def record(learner: Any, tasks: Any, run: Any, random: np.ndarray) -> dict:
    """Reduce one learner's run on its test tasks to plain numbers."""
    best = best_scores(tasks)
    return {
        "seeds": learner.settings.seed,
        "learner": learner.name,
        "trials": run.trials,
        "scores": run.scores.tolist(),
        "terminated": run.terminated.tolist(),
        "trial_returns": run.trial_returns.mean(1).tolist(),
        "random": fmean(random),
        "best": None if best is None else fmean(best),
    } | learner.records()


def gather(task: Task, settings: dict, keys: dict, records: dict) -> Result:
    """Join records into a result. For each entry, there are `settings`, and the `keys` of its seeds.

    The entries share their test tasks and trials. Where their settings differ, `config` has the first.
    """
    settings = {name: asdict(settings[name]) for name in settings}
    config = dict(ChainMap(task.options, *settings.values()))
    if task.test is not None:
        config["test_task"] = name_of(task.test)

    entries = {}
    diverged = {}
    for name in keys:
        rows = [records[key] for key in keys[name]]
        if causes := [row["diverged"] for row in rows if "diverged" in row]:
            diverged[name] = causes[0]  # its other seeds alone would flatter it
        else:
            entries[name] = entry = {column: [row[column] for row in rows] for column in rows[0]}
            trials = entry.pop("trials")[0]
    require(entries, "; ".join(diverged.values()))
    first, *_ = entries.values()

    return {
        "format": FORMAT,
        "version": hmcn.__version__,
        "preset": first["trained_on"][0].get("preset", "default"),
        "task": name_of(task.train),
        "config": config,
        "settings": settings,
        "trials": trials,
        "random": fmean(first["random"]),
        "results": entries,
        "diverged": diverged,
    }


def label(result: Result, name: str) -> str:
    """Name an entry. One that is a variant, as in an ablation, is named with its learner."""
    learner = result["results"][name].get("learner", [name])[0]
    shown = NAMES.get(learner, learner)
    return shown if learner == name else f"{shown}, {name}"


def title(result: Result) -> str:
    """Name the task of a result, and its test family if that is another."""
    test_task = result["config"].get("test_task")
    return f"{result['task']}, tested on {test_task}" if test_task else result["task"]


def write(path: str | Path, content: dict) -> None:
    checkpoints.write(path, f"{json.dumps(content)}\n".encode())


def read(path: str | Path) -> Result:
    result = json.loads(Path(path).expanduser().read_bytes())
    require(result["format"] <= FORMAT, "it is from a newer hmcn")
    if result["format"] == 1:  # then "hmcn" meant either learner
        today = partial(name_today, settings=result["config"])
        for name, entry in result["results"].items():
            entry["learner"] = [today(name if name in NAMES else "ac" if name == "AC, longer" else "hmcn")]
        result["results"] = {today(name): entry for name, entry in result["results"].items()}
    return result
