"""How a trainer talks to its caller: progress, validation and checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Run:
    """What `train` hands to the trainer of every method.

    Attributes
    ----------
    seed : int
    show_progress : bool
    validate : callable or None
        Returns a fitter's mean error in percent on the held-out images.
    save : callable
        Keeps a mapping of arrays as the checkpoint.
    resumed : mapping of arrays
        What an interrupted run last saved; empty for a new run.
    """

    seed: int = 0
    show_progress: bool = False
    validate: Callable[[Any], float] | None = None
    save: Callable[[Arrays], None] = lambda state: None
    resumed: Arrays | None = None

    def random(self, *keys: int) -> np.random.Generator:
        """Return the generator of one step, which is the same after an interruption."""
        return np.random.default_rng([self.seed, *keys])

    def progress(self, *args: Any, **options: Any) -> tqdm:
        return tqdm(*args, disable=not self.show_progress, mininterval=1.0, **options)

    def finish_step(self, bar: tqdm, state: Arrays, fitter: Any, amount: int = 1) -> None:
        """Save the state, then show the fitter's validation error."""
        self.save(state)
        if self.validate is not None:
            bar.set_postfix_str(f"validation error {self.validate(fitter):.2f}%", refresh=False)
        bar.update(amount)
