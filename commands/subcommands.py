"""Run many algorithms and seeds, and draw what they learn."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

import hmcn
import hmcn_plus
from hmcn_core import checkpoints, require

from . import animations, baselines, envs, flags, jobs, plots, results, tables
from .jobs import Job
from .paper import paper
from .tasks import Task
from .terminal import ProgressLine, as_command


def compare(args: Namespace) -> None:
    """Compare algorithms on one task, with intervals and Welch tests over seeds."""
    job = flags.job_of(args)
    print(tables.comparison(run(args, jobs.side_by_side(args.algos, job.task, job.overrides))))


def run(args: Namespace, entries: jobs.Jobs) -> dict:
    (result,) = jobs.run_plan([entries], args.seeds, args.workers)
    flags.write_outputs(args, result)
    return result


def ablate(args: Namespace) -> None:
    """Run the default beside itself with one part taken away at a time."""
    require(args.preset != "paper", "ablate takes parts from the default, so it has no --preset paper")
    entries = ablations(flags.job_of(args))
    listed = "; ".join(entries)
    for word in args.only:
        require(word in listed, f"no {word!r} in: {listed}")
    wanted = "default", *args.only
    entries = {name: entries[name] for name in entries if any(word in name for word in wanted)}
    print(tables.score_table(run(args, entries)))


def ablations(default: Job) -> jobs.Jobs:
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
        raise ValueError(
            f"cannot read {args.file} as a result file ({type(error).__name__}: {error})"
        ) from error
    plots.save(figure, args.plot)


def embeddings(args: Namespace) -> None:
    """Draw the embeddings of new tasks, coloured by the family's labels or else by final score."""
    job = flags.job_of(args)
    require(job.check().test_tasks > 1, "a picture of embeddings needs --test-tasks 2 or more")
    critic = job.train(ProgressLine("stage 1"))
    if (args.task, args.test_task, args.test_height) == ("mountaincar", None, None):
        job = replace(job, task=Task(envs.MountainCar()))  # it is usually tested on just one task
    tasks, run, _ = job.test(critic, ProgressLine("stage 2"))
    known = tasks.labels() if getattr(tasks, "labels", None) else {}
    labels = {name: known[name] for name in known if len(set(known[name])) > 1}
    labels = labels or {"final score": run.task_scores[-1]}
    plots.save(plots.embeddings(heading(args), run.embeddings.numpy(), labels), args.plot)


def watch(args: Namespace) -> None:
    """Animate one new task before and after adaptation."""
    job = flags.job_of(args)
    seed = job.check().seed
    critic = job.train(ProgressLine("stage 1"))
    _, test_family = job.task.families()
    checkpoints.write(args.out, animations.watch(heading(args), critic, test_family.sample(1, seed + 1)))


def heading(args: Namespace) -> str:
    return f"{results.NAMES[args.algo]} on {args.test_task or args.task}"


def parse() -> Namespace:
    main_parser = flags.Parser(description=__doc__)
    subparsers = main_parser.add_subparsers(required=True, metavar="COMMAND")
    for command in compare, ablate, paper, plot, embeddings, watch:
        parser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        parser.set_defaults(command=command, algo="hmcn")
        add_flags(parser, command)
    return main_parser.take_flags()


def add_flags(parser: ArgumentParser, command: object) -> None:
    add = parser.add_argument
    if command in (plot, embeddings):
        add("--plot", metavar="FILE", required=True, help="the picture, as .png, .svg or .pdf")
    if command is plot:
        add("file", help="a result file, as --json writes it")
        return
    if command is paper:
        add("--quick", action="store_true", help="write a rough report from short runs, on 2 seeds")
        add("--out", metavar="DIR", default="report", help="where it all goes (default: report)")
    else:
        flags.add_task(parser)
    if command is compare:
        names = list(baselines.ALGORITHMS)
        add("--algos", nargs="+", choices=names, default=names, help="the algorithms (default: all)")
    if command in (ablate, embeddings, watch):
        add("--algo", choices=["hmcn", "hmcn+", "mc"], help="the learner (default: hmcn)")
    if command is ablate:
        add("--only", nargs="+", default=[""], metavar="WORD", help="rows with these words (default: all)")
    if command in (compare, ablate):
        parser.set_defaults(seeds=5)
        flags.add_outputs(parser)
    if command in (compare, ablate, paper):
        add("--seeds", type=int, help="how many, from --seed on (default: 5; for paper, 10)")
        add("--workers", type=int, default=jobs.usable_cores(), help="processes (default: one per core)")
    if command is watch:
        add("--out", metavar="FILE", default="watch.gif", help="the animation (default: watch.gif)")
    flags.add_settings(parser, hmcn.Settings, baselines.Settings, hmcn_plus.Settings)


@as_command()
def main() -> None:
    args = parse()
    args.command(args)
