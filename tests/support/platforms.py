"""Runs another platform's lowering on the CPU."""

from contextlib import contextmanager
from unittest import mock

import jax

from shardkit._ops import on_jax


@contextmanager
def as_on(platform):
    """What is traced meanwhile takes the branches of "tpu" or "cuda"."""

    def choose(*arrays, default, **special):
        return special.get(platform, default)(*arrays)

    # JAX would reuse what it has traced of a function for the CPU, so each gets a new identity.
    def jitted(function, constants):
        return jax.jit(lambda *arrays, **given: function(*arrays, **given), static_argnames=constants)

    with mock.patch.object(jax.lax, "platform_dependent", choose), mock.patch.object(on_jax, "_jitted", jitted):
        yield


@contextmanager
def batch_sizes(monkeypatch):
    """Makes a build in this process believe in a GPU, and lists the size of each batch that its models get."""
    from shardkit.builders._engine import unit
    from shardkit.builders._features import batching

    sizes, run = [], batching._run
    with monkeypatch.context() as patch:
        patch.setattr(unit, "visible_gpus", lambda: ("0",))
        patch.setattr(batching, "_run", lambda requests: sizes.append(len(requests)) or run(requests))
        yield sizes
