"""Run many algorithms and seeds, from the command line or from Python.

python experiments.py compare --task cartpole --plot curves.png

result = experiments.compare(family, seeds=5)
print(experiments.table(result))
experiments.figure(result).savefig("curves.png")
"""

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import warnings
from collections.abc import Sequence
from typing import Any

from hmcn.commands import baselines, imports, jobs, plots, subcommands, tables, tasks


def compare(
    family: Any,
    algorithms: Sequence[str] = tuple(baselines.ALGORITHMS),
    seeds: int = 5,
    test_family: Any = None,
    workers: int = 1,
    **settings: Any,
) -> dict:
    """Train and test each algorithm with each seed, and return the dict that `--json` would hold.

    `family` is a family of tasks, or a string that `--task` accepts. The test tasks come from
    `test_family`, by default the same family. `settings` are a `preset` and any settings; each
    algorithm gets those that it has. The seeds are `seed`, by default 0, and those that follow it.

    The number of `workers` changes no score. They need the families as strings, which each loads for
    itself, and a script must then call this under `if __name__ == "__main__":`. An object may depend on
    anything in this process, so it runs here, with a warning. A file is read afresh in each call.
    """
    known = list(baselines.ALGORITHMS)
    if not algorithms or not set(algorithms) <= set(known):
        raise ValueError(f"algorithms must be a list of some of {known}, not {algorithms!r}")
    task = tasks.Task(family, test_family)
    if workers > 1 and len(task.names) < 2:
        warnings.warn("a family object runs in one process; for more, give 'FILE.py:NAME'", stacklevel=2)
        workers = 1
    entries = jobs.side_by_side(algorithms, task, settings)
    try:
        return jobs.run_plan([entries], seeds, workers)[0]
    finally:
        imports.use()  # the caller gets its own modules back


table = tables.comparison  # the Markdown text that the command prints
figure = plots.overview  # the matplotlib Figure that `--plot` draws, which a notebook shows
main = subcommands.main

if __name__ == "__main__":
    main()
