"""Run many algorithms and seeds, and draw what they learn."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

import hmcn
import hmcn_files

from . import animations, baselines, flags, jobs, plots, results, tables
from .jobs import Job
from .paper import reproduce
from .results import Result
from .tasks import name_of
from .terminal import ProgressLine, as_command

NOT_ABLATED = "updates", "actor_rate"  # every row has the same budget, and the default trains no such actors


def compare(args: Namespace) -> None:
    """Compare algorithms on one task, with intervals and Welch tests over seeds."""
    check_outputs(args)
    job = job_of(args)
    result = jobs.compare(job.task, args.algos, args.seeds, args.workers, job.overrides)
    write_outputs(args, result)
    print(tables.comparison(result))


def ablate(args: Namespace) -> None:
    """Run the default beside itself with one part taken away at a time."""
    if args.preset == "paper":
        raise ValueError("ablate takes parts from the default, so it has no --preset paper")
    check_outputs(args)
    entries = ablations(job_of(args))
    if args.only:
        entries = only(entries, args.only)
    result = jobs.run_entries(entries, args.seeds, args.workers)
    write_outputs(args, result)
    print(tables.score_table(result))


def ablations(default: Job) -> dict[str, Job]:
    """Return two controls, and a job for each departure from the paper and for each group of them."""
    few_updates = min(50, default.check().updates)  # enough to learn the scales of the inputs
    entries = {
        "default": default,
        "shuffled embeddings": replace(default, shuffled=True),
        "untrained critic": default.but(critic_rate=0.0, updates=few_updates),
    }
    family, _ = default.task.families()
    published = hmcn.Settings.of(family, "paper")
    groups: dict[str, dict] = {}
    for spec in fields(published):
        if "paper" in spec.metadata and spec.name not in NOT_ABLATED:
            change = {spec.name: getattr(published, spec.name)}
            entries[f"paper's {spec.name}"] = default.but(**change)
            groups.setdefault(spec.metadata["group"], {}).update(change)
    for group, changes in groups.items():
        entries[f"paper's {group}, jointly"] = default.but(**changes)
    return entries


def only(entries: dict[str, Job], words: list[str]) -> dict[str, Job]:
    """Keep the default, and the rows whose names hold one of the words."""
    wanted = {"default"}
    for word in words:
        found = {name for name in entries if word in name}
        if not found:
            raise ValueError(f"no {word!r} in: {'; '.join(entries)}")
        wanted |= found
    return {name: job for name, job in entries.items() if name in wanted}


def paper(args: Namespace) -> None:
    """Rerun every experiment of the paper into one report. Run it again to go on after a stop."""
    seeds = args.seeds
    if seeds is None:
        seeds = 2 if args.quick else 10
    overrides = flags.settings_of(args, baselines.Settings)
    folder = Path(args.out).expanduser()
    reproduce(folder, overrides, seeds, args.workers, args.quick)
    print(f"wrote {folder / 'report.md'}")


def plot(args: Namespace) -> None:
    """Draw a saved result file."""
    flags.check_outputs(args.plot, inputs=[args.file])
    plots.check(args.plot)
    try:
        figure = plots.overview(results.read(args.file))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {args.file} as a result file ({cause})") from error
    plots.save(figure, args.plot)


def embeddings(args: Namespace) -> None:
    """Draw the embeddings of new tasks, coloured by the family's labels or else by final score."""
    job = job_of(args)
    flags.check_outputs(args.plot, inputs=job.task.files())
    plots.check(args.plot)
    if job.check().test_tasks < 2:
        raise ValueError("a picture of embeddings needs --test-tasks 2 or more")
    critic = job.train(ProgressLine("stage 1"))

    # A bundled test family may hold just one task, so it is drawn only if it was asked for.
    family, test_family = job.task.families()
    asked = args.test_task is not None or args.test_height is not None
    tasks = jobs.new_tasks(test_family if asked else family, critic.settings)
    run = hmcn.adapt(critic, tasks, progress=ProgressLine("stage 2"))
    labels = {}
    if getattr(tasks, "labels", None) is not None:
        for name, values in tasks.labels().items():
            if len(np.unique(values)) > 1:
                labels[name] = values
    labels = labels or {"final score": run.task_scores[-1]}
    figure = plots.embeddings(args.test_task or args.task, np.asarray(run.embeddings), labels)
    plots.save(figure, args.plot)


def watch(args: Namespace) -> None:
    """Animate one new task before and after adaptation."""
    job = job_of(args)
    flags.check_outputs(args.out, inputs=job.task.files())
    plots.check(args.out, (".gif",))
    job.check()
    critic = job.train(ProgressLine("stage 1"))
    _, test_family = job.task.families()
    task = jobs.new_tasks(test_family, replace(critic.settings, test_tasks=1))
    picture = animations.watch(name_of(job.task.tested), critic, task)
    hmcn_files.write(args.out, picture)


def job_of(args: Namespace) -> Job:
    return Job("hmcn", flags.task_of(args), flags.settings_of(args, baselines.Settings))


def check_outputs(args: Namespace) -> None:
    flags.check_outputs(args.json, args.plot, inputs=flags.task_of(args).files())
    if args.plot:
        plots.check(args.plot)


def write_outputs(args: Namespace, result: Result) -> None:
    """Write the files. This comes before any printing, so that a closed pipe costs no result."""
    if args.json:
        results.write(args.json, result)
    if args.plot:
        plots.save(plots.overview(result), args.plot)


def parse() -> Namespace:
    parser = flags.Parser(description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers: dict[Callable, ArgumentParser] = {}
    for command in compare, ablate, paper, plot, embeddings, watch:
        about = command.__doc__
        parsers[command] = subparsers.add_parser(command.__name__, help=about, description=about)
        parsers[command].set_defaults(command=command)

    for command in compare, ablate, embeddings, watch:
        flags.add_task(parsers[command])

    names = list(baselines.ALGORITHMS)
    add = parsers[compare].add_argument
    add("--algos", nargs="+", choices=names, default=names, help="the algorithms (default: all)")
    add = parsers[ablate].add_argument
    add("--only", nargs="+", metavar="WORD", help="the rows with these words (default: all)")
    for command in compare, ablate:
        add = parsers[command].add_argument
        add("--seeds", type=int, default=5, metavar="N", help="how many, from --seed on (default: 5)")
        add("--json", metavar="FILE", help="write the result")
        add("--plot", metavar="FILE", help="draw the result, as .png, .svg or .pdf")

    parsers[paper].usage = "%(prog)s [--quick] [--out DIR] [options]"
    add = parsers[paper].add_argument
    add("--quick", action="store_true", help="write a rough report from short runs")
    add("--out", metavar="DIR", default="report", help="where it all goes (default: report)")
    add("--seeds", type=int, metavar="N", help="how many, from --seed on (default: 10; quick: 2)")
    cores = jobs.usable_cores()
    for command in compare, ablate, paper:
        add = parsers[command].add_argument
        add("--workers", type=int, default=cores, metavar="N", help="processes (default: one per core)")

    parsers[plot].add_argument("file", help="a result file, as --json writes it")
    for command in plot, embeddings:
        add = parsers[command].add_argument
        add("--plot", metavar="FILE", required=True, help="the picture, as .png, .svg or .pdf")
    add = parsers[watch].add_argument
    add("--out", metavar="FILE", default="watch.gif", help="the animation (default: watch.gif)")

    for command in compare, ablate, paper, embeddings, watch:
        flags.add_settings(parsers[command], baselines.Settings)
    return parser.parse_args()


@as_command()
def main() -> None:
    args = parse()
    args.command(args)
