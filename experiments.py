"""Run many algorithms and seeds: compare, ablate, paper, plot, embeddings and watch."""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import hashlib
import json
import multiprocessing
import os
import threading
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any

import hmcn.baselines as baselines
import hmcn.envs as envs
import numpy as np
from hmcn.commands import plots, report, single

import hmcn
import hmcn_files
import hmcn_parts

SOURCE = hashlib.sha256(
    b"".join(Path(str(m.__file__)).read_bytes() for m in (hmcn, hmcn_parts, envs, baselines))
)

# ------------------------------------------ Running jobs ------------------------------------------


@dataclass(frozen=True)
class Job:
    """One algorithm, on one task, with one seed."""

    algorithm: str
    task: tuple[str, int | None, float | None]  # as `envs.named` takes it
    overrides: dict[str, Any]
    shuffled: bool = False  # in stage 2, give each task the embedding of another

    def but(self, **overrides: Any) -> Job:
        return replace(self, overrides=self.overrides | overrides)

    def later(self, seeds: int) -> Job:
        return self.but(seed=self.settings().seed + seeds)

    def settings(self) -> Any:
        return baselines.Settings.of(envs.named(*self.task)[0], **self.overrides)

    def own(self) -> dict[str, Any]:
        """All the settings that this job's algorithm has."""
        settings, kind = self.settings(), baselines.ALGORITHMS[self.algorithm]
        return {spec.name: getattr(settings, spec.name) for spec in fields(kind.Settings)}

    def key(self) -> str:
        """A name for everything that decides the numbers, the source included."""
        facts = self.algorithm, self.task, self.own(), self.shuffled, SOURCE.digest()
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]

    def train(self, progress: hmcn.Progress = hmcn.ignore) -> tuple[hmcn.Learner, Any]:
        """The learner and its test tasks."""
        family, test_family = envs.named(*self.task)
        learner = baselines.train(self.algorithm, family, progress, **self.own())
        if self.shuffled and isinstance(learner, hmcn.HMCN):
            learner.embed.register_forward_hook(lambda net, inputs, k: k.roll(1, 0))
        return learner, single.new_tasks(test_family, learner.settings)

    def run(self) -> dict[str, Any]:
        learner, tasks = self.train()
        run, random = hmcn.adapt(learner, tasks), hmcn.random_scores(tasks, learner.settings)[0].mean()
        return dict(record=single.record(learner, run), trials=run.trials, random=random)


Plan = dict[str, dict[str, Job]]  # experiment -> entry of its result file -> the job of the first seed


def start_worker() -> None:
    def follow_parent() -> None:  # even if it is killed
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    hmcn.use_one_core()
    threading.Thread(target=follow_parent, daemon=True).start()


def finish(jobs: dict[str, Job], workers: int) -> Iterator[tuple[str, dict]]:
    """Run the jobs, and yield each as it ends."""
    if (workers := min(workers, len(jobs))) <= 1:
        yield from ((key, job.run()) for key, job in jobs.items())
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start_worker) as pool:
        try:
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # workers inherit this: we stop them
            keys = {pool.submit(job.run): key for key, job in jobs.items()}
            signal.signal(signal.SIGINT, handler)
            yield from ((keys[future], future.result()) for future in as_completed(keys))
        except BrokenProcessPool as error:
            raise OSError("a worker was killed, perhaps for memory: try fewer --workers") from error
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


def run_jobs(jobs: dict[str, Job], workers: int, store: Path | None) -> dict[str, dict]:
    """The outcome for each key. Runs found in `store` are kept, and new ones join them."""
    stored = [path for key in jobs if store and (path := store / f"{key}.json").exists()]
    done = {path.stem: json.loads(path.read_bytes()) for path in stored}
    left, progress = {key: job for key, job in jobs.items() if key not in done}, single.progress_line("runs")
    for count, (key, outcome) in enumerate(finish(left, workers), 1):
        done[key] = outcome
        if store:
            hmcn_files.write(store / f"{key}.json", json.dumps(outcome).encode())
        progress(count / len(left))
    return done


def run_plan(plan: Plan, seeds: int, workers: int, store: Path | None = None) -> dict[str, dict]:
    """A result file for each experiment."""
    hmcn.require(1 <= seeds <= 1000, f"--seeds must be from 1 to 1000, not {seeds}")
    hmcn.require(1 <= workers <= 1024, f"--workers must be from 1 to 1024, not {workers}")
    firsts = [job for entries in plan.values() for job in entries.values()]
    for job in firsts:  # refuse bad settings before any job starts
        baselines.ALGORITHMS[job.algorithm].untrained(envs.named(*job.task)[0], **job.own())
    jobs = [job.later(i) for i in range(seeds) for job in firsts]
    done = run_jobs({job.key(): job for job in jobs}, workers, store)

    results = {}
    for experiment, entries in plan.items():
        runs = {name: [done[job.later(i).key()] for i in range(seeds)] for name, job in entries.items()}
        name, job = next(iter(entries.items()))  # all have the same tasks and trials
        config = asdict(job.settings()) | envs.describe(envs.named(*job.task)[1])
        random = float(np.mean([run["random"] for run in runs[name]]))
        records = {name: [run["record"] for run in rows] for name, rows in runs.items()}
        results[experiment] = single.result(job.task[0], config, runs[name][0]["trials"], random, records)
    return results


def job_of(flags: Namespace, algorithm: str = "hmcn") -> Job:
    return Job(
        algorithm, (flags.task, flags.arms, flags.test_height), single.chosen(flags, baselines.Settings)
    )


# -------------------------------------------- Commands --------------------------------------------


def compare(flags: Namespace) -> None:
    """Compare algorithms on one task, with intervals and Welch tests over seeds."""
    entries = {algorithm: job_of(flags, algorithm) for algorithm in flags.algos}
    run_and_show(entries, flags, report.comparison)


def ablate(flags: Namespace) -> None:
    """Run the default beside itself with one part taken away at a time."""
    hmcn.require(flags.preset != "paper", "ablate takes parts from the default, so it has no --preset paper")
    job = job_of(flags)
    paper = hmcn.Settings.of(envs.named(*job.task)[0], "paper")
    groups = {
        "paper's widths": ["basic_width", "basic_outputs", "embedding", "meta_width"],
        "paper's rates": ["critic_rate", "actor_rate", "adapt_rate", "gamma"],
        "paper's momentum": ["momentum"],
        "paper's task pool": ["train_tasks"],
    }
    listed = sum(groups.values(), ["updates"])
    departures = [spec.name for spec in fields(paper) if "paper" in spec.metadata]
    groups |= {f"no {name}": [name] for name in departures if name not in listed}
    entries = {
        "default": job,
        "shuffled embeddings": replace(job, shuffled=True),
        "untrained critic": job.but(critic_rate=0.0, updates=50),
        **{row: job.but(**{name: getattr(paper, name) for name in names}) for row, names in groups.items()},
    }
    for word in flags.only:
        hmcn.require(any(word in name for name in entries), f"no {word!r} in: {'; '.join(entries)}")
    wanted = ["default", *flags.only] if flags.only else entries
    entries = {name: job for name, job in entries.items() if any(word in name for word in wanted)}
    run_and_show(entries, flags, report.score_table)


def run_and_show(entries: dict[str, Job], flags: Namespace, as_text: Any) -> None:
    single.check_outputs(flags.json, flags.plot)
    suffix = flags.plot and plots.check(flags.plot)
    result = run_plan({"": entries}, flags.seeds, flags.workers)[""]
    print(as_text(result))
    if flags.json:
        hmcn_files.write(flags.json, json.dumps(result).encode())
    if flags.plot:
        hmcn_files.write(
            flags.plot, plots.curves(result["task"], report.lines(result), result["random"], suffix)
        )


def plot(flags: Namespace) -> None:
    """Draw the learning curves of a saved result file."""
    single.check_outputs(flags.plot, source=flags.file)
    suffix = plots.check(flags.plot)
    try:
        result = json.loads(Path(flags.file).expanduser().read_bytes())
        hmcn.require(result["format"] <= hmcn_files.FORMAT, "it is from a newer hmcn")
        picture = plots.curves(result["task"], report.lines(result), result["random"], suffix)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot read {flags.file} as a result file ({cause})") from error
    hmcn_files.write(flags.plot, picture)


def paper_plan(overrides: dict[str, Any], quick: bool) -> Plan:
    def job(algorithm: str, task: str, arms: int | None = None, **own: Any) -> Job:
        full = Job(algorithm, (task, arms, None), own | overrides)
        if not quick:
            return full
        settings = full.settings()
        less = {name: max(1, getattr(settings, name) // 5) for name in ("updates", "test_tasks")}
        less |= dict(maml_updates=2, trials=settings.trials if arms else max(1, settings.trials // 10))
        return full.but(**less | overrides)

    plan = {f"bandit-{n}": {a: job(a, "bandit", n) for a in report.NAMES} for n in (2, 4, 6)}
    whole_budget = dict(updates=report.UPDATES["cartpole"], max_steps=10**8)  # minutes for each run
    budget = whole_budget if overrides.get("preset") == "paper" and not quick else {}
    for task in report.POLES:
        plan[task] = {algorithm: job(algorithm, task, trials=50, **budget) for algorithm in report.NAMES}
        plan[f"{task}-ac"] = {"AC, longer": job("ac", task, trials=200, test_tasks=20)}
    for net in "actor", "meta":
        deep: dict[int, dict] = {n: {f"{net}_depth": n} for n in (1, 2, 3)}
        plan[f"depth-{net}"] = {f"depth {n}": job("hmcn", "mountaincar", **deep[n]) for n in deep}
    return plan


def paper(flags: Namespace) -> None:
    """Rerun every experiment of the paper into one report. Run it again to go on after a stop."""
    out, overrides = Path(flags.out).expanduser(), single.chosen(flags, baselines.Settings)
    seeds = (2 if flags.quick else 10) if flags.seeds is None else flags.seeds
    hmcn.require(seeds >= 2, "the report's intervals and tests need --seeds 2 or more")
    for name in "trials", "actor_depth", "meta_depth":
        hmcn.require(name not in overrides, f"the paper's experiments set {name} themselves")
    plan = paper_plan(overrides, flags.quick)
    plots.check("figure.png")
    (out / "runs").mkdir(parents=True, exist_ok=True)
    single.check_outputs(str(out / "report.md"))
    results = run_plan(plan, seeds, flags.workers, out / "runs")

    for name, result in results.items():
        hmcn_files.write(out / f"{name}.json", json.dumps(result).encode())
    for name, figure in report.FIGURES.items():
        lines = report.lines(results[name])
        lines |= report.lines(results[f"{name}-ac"]) if name in report.POLES else {}
        hmcn_files.write(out / f"figure-{figure}.png", plots.curves(name, lines, results[name]["random"]))
    typed = overrides | {"seeds": seeds} | ({"quick": True} if flags.quick else {})
    command = " ".join(["python experiments.py paper", *map(as_flag, typed, typed.values())])
    hmcn_files.write(out / "report.md", report.paper(results, command, flags.quick).encode())
    print(f"wrote {ascii(str(out / 'report.md'))}")


def as_flag(name: str, value: Any) -> str:
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    return flag if isinstance(value, bool) else f"{flag} {value}"


def embeddings(flags: Namespace) -> None:
    """Draw the embeddings of the test tasks, coloured by their true parameters."""
    single.check_outputs(flags.plot)
    suffix = plots.check(flags.plot)
    hmcn.require(flags.test_tasks != 1, "a picture of embeddings needs --test-tasks 2 or more")
    critic, tasks = job_of(flags).train(single.progress_line("stage 1"))
    if flags.task == "mountaincar":  # its test tasks all have one height
        tasks = single.new_tasks(envs.MountainCar(), critic.settings)
        truths = {"goal height": tasks.params[:, 0]}
    elif flags.task == "bandit":
        truths = {"best arm": tasks.params.argmax(1)}
    else:
        truths = {name: x for name, x in zip(("length", "mass", "motor"), tasks.params.T) if np.ptp(x)}
    k = np.asarray(hmcn.adapt(critic, tasks, single.progress_line("stage 2")).embeddings)
    hmcn_files.write(flags.plot, plots.embeddings(flags.task, k, truths, suffix))


def watch(flags: Namespace) -> None:
    """Animate one new task before and after adaptation."""
    single.check_outputs(flags.out)
    plots.check(flags.out, (".gif",))
    critic, tasks = job_of(flags).train(single.progress_line("stage 1"))
    trials, rng = critic.settings.trials, critic.settings.rng("stage 2")
    new = hmcn.NewTasks.of(tasks, np.arange(1), rng)
    actors = [lesson.actors for lesson in islice(critic.lessons(new, critic.settings, rng), trials + 1)]
    if flags.task == "bandit":
        state = new.trial(actors[0].policy(rng)).states[:, 0, :1]
        policies = np.array([actor.log_policy(state).exp().numpy()[0, 0] for actor in actors])
        picture = plots.pulls(tasks.params[0], policies)
    else:
        shown = {"before": actors[0], f"after {trials} trials": actors[-1]}
        played = {label: new.trial(actor.policy(rng)).states[0, 0].numpy() for label, actor in shown.items()}
        picture = plots.episodes(flags.task, tasks, played)
    hmcn_files.write(flags.out, picture)


@single.as_command()
def main() -> None:
    parser, parsers = single.Parser(description=__doc__), {}
    add_parser = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    for command in compare, ablate, paper, plot, embeddings, watch:
        name, about = command.__name__, command.__doc__
        parsers[command] = add_parser(name, help=about, description=about, allow_abbrev=False)
        parsers[command].set_defaults(command=command)

    def add(commands: list, flag: str, meaning: str, **how: Any) -> None:
        for command in commands:
            parsers[command].add_argument(flag, help=meaning, **how)

    add([compare], "--algos", "(default: all)", nargs="+", choices=report.NAMES, default=report.NAMES)
    add([ablate], "--only", "rows with these words (default: all)", nargs="+", metavar="WORD", default=[])
    add([compare, ablate], "--seeds", "how many seeds, from --seed on (default: 5)", type=int, default=5)
    add([compare, ablate], "--json", "write the result (default: no file)", metavar="FILE")
    add([compare, ablate], "--plot", "draw the learning curves (default: no file)", metavar="FILE")
    add([paper], "--seeds", "how many seeds, from --seed on (default: 10; quick: 2)", type=int)
    add([paper], "--quick", "a rough report from short runs (default: off)", action="store_true")
    add([paper], "--out", "where it all goes (default: report)", metavar="DIR", default="report")
    cores = os.cpu_count()
    add([compare, ablate, paper], "--workers", "processes (default: one per core)", type=int, default=cores)
    add([plot], "file", "a result file, as --json writes it")
    add([plot, embeddings], "--plot", "the picture: .png, .svg or .pdf", metavar="FILE", required=True)
    add([watch], "--out", "the animation (default: watch.gif)", metavar="FILE", default="watch.gif")
    for command in compare, ablate, embeddings, watch:
        single.add_task_flags(parsers[command], envs)
    for command in compare, ablate, embeddings, watch, paper:
        single.add_setting_flags(parsers[command], envs, baselines.Settings)
    flags = parser.parse_args()
    flags.command(flags)


if __name__ == "__main__":
    main()
