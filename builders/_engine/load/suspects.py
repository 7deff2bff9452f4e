"""Tells a bad input from a failing machine, where both would give the same error, such as a crash or a time-out.

Such an error is a *suspect*. Its input is blamed only if a *control*, another input, loads just after it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardkit._errors import MachineError
from shardkit._failures import CRASHED, MEMORY_ADVICE, OUT_OF_MEMORY, TIMED_OUT, InputError
from shardkit._workers.flows import Call, Flow
from shardkit.builders._sources.access import UNREADABLE

SUSPECT_REASONS = {
    OUT_OF_MEMORY: MEMORY_ADVICE,
    CRASHED: "Check the machine's memory and the recipe's libraries",
    TIMED_OUT: "Check the mount or the network, or raise --timeout",
    UNREADABLE: "Check the mount, the network and the permissions",
}
_TRIED_AGAIN = (OUT_OF_MEMORY, UNREADABLE)  # the pool repeats a crash itself, and a hang takes too long to repeat
_MAX_UNCHECKED = 8  # suspects that may gather before the machine is tested

# Given the names of the suspects, calls that load other inputs. Each gives True, a suspect failure, or else False.
Controls = Callable[[set[str]], Sequence[Call]]


def suspect_in(result: Any) -> InputError | None:
    """`result` is that of loading an input, or of listing a source."""
    for item in getattr(result, "items", [result]):
        if isinstance(item, InputError) and item.reason in SUSPECT_REASONS:
            return item
    return None


def run_checked(calls: Sequence[Call], controls: Controls) -> Flow[None]:
    """Run calls. A suspect result reaches its call's `done` only after the machine has passed the test."""
    waiting = dict(enumerate(calls))
    suspects: list[tuple[Call, Any, InputError]] = []

    def take(call: Call, result: Any) -> None:
        if error := suspect_in(result):
            suspects.append((call, result, error))
        elif call.done:
            call.done(result)

    def arrived(place: int, result: Any) -> bool:
        take(waiting.pop(place), result)
        return len(suspects) >= _MAX_UNCHECKED

    while waiting:
        yield [replace(call, done=partial(arrived, place)) for place, call in waiting.items()]
        again = [(call, error) for call, _, error in suspects if error.reason in _TRIED_AGAIN]
        suspects[:] = [suspect for suspect in suspects if suspect[2].reason not in _TRIED_AGAIN]
        yield [replace(call, done=partial(take, call), alone=error.reason == OUT_OF_MEMORY) for call, error in again]
        if suspects:
            yield from _check_machine([error for _, _, error in suspects], controls)
        while suspects:
            call, result, _ = suspects.pop(0)
            if call.done:
                call.done(result)


def _check_machine(errors: list[InputError], controls: Controls) -> Flow[None]:
    alone, failed = any(error.reason == OUT_OF_MEMORY for error in errors), None
    for control in controls({error.name for error in errors}):
        (result,) = yield [replace(control, alone=alone)]
        if result is True:
            return
        failed = failed or suspect_in(result)
    if failed:
        raise MachineError(
            f"{errors[0]}. Other inputs fail too, such as {failed.name} ({failed.reason}), so the machine seems to be "
            f"at fault. {SUSPECT_REASONS[errors[0].reason]}"
        )
