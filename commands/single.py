"""`python hmcn.py` and `python hmcn_plus.py`: one critic, trained and tested."""

from typing import Any

import hmcn
from hmcn_core import Array, require

from . import baselines, flags, results, tables
from .jobs import Job
from .tasks import is_bandit
from .terminal import ProgressLine, as_command

DIAGNOSIS = """
   actor  {actor:<15.{digits}f}  the taught actor
  critic  {critic:<15.{digits}f}  the critic, played greedily
shuffled  {shuffled:<15.{digits}f}  an actor taught with another task's embedding
  random  {random:<15.{digits}f}  the random policy
{verdict}"""


@as_command()
def main(name: str = "hmcn") -> None:
    parser = flags.Parser(description=f"Meta-train {results.NAMES[name]}, and test it on new tasks.")
    parser.set_defaults(algo=name)
    flags.add_task(parser)
    flags.add_settings(parser, baselines.ALGORITHMS[name].settings_class)
    add = parser.add_argument
    add("--diagnose", action="store_true", help="also check whether the critic infers the task")
    flags.add_outputs(parser)
    add("--save", metavar="FILE", help="write the trained critic")
    add("--load", metavar="FILE", help="read a critic, and skip stage 1")
    add("--version", action="version", version=hmcn.__version__)
    args = parser.take_flags()
    job = flags.job_of(args)

    # Stage 1, or a checkpoint in its place.
    critic = None if args.load is None else load(args.load, job)
    settings = critic.settings if critic else job.check()
    require(settings.test_tasks > 1 or not args.diagnose, "--diagnose needs --test-tasks 2 or more")
    critic = critic or job.train(ProgressLine("stage 1"))
    if args.save:
        hmcn.save(critic, args.save)

    # Stage 2.
    tasks, run, random = job.test(critic, ProgressLine("stage 2"))
    record = results.record(critic, tasks, run, random)
    if args.diagnose:
        record["diagnosis"] = diagnosis = hmcn.diagnose(critic, tasks)._asdict()
    result = results.gather(job.task, {critic.name: critic.settings}, {critic.name: ["run"]}, {"run": record})

    flags.write_outputs(args, result)
    cost = f"{critic.train_steps:,} steps and {critic.train_seconds:.1f} s"
    print(f"{results.NAMES[critic.name]} on {results.title(result)}; stage 1 took {cost}")
    if args.load:
        print(origin(critic, job.task.tested))
    digits = tables.digits_of(result)
    print_scores(tasks, run, random, digits)
    if args.diagnose:
        print(DIAGNOSIS.format(digits=digits, **diagnosis))


def load(path: str, job: Job) -> Any:
    """Read a critic, and give it the typed settings of stage 2. Any others must be as they were."""
    critic = hmcn.load(path)
    typed = dict(job.overrides)
    if typed.pop("preset", None):  # a preset stands for all the settings of stage 1
        preset = job.check()
        typed |= {name: getattr(preset, name) for name in preset.about() if name not in critic.STAGE_2}
    critic.settings = critic.stage_2_settings(typed)
    return critic


def origin(critic: Any, tested: str) -> str:
    """Say what a loaded critic was trained on, which need not be what it is tested on."""
    details = dict(critic.trained_on)
    details.pop("retired_settings", None)
    name = details.pop("task", details.pop("family", "a task that its file does not name"))
    listed = ", ".join(f"{key} {value}" for key, value in details.items())
    return f"It was trained on {name} ({listed}), and is tested on {tested} (seed {critic.settings.seed})."


def print_scores(tasks: Any, run: Any, random: Array, digits: int) -> None:
    """Print the learning curve. Its intervals are over the test tasks, for this one critic."""
    termination = getattr(tasks, "termination", None)

    def print_row(label: Any, scores: Array, note: str = "") -> None:
        print(f"{label:>8}  {tables.mean_and_interval(scores, digits):15}  {note}".rstrip())

    unit = "pulls" if is_bandit(tasks) else "episodes"
    print(f"{unit:>8}  score on {len(tasks):,} new tasks, with 95% interval")
    for trials, scores, share in zip(run.trials, run.task_scores, run.terminated):
        print_row(trials, scores, f"{termination} {share:4.0%}" if termination else "")
    print_row("random", random)
    if (best := results.best_scores(tasks)) is not None:
        print_row("best arm" if is_bandit(tasks) else "best", best)


def main_plus() -> None:
    main("hmcn+")
