"""How settings are declared, checked and chosen. hmcn.Settings lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from hmcn_rollouts import require

RETIRED = {"lstm_width": "use task_width", "runner_up": "use curiosity"}
RETIRED |= dict.fromkeys(["effects", "slow_units", "copies", "stagger", "inherit"], "remove it")


def group(name: str) -> Callable[..., Any]:
    """Return a maker of dataclass fields. Each has limits and, where that differs, a `paper=` value."""

    def setting(default: Any, meaning: str, low: float = 0, high: float = 1, **paper: Any) -> Any:
        about = {"help": meaning, "limits": (low, high), "group": name, "type": type(default)}
        return field(default=default, metadata=about | paper)

    return setting


def refuse_retired(names: Iterable[str]) -> None:
    for name in names:
        require(name not in RETIRED, f"{name} is no longer a setting: {RETIRED.get(name)}")


@dataclass(frozen=True)
class CheckedSettings:
    """Settings that check their own limits."""

    family_tables: ClassVar[tuple[str, ...]] = ("settings",)  # where a family keeps its own values

    seed: int = group("budgets")(0, "seed of all randomness", 0, 2**31)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            kind = spec.metadata["type"]
            low, high = spec.metadata["limits"]
            allowed = (Real if kind is float else Integral, np.bool_)
            if not (isinstance(value, allowed) and low <= value <= high):
                number = f"number from {low} to {high}"
                wanted = {bool: "bool", int: f"whole {number}", float: number}[kind]
                raise ValueError(f"{spec.name} must be a {wanted}, not {value!r}")
            object.__setattr__(self, spec.name, kind(value))  # checkpoints hold no numpy scalars

    @classmethod
    def of(cls, family: Any, preset: str = "default", **overrides: Any) -> Any:
        """Return the defaults, overridden in turn by the family, the preset and the caller."""
        require(preset in ("default", "paper"), f"preset must be default or paper, not {preset!r}")
        values: dict[str, Any] = {}
        for table in cls.family_tables:
            values |= cls.set_by(family, table)
        if preset == "paper":
            for spec in fields(cls):
                if "paper" in spec.metadata:
                    values[spec.name] = spec.metadata["paper"]
            values |= cls.set_by(family, "paper_settings")
        values |= overrides
        refuse_retired(overrides)
        return cls(**values)

    @classmethod
    def set_by(cls, family: Any, table: str) -> dict[str, Any]:
        """Return one of a family's dicts of settings, if it has it."""
        values = getattr(family, table, {})
        refuse_retired(values)
        known = [spec.name for spec in fields(cls)]
        for name in values:
            require(name in known, f"{type(family).__name__}.{table} has {name!r}, which is no setting there")
        return values

    def rng(self, purpose: str) -> Generator:
        """Return the random stream of one purpose. More scoring, say, then changes no trial."""
        purposes = "stage 1", "stage 2", "scoring", "random policy", "first weights", "fixed features"
        return np.random.default_rng([self.seed, 1 + purposes.index(purpose)])
