"""Run many algorithms and seeds, from the command line or from Python.

python experiments.py compare --task cartpole --plot curves.png

result = experiments.compare(family, seeds=5)
print(experiments.table(result))
experiments.figure(result).savefig("curves.png")
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

from collections.abc import Sequence
from typing import Any

from hmcn.commands import jobs, plots, subcommands, tables, tasks


def compare(
    family: Any,
    algorithms: Sequence[str] = ("ac", "maml", "mc", "hmcn"),
    seeds: int = 5,
    test_family: Any = None,
    workers: int = 1,
    **settings: Any,
) -> dict[str, Any]:
    """Train and test each algorithm with each seed, and return the dict that `--json` would hold.

    `family` is a family of tasks, or a string that `--task` accepts. The test tasks come from
    `test_family`, by default the same family. `settings` are a `preset` and fields of
    `baselines.Settings`. The seeds are `seed`, by default 0, and those that follow it.

    The number of `workers` changes no score. With more than one, a script must call this under
    `if __name__ == "__main__":`. A family that other processes cannot import, such as a class
    defined in a notebook, runs in this process instead, with a warning.
    """
    task = tasks.Task(family, test_family)
    return jobs.compare(task, algorithms, seeds, workers, settings)


def table(result: dict[str, Any]) -> str:
    """Return the Markdown text that the command prints: scores with intervals, and Welch tests."""
    return tables.comparison(result)


def figure(result: dict[str, Any]) -> Any:
    """Return the matplotlib Figure that `--plot` draws. Its `savefig` method writes it to a file."""
    return plots.overview(result)


def main() -> None:
    """Run the command that `sys.argv` names."""
    subcommands.main()


if __name__ == "__main__":
    main()
