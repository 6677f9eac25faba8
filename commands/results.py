"""What a result file holds. docs/usage.md describes each key."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import hmcn_files
from hmcn_rollouts import declares, require

from .tasks import Task, name_of

FORMAT = 1
NAMES = {"ac": "AC", "maml": "MAML", "mc": "Meta-Critic", "hmcn": "HMCN"}

Record = dict[str, Any]  # one seed's entry in each list of a result file
Result = dict[str, Any]


def best_scores(tasks: Any) -> np.ndarray | None:
    """Return the best possible score of each task, if the family knows it."""
    if not declares(tasks, "best_scores"):
        return None
    best = np.asarray(tasks.best_scores(), float)
    require(best.shape == (len(tasks),), f"best_scores gave shape {best.shape}, not one score for each task")
    return best


def record(learner: Any, tasks: Any, run: Any, random: np.ndarray) -> Record:
    """Reduce one learner's run on its test tasks to plain numbers."""
    best = best_scores(tasks)
    return {
        "seeds": learner.settings.seed,
        "trials": list(run.trials),
        "scores": run.scores.tolist(),
        "terminated": run.terminated.tolist(),
        "trial_returns": run.trial_returns.mean(1).tolist(),
        "random": float(random.mean()),
        "best": None if best is None else float(best.mean()),
        "train_steps": learner.train_steps,
        "train_seconds": learner.train_seconds,
        "trained_on": learner.trained_on,
        "history": learner.history,
    }


def gather(task: Task, settings: list[Any], keys: dict[str, list[str]], records: dict[str, Record]) -> Result:
    """Join records into a result. `keys` names those of each entry, one for each seed.

    The entries share their test tasks and trials. Where their `settings` differ, the first is stored.
    """
    config: dict[str, Any] = {}
    for each in reversed(settings):
        config |= asdict(each)

    entries = {}
    for name in keys:
        rows = [records[key] for key in keys[name]]
        entries[name] = {column: [row[column] for row in rows] for column in rows[0] if column != "trials"}

    return {
        "format": FORMAT,
        "task": name_of(task.train),
        "config": config | task.config(),
        "trials": rows[0]["trials"],
        "random": float(np.mean(entries[name]["random"])),
        "results": entries,
    }


def title(result: Result) -> str:
    """Name the task of a result, and its test family if that is another."""
    test_task = result.get("config", {}).get("test_task")
    if test_task is None:
        return result["task"]
    return f"{result['task']}, tested on {test_task}"


def write(path: str | Path, content: dict[str, Any]) -> None:
    text = json.dumps(content) + "\n"
    hmcn_files.write(path, text.encode())


def read(path: str | Path) -> Result:
    result = json.loads(Path(path).expanduser().read_bytes())
    require(result["format"] <= FORMAT, "it is from a newer hmcn")
    return result
