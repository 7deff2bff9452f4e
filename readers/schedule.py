"""The text ratio of the `interleave` recipe as training goes on. All arithmetic is exact, so 0.3 is never 0.2999."""

import math
import operator
from fractions import Fraction

from shardkit._errors import UsageError

__all__ = ["calculate_dynamic_decay_steps", "get_text_ratio"]


def get_text_ratio(
    global_step: int, decay_steps: int = 300, initial_ratio: float = 0.9, min_ratio: float = 0.0
) -> float:
    """The ratio at a step: `initial_ratio`, less a tenth for every `decay_steps` steps, and at least `min_ratio`."""
    decays = _whole("global_step", global_step, 0) // _whole("decay_steps", decay_steps, 1)
    ratio = _share("initial_ratio", initial_ratio) - Fraction(decays, 10)
    return float(max(ratio, _share("min_ratio", min_ratio)))


def calculate_dynamic_decay_steps(
    total_steps: int, steps_per_epoch: int | None = None, initial_ratio: float = 0.9, final_audio_portion: float = 0.2
) -> int:
    """The `decay_steps` that bring the ratio to 0 within the first epoch or, without `steps_per_epoch`, in time to
    leave `final_audio_portion` of training to pure audio."""
    decays = max(1, math.ceil(10 * _share("initial_ratio", initial_ratio)))
    if steps_per_epoch is not None:
        return max(1, _whole("steps_per_epoch", steps_per_epoch, 0) // decays)
    steps = _whole("total_steps", total_steps, 0) * (1 - _share("final_audio_portion", final_audio_portion))
    return max(1, steps // decays)


def _whole(name: str, value: int, low: int) -> int:
    try:
        if operator.index(value) >= low:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} is {value!r}, but must be a whole number of at least {low}")


def _share(name: str, value: float) -> Fraction:
    """The decimal that the caller meant: six places undo the error of a float32 too."""
    try:
        if 0 <= value <= 1:
            return Fraction(round(float(value) * 10**6), 10**6)
    except TypeError:
        pass
    raise UsageError(f"{name} is {value!r}, but must be a number from 0 to 1")
