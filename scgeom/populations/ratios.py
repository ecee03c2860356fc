"""The ratio of two means, with Fieller's interval, which stays valid when either mean may be zero."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Mean(NamedTuple):
    """A mean over replicates, which are cells or samples. Means that share replicates are correlated."""

    value: float
    replicates: np.ndarray
    errors: np.ndarray
    """For each replicate. Their squares add up to the mean's variance."""
    freedom: int

    @classmethod
    def of(cls, values: np.ndarray, replicates: np.ndarray) -> "Mean":
        n = len(values)
        return cls(float(values.mean()), replicates, (values - values.mean()) / np.sqrt(max(n * (n - 1), 1)), n - 1)

    @classmethod
    def average(cls, means: list["Mean"]) -> "Mean":
        replicates, position = np.unique(np.concatenate([mean.replicates for mean in means]), return_inverse=True)
        errors = np.bincount(position, np.concatenate([mean.errors for mean in means])) / len(means)
        value = float(np.mean([mean.value for mean in means]))
        return cls(value, replicates, errors, min(mean.freedom for mean in means))

    @property
    def variance(self) -> float:
        return float(self.errors @ self.errors)


def ratio_with_interval(top: Mean, bottom: Mean, *, paired: bool = True) -> tuple[float, float, float]:
    """For means of quantities that cannot be negative. The interval is NaN if either has only one replicate.

    It has no upper end if `bottom` cannot be told from zero. Unless `paired`, shared replicates count as unrelated.
    """
    x, y = max(top.value, 0), max(bottom.value, 0)
    ratio = x / y if y else np.inf if x else np.nan
    if not (freedom := float(min(top.freedom, bottom.freedom))):
        return ratio, np.nan, np.nan
    shared, first, second = np.intersect1d(top.replicates, bottom.replicates, return_indices=True)
    covariance = float(top.errors[first] @ bottom.errors[second]) if paired else 0.0
    if not len(shared) and top.variance + bottom.variance:
        share = top.variance / (top.variance + bottom.variance)
        freedom = 1 / (share**2 / top.freedom + (1 - share) ** 2 / bottom.freedom)  # Welch's
    t2 = stdtrit(freedom, (1 + CONFIDENCE) / 2) ** 2
    # The ratios r that a t-test of x - r y accepts are those with a r² - 2 b r + c <= 0.
    a, b, c = y * y - t2 * bottom.variance, x * y - t2 * covariance, x * x - t2 * top.variance
    root = np.sqrt(max(b * b - a * c, 0))
    low = c / (b + root) if c > 0 and b + root > 0 else 0.0
    return ratio, float(low), float((b + root) / a) if a > 0 else np.inf
