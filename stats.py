"""Welch's t-test, t intervals and Holm's correction, on numpy and the standard library.

Samples must be independent. To compare learning algorithms, pass one number for each seed:
the tasks and episodes of one run share a trained network, so they are not.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ROUNDING = 1e-14  # the relative error that a sum of some hundred floats may carry


class TTest(NamedTuple):
    statistic: float
    df: float
    pvalue: float


def welch_ttest(a: ArrayLike, b: ArrayLike, alternative: str = "two-sided") -> TTest:
    """Test whether two means differ, without assuming equal variances.

    `alternative` is "two-sided", "greater" (a's mean is above b's) or "less", as in SciPy.
    Two constant samples have the pooled degrees of freedom. If they differ, the statistic is
    infinite, as in SciPy. If they are equal but for rounding, it is 0, and p = 1 on either side.
    """
    if alternative not in ("two-sided", "greater", "less"):
        raise ValueError(f"alternative must be two-sided, greater or less, not {alternative!r}")
    mean_a, error_a, df_a = summarise(a)
    mean_b, error_b, df_b = summarise(b)
    error = math.hypot(error_a, error_b)
    difference = mean_a - mean_b
    df = float(df_a + df_b)
    if max(error, abs(difference)) <= ROUNDING * abs(mean_a):
        return TTest(0.0, df, 1.0)
    if error == 0:
        t = math.copysign(math.inf, difference)
    else:
        t = difference / error
        share = (error_a / error) ** 2  # of the variance
        df = 1 / (share**2 / df_a + (1 - share) ** 2 / df_b)  # Welch-Satterthwaite
    if alternative == "two-sided":
        return TTest(t, df, 2 * t_tail(abs(t), df))
    return TTest(t, df, t_tail(t if alternative == "greater" else -t, df))


def t_interval(sample: ArrayLike, confidence: float = 0.95) -> tuple[float, float]:
    """The mean, and the half-width of its confidence interval."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
    mean, error, df = summarise(sample)
    # Find Student's quantile by bisecting on its arctangent, which is bounded.
    low = 0.0
    high = math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        if 2 * t_tail(math.tan(middle), df) > 1 - confidence:
            low = middle
        else:
            high = middle
    return mean, math.tan(low) * error


def holm(pvalues: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values, in the order given: each may be compared with alpha itself."""
    p = np.asarray(pvalues, float)
    if p.ndim != 1 or not all((p >= 0) & (p <= 1)):
        raise ValueError("p-values must be a flat list of numbers from 0 to 1")
    order = p.argsort()
    remaining = np.arange(len(p), 0, -1)  # hypotheses not yet rejected, at each rank
    adjusted = np.maximum.accumulate(p[order] * remaining)
    return adjusted[order.argsort()].clip(max=1)


def summarise(sample: ArrayLike) -> tuple[float, float, int]:
    """The mean, its standard error and the degrees of freedom."""
    x = np.asarray(sample, float)
    if x.ndim != 1 or len(x) < 2:
        raise ValueError(f"a sample must be a flat list of at least 2 values, not shape {x.shape}")
    if not np.isfinite(x).all():
        raise ValueError("a sample holds a value that is NaN or infinite")
    n = len(x)
    offsets = x - x[0]  # exactly 0 in a constant sample, whose mean may not round to its value
    mean = float(x[0] + offsets.mean())
    error = math.hypot(*offsets - offsets.mean()) / math.sqrt(n * (n - 1))
    return mean, error, n - 1


def t_tail(t: float, df: float) -> float:
    """P(T > t) for Student's t. Small tails are computed directly, never as 1 minus something."""

    def area_from(start: float) -> float:
        """With t = sqrt(df) sinh(w), the density goes as cosh(w)^-df. Sum it on a logarithmic grid."""
        offsets = np.geomspace(1e-20, 50, 500)
        w = start + offsets
        log_cosh = np.logaddexp(w, -w) - math.log(2)
        return float(np.exp(-df * log_cosh) @ offsets)

    tail = area_from(math.asinh(abs(t) / df**0.5)) / area_from(0) / 2
    return tail if t >= 0 else 1 - tail
