"""How settings are declared, checked and chosen."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator, default_rng

from .episodes import require

UPGRADE = "write `import hmcn_plus as hmcn`, or run `python hmcn_plus.py`"
OF_ONE_LEARNER = dict.fromkeys(["scaled", "actor_rate"], "is a setting of HMCN only: remove it")
OF_ONE_LEARNER |= dict.fromkeys(
    ["sines", "trace", "gap", "momentum", "curiosity", "kept_states"], f"is a setting of HMCN+: {UPGRADE}"
)
ADVICE = OF_ONE_LEARNER | dict.fromkeys(
    ["regression", "myopia", "orthogonal", "guided", "imitate"],
    f"is built into HMCN+: remove it, and {UPGRADE}",
)


def setting(default: float, meaning: str, low: float = 0, high: float = 1, **paper: float) -> Any:
    """Declare a setting with its limits and, where that differs, its `paper=` value."""
    return field(default=default, metadata={"help": meaning, "limits": (low, high), **paper})


@dataclass(frozen=True)
class Settings:
    """What every learner has. Each setting checks its own limits."""

    family_tables: ClassVar[tuple]  # where a family keeps its own values for this learner
    has_preset: ClassVar[bool] = True

    seed: int = setting(0, "seed of all randomness", 0, 2**31)
    trials: int = setting(10, "pulls or episodes allowed on a new task", 0, 10**4)
    test_tasks: int = setting(100, "new tasks to test on", 1, 10**6)
    score_episodes: int = setting(5, "episodes behind each score of each task", 1, 100)
    max_steps: int = setting(10**7, "cap on the environment steps of stage 1", 1, 10**12)

    def __post_init__(self) -> None:
        for name, about in self.about().items():
            value = getattr(self, name)
            kind = type(getattr(type(self), name))
            low, high = about["limits"]
            numbers = Real if kind is float else Integral, np.bool_
            wanted = {bool: "a bool", int: "a whole number", float: "a number"}[kind]
            rule = f"{name} must be {wanted} from {low} to {high}, not {value!r}"
            require(isinstance(value, numbers) and low <= value <= high, rule)
            object.__setattr__(self, name, kind(value))  # checkpoints hold no numpy scalars

    @classmethod
    def about(cls) -> dict:
        """Return what `setting` said of each name. A subclass may give one a plain new default."""
        declared = {
            spec.name: spec.metadata for base in cls.__mro__[:-1] for spec in fields(base) if spec.metadata
        }
        return {spec.name: declared[spec.name] for spec in fields(cls) if spec.init}

    @classmethod
    def of(cls, family: object, preset: str = "default", **overrides: Any) -> Any:
        """Return the defaults, overridden in turn by the family, the preset and the caller."""
        require(preset in ("default", "paper"), f"preset must be default or paper, not {preset!r}")
        values: dict = {}
        for table in cls.family_tables:
            values |= cls.set_by(family, table)
        if preset == "paper":
            require(cls.has_preset, "the paper's numbers are for its own algorithm: use hmcn, not hmcn_plus")
            values |= {name: about["paper"] for name, about in cls.about().items() if "paper" in about}
            values |= cls.set_by(family, "paper_settings")
        return cls().but(**values | overrides)

    @classmethod
    def set_by(cls, family: object, table: str) -> dict:
        """Return one of a family's dicts of settings, without those that only the other learner has."""
        values = getattr(family, table, {})
        known = cls.about()
        for name in values.keys() - known.keys() - OF_ONE_LEARNER.keys():
            why = ADVICE.get(name, "is no setting there")
            raise ValueError(f"{type(family).__name__}.{table} has {name!r}, which {why}")
        return {name: values[name] for name in values if name in known}

    @classmethod
    def refuse_others(cls, names: list | dict) -> None:
        for name in (ADVICE.keys() & names) - cls.about().keys():
            raise ValueError(f"{name} {ADVICE[name]}")

    def but(self, **overrides: Any) -> Any:
        self.refuse_others(overrides)
        return replace(self, **overrides)

    def fitted_to(self, horizon: int) -> Settings:
        """Settle whatever depends on the horizon."""
        return self

    def rng(self, purpose: str) -> Generator:
        """Return the random stream of one purpose. More scoring, say, then changes no trial."""
        purposes = "stage 1", "stage 2", "scoring", "random policy", "first weights", "fixed features"
        return default_rng([self.seed, 1 + purposes.index(purpose)])
