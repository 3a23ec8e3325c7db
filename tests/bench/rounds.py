# SPDX-License-Identifier: MIT
"""Takes a measure on its subjects, round after round, until their ratios are steady.

The speed of a shared host drifts within seconds. So a ratio is always one of two runs of the same
round, and the order of the subjects is reversed each time.
"""

import json
import math
import re
from collections.abc import Callable, Iterable
from statistics import stdev

# Its name, the subjects that it applies to, and how it is taken.
Measure = tuple[str, list[str], Callable[[str], float]]

STEADY = 0.05


def ratios(one: list[float], other: list[float]) -> list[float]:
    return [a / b for a, b in zip(one, other)]


def uncertainty(values: list[float]) -> float:
    """The standard error of their median, as a share of it."""
    logarithms = [math.log(value) for value in values]
    return math.sqrt(math.pi / 2 / len(values)) * stdev(logarithms) if len(values) > 1 else 0


def is_steady(runs: list[list[float]]) -> bool:
    first, *others = runs
    series = [ratios(first, other) for other in others] or [first]
    return all(uncertainty(values) <= STEADY for values in series)


def take_all(measures: Iterable[Measure], pattern: str, least: int, most: int) -> None:
    """Prints one JSON object for each run of a measure and a subject that match the pattern."""
    for name, subjects, take in measures:
        runs: dict[str, list[float]] = {
            subject: [] for subject in subjects if re.search(pattern, f"{name} {subject}")
        }
        for count in range(most if runs else 0):
            if count >= least and is_steady([*runs.values()]):
                break
            for subject in reversed(runs) if count % 2 else runs:
                runs[subject].append(take(subject))
                run = {"measure": name, "subject": subject, "value": runs[subject][-1]}
                print(json.dumps(run), flush=True)
