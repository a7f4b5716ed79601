"""Checks of arguments, each with its one-line error."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, most: float = math.inf, least: int = 1) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r:.40}")


def check_number(name: str, value: Any, least: float, most: float, kind: str = "number") -> None:
    if not (isinstance(value, Real) and value <= most) or value < least:
        raise ValueError(f"{name} must be a {kind} from {least:,} to {most:,}, not {value!r:.40}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r:.40}")
