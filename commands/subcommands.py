"""Run many algorithms and seeds, and draw what they learn."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import hmcn
import hmcn_plus
from hmcn_core import checkpoints, require

from . import animations, baselines, flags, jobs, plots, results, tables
from .jobs import Job
from .paper import paper
from .tasks import name_of
from .terminal import ProgressLine, as_command


def compare(args: Namespace) -> None:
    """Compare algorithms on one task, with intervals and Welch tests over seeds."""
    job = flags.job_of(args)
    entries = jobs.side_by_side(args.algos, job.task, job.overrides)
    result = jobs.run_entries(entries, args.seeds, args.workers)
    flags.write_outputs(args, result)
    print(tables.comparison(result))


def ablate(args: Namespace) -> None:
    """Run the default beside itself with one part taken away at a time."""
    require(args.preset != "paper", "ablate takes parts from the default, so it has no --preset paper")
    entries = ablations(flags.job_of(args))
    for word in args.only:
        require(any(word in name for name in entries), f"no {word!r} in: {'; '.join(entries)}")
    wanted = "default", *args.only
    entries = {name: job for name, job in entries.items() if any(word in name for word in wanted)}
    result = jobs.run_entries(entries, args.seeds, args.workers)
    flags.write_outputs(args, result)
    print(tables.score_table(result))


def ablations(default: Job) -> dict[str, Job]:
    """Return two controls, and a job for each setting that has another value in the paper."""
    settings = default.check()
    entries = {
        "default": default,
        "shuffled embeddings": replace(default, shuffled=True),
        "untrained critic": default.but(critic_rate=0.0, updates=min(50, settings.updates)),  # for the scales
    }
    for name, about in settings.about().items():
        if "paper" in about and name != "updates":
            entries[f"paper's {name}"] = default.but(**{name: about["paper"]})
    return entries


def plot(args: Namespace) -> None:
    """Draw a saved result file."""
    flags.check_outputs(args, [args.file])
    try:
        figure = plots.overview(results.read(args.file))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {args.file} as a result file ({cause})") from error
    plots.save(figure, args.plot)


def embeddings(args: Namespace) -> None:
    """Draw the embeddings of new tasks, coloured by the family's labels or else by final score."""
    job = flags.job_of(args)
    require(job.check().test_tasks > 1, "a picture of embeddings needs --test-tasks 2 or more")
    critic = job.train(ProgressLine("stage 1"))

    # A bundled test family may hold just one task, so it is drawn only if it was asked for.
    family, test_family = job.task.families()
    asked = args.test_task is not None or args.test_height is not None
    tasks = jobs.new_tasks(test_family if asked else family, critic.settings)
    run = hmcn.adapt(critic, tasks, progress=ProgressLine("stage 2"))
    known = tasks.labels() if getattr(tasks, "labels", None) else {}
    labels = {name: values for name, values in known.items() if len(np.unique(values)) > 1}
    labels = labels or {"final score": run.task_scores[-1]}
    figure = plots.embeddings(heading(job), np.asarray(run.embeddings), labels)
    plots.save(figure, args.plot)


def watch(args: Namespace) -> None:
    """Animate one new task before and after adaptation."""
    job = flags.job_of(args)
    job.check()
    critic = job.train(ProgressLine("stage 1"))
    _, test_family = job.task.families()
    task = jobs.new_tasks(test_family, replace(critic.settings, test_tasks=1))
    picture = animations.watch(heading(job), critic, task)
    checkpoints.write(args.out, picture)


def heading(job: Job) -> str:
    return f"{results.NAMES[job.algorithm]} on {name_of(job.task.tested)}"


def parse() -> Namespace:
    main_parser = flags.Parser(description=__doc__)
    subparsers = main_parser.add_subparsers(required=True, metavar="COMMAND")
    for command in compare, ablate, paper, plot, embeddings, watch:
        parser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        parser.set_defaults(command=command, algo="hmcn")
        add_flags(parser, command)
    return main_parser.take_flags()


def add_flags(parser: ArgumentParser, command: Callable) -> None:
    add = parser.add_argument
    if command not in (paper, plot):
        flags.add_task(parser)
    if command is compare:
        names = list(baselines.ALGORITHMS)
        add("--algos", nargs="+", choices=names, default=names, help="the algorithms (default: all)")
    if command in (ablate, embeddings, watch):
        add("--algo", choices=["hmcn", "hmcn+", "mc"], help="the learner (default: hmcn)")
    if command is ablate:
        add("--only", nargs="+", default=[""], metavar="WORD", help="rows with these words (default: all)")
    if command in (compare, ablate):
        add("--seeds", type=int, default=5, metavar="N", help="how many, from --seed on (default: 5)")
        flags.add_outputs(parser)
    if command is paper:
        add("--quick", action="store_true", help="write a rough report from short runs")
        add("--out", metavar="DIR", default="report", help="where it all goes (default: report)")
        add("--seeds", type=int, metavar="N", help="how many, from --seed on (default: 10; quick: 2)")
    if command in (compare, ablate, paper):
        cores = jobs.usable_cores()
        add("--workers", type=int, default=cores, metavar="N", help="processes (default: one per core)")
    if command in (plot, embeddings):
        add("--plot", metavar="FILE", required=True, help="the picture, as .png, .svg or .pdf")
    if command is watch:
        add("--out", metavar="FILE", default="watch.gif", help="the animation (default: watch.gif)")
    if command is plot:
        add("file", help="a result file, as --json writes it")
    else:
        flags.add_settings(parser, hmcn.Settings, baselines.Settings, hmcn_plus.Settings)


@as_command()
def main() -> None:
    args = parse()
    args.command(args)
