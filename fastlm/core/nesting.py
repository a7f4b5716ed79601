"""Flatten the arrays of a model's parts into one mapping, with names such as "stages/0/radius"."""

from collections.abc import Mapping, Sequence

import numpy as np

Arrays = Mapping[str, np.ndarray]
MAX_ITEMS = 64


def nest(name: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{name}/{key}": value for key, value in arrays.items()}


def unnest(name: str, arrays: Arrays) -> dict[str, np.ndarray]:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def nest_list(name: str, items: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {
        key: value
        for index, item in enumerate(items)
        for key, value in nest(f"{name}/{index}", item).items()
    }


def unnest_list(name: str, arrays: Arrays) -> list[dict[str, np.ndarray]]:
    within = unnest(name, arrays)
    count = len({key.partition("/")[0] for key in within})
    if count > MAX_ITEMS:
        raise ValueError(f"{count} {name} are more than the limit of {MAX_ITEMS}")
    return [unnest(str(index), within) for index in range(count)]
