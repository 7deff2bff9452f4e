"""`shardkit add --model`: shares a dataset's shards among workers, remembers the finished ones, and commits."""

import inspect
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from shardkit._changes.adding import check_names, commit_addition
from shardkit._changes.examples import Examples
from shardkit._changes.running_models import Finished, ModelRun
from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import FailedError
from shardkit._format.additions import Addition
from shardkit._format.disk import json_bytes
from shardkit._format.entries import AddedPart, first_rows
from shardkit._format.inventory import table_file
from shardkit._format.schema import Schema
from shardkit._format.stored_shard import without_shards
from shardkit._privacy import public
from shardkit._progress import Progress
from shardkit._storage import Storage
from shardkit._storage.base import CHANGES_FOLDER
from shardkit._table.table import RowTable
from shardkit._terminal import WARNING, Say, counted
from shardkit._workers.executors import Workers, make_executor
from shardkit._workers.flows import Call, Executor, run_each
from shardkit._workers.gpus import visible_gpus
from shardkit.builders._registry import import_named
from shardkit.builders._store.stage import Stage, parse_part, waiting_stages
from shardkit.builders._store.transaction import Transaction, request_key
from shardkit.readers._contents import lacking_fields


@dataclass(frozen=True)
class ModelArgs:
    """`shardkit add --help` explains each."""

    spec: str
    assignments: Sequence[str] = ()
    fields: Sequence[str] | None = None
    finish: str | None = None
    finish_set: Sequence[str] = ()
    batch_size: int = 64
    gpus: int | None = None
    part: str | None = None
    replace: bool = False


class _Pending:
    """One model's work on a version: which shards need it, and which of those are finished."""

    def __init__(self, transaction: Transaction, key: str, source: str, replaces: bool) -> None:
        storage, old, self._transaction = transaction.storage, transaction.old, transaction
        self.storage, self.old, self.key, self.source, self.replaces = storage, old, key, source, replaces
        self.stage = Stage(storage, f"{CHANGES_FOLDER}/add-{key}")
        self.earlier = None if replaces else next((each for each in old.added if each.key == key), None)
        self.entries = storage.entries(old)
        if replaces:
            self.entries = [replace(e, added={k: p for k, p in e.added.items() if k != key}) for e in self.entries]
        self.needed = [place for place, entry in enumerate(self.entries) if entry.served and key not in entry.added]
        self._forms: str | None = None
        self.weights = self.earlier.weights if self.earlier else ""  # of the model, as far as they are known

    def missing(self) -> list[int]:
        keys = sorted(self.stage.finished())
        results = zip(keys, self.stage.results(keys), strict=True)
        finished = {key for key, done in results if self.weights in ("", done["weights"])}
        return [place for place in self.needed if self._key(place) not in finished]

    def earlier_weights(self) -> set[str]:
        """Those that gave the stored column, or else the finished shards."""
        results = self.stage.results(sorted(self.stage.finished()))
        return {self.weights} if self.weights else {done["weights"] for done in results}

    def check_weights(self, weights: str) -> None:
        self.weights = self.weights or weights
        if weights != self.weights and self.earlier and self.earlier.weights:
            raise UsageError(
                f"the model's weights are not those that gave {', '.join(self.earlier.names)} in {self.storage.where}; "
                "add --replace to run it on every row"
            )
        if weights != self.weights:
            raise FailedError(
                "the model had other weights for one shard than for another. If they changed meanwhile, run `add` "
                "again, without --part. If the class draws random or leaves empty arrays, seed or fill them"
            )

    def check(self, done: Finished) -> None:
        """Refuse a shard's result if its names are taken, or its weights, types or shapes differ from the others'."""
        self.check_weights(done["weights"])
        if self._forms is None and self.earlier is None:
            with RowTable(self.storage, self.old, self.entries) as table:
                check_names(table, done["names"], done["names"] if self.replaces else ())
        self._forms = self._forms or done["forms"]
        if done["forms"] != self._forms:
            raise FailedError(f"the model gave {self._forms} for one shard, and {done['forms']} for another")
        if self.earlier and done["schema"] != self.earlier.to_json()["schema"]:
            raise FailedError(f"the model now gives {done['forms']}, unlike for the earlier rows; add --replace")

    def save(self, place: int, done: Finished) -> None:
        self.check(done)
        files = [table_file(done["table"]), *([f"shards/{done['listing']['name']}"] if done["listing"] else [])]
        self.stage.save(self._key(place), done | {"files": files})

    def _key(self, place: int) -> str:
        return str(self.entries[place].listing["digest"])

    def commit(self, inputs: list[str] | None, say: Say) -> None:
        """inputs: the fields that the model was given. To fill in rows, it needs no more than it had at first."""
        parts, odd, storage = {}, Counter[str](), self.storage
        for place, done in zip(self.needed, self.stage.results(map(self._key, self.needed)), strict=True):
            self.check(done)
            parts[place] = AddedPart(done["listing"], done["table"])
            odd.update(done["not_finite"])
        schema = done["schema"] and Schema.from_json(done["schema"])
        addition = self.earlier or Addition(self.key, self.source, done["names"], schema)
        addition, inputs = replace(addition, weights=self.weights), None if self.earlier else inputs
        new = commit_addition(self._transaction, self.entries, addition, parts, inputs)
        self.forget()
        rows = sum(self.entries[place].served for place in parts)
        say(f"Added {done['forms']} to {counted(rows, 'row')} of {storage.where} as version {new.version}.")
        for name, count in (+odd).items():
            say(f"{WARNING}{name} holds NaN or infinity in {counted(count, 'row')}.")

    def forget(self) -> None:
        self.storage.remove([f"{self.stage.folder}/plan", self.stage.folder])


def add_model(storage: Storage, args: ModelArgs, workers: Workers, say: Say) -> None:
    share, options, kind = parse_part(args.part), parse_assignments(args.assignments), _model_class(args.spec)
    fields = args.fields or getattr(kind, "fields", None)
    fields = None if fields is None else list(fields)
    finish_options = {name: _listed(value) for name, value in parse_assignments(args.finish_set).items()}
    named = kind.__qualname__, _code(kind), json.dumps(options, sort_keys=True), fields, args.finish
    key = request_key(*named, *sorted(finish_options.items()))
    with Transaction(storage, key, share[0] if share else None) as transaction:
        old, is_over = transaction.old, transaction.is_done and transaction.follows_a_kill and not share
        pending = _Pending(transaction, key, f"--model {public(args.spec)}", args.replace and not is_over)
        lacking = lacking_fields(old, [entry.name for entry in pending.entries if entry.served])
        own = [name for each in old.added if each.key == key for name in each.names]
        examples = Examples(storage, without_shards(old), fields, [*lacking, *own], args.finish, finish_options)
        examples.check()
        inputs = _fields_given(examples)
        with _executor(workers, args.gpus) as executor:
            run = ModelRun(examples, args.spec, options, args.batch_size, key)
            if earlier := pending.earlier_weights():  # earlier work counts only if these weights did it
                first = next(entry for entry in pending.entries if entry.served)
                starting = Call(ModelRun.weights, (first, earlier), f"starting {args.spec}")
                ((_, weights),) = run_each(executor, run, [starting], lambda _: None)
                pending.check_weights(weights)
            if pending.needed:
                plan = {"key": key, "source": pending.source, "replace": pending.replaces, "inputs": inputs}
                storage.write(f"{pending.stage.folder}/plan", json_bytes(plan))
                _run(executor, pending, run, [p for p in pending.missing() if not share or p % share[1] == share[0]])
        if not pending.needed:
            if not share:
                pending.forget()
            say(f"{storage.where} is up to date: {args.spec} has been run on every row. --replace runs it again.")
        elif share:
            say(f"Finished this part of {storage.where}. After the last part, run `shardkit finalize`.")
        else:
            pending.commit(inputs, say)


def _fields_given(examples: Examples) -> list[str]:
    schema, keys = examples.manifest.schema, examples.layout.keys()
    own = (name for name in schema.fields if name in keys or f"{name}/length" in keys)
    return sorted(
        {*own, *(window.source for window in schema.windows if window.name in keys), *examples.contents.added}
    )


@contextmanager
def _executor(workers: Workers, gpus: int | None) -> Iterator[Executor]:
    count = workers.workers
    if workers.executor == "local" and count != 0:
        gpus = (len(visible_gpus()) or None) if gpus is None else gpus
        count = count or gpus or None  # one worker for each GPU
    with closing(make_executor(workers.executor, count, workers.address, gpus=gpus)) as executor:
        executor.want_gpus()
        yield executor


def _run(executor: Executor, pending: _Pending, run: ModelRun, places: list[int]) -> None:
    entries, firsts = pending.entries, first_rows(pending.entries)
    calls = (
        Call(ModelRun.on_shard, (entries[p], firsts[p]), f"running {run.spec} on {entries[p].name}") for p in places
    )
    with Progress("Adding", len(places), True) as bar:
        for index, done in run_each(executor, run, calls, bar.advance):
            pending.save(places[index], done)


def finalize_additions(storage: Storage, say: Say) -> bool:
    """Commit what `add --model --part` has finished. False if no such work was begun."""
    plans = [json.loads(data) for stage in waiting_stages(storage) if (data := storage.find(f"{stage.folder}/plan"))]
    plans, lacks = [plan for plan in plans if "key" in plan], []
    for plan in plans:
        with Transaction(storage, plan["key"]) as transaction:
            pending = _Pending(transaction, plan["key"], plan["source"], plan["replace"])
            if missing := pending.missing():
                lacks.append(f"{plan['source']} lacks {counted(len(missing), 'shard')} of {len(pending.needed):,}")
            elif pending.needed:
                pending.commit(plan.get("inputs"), say)
            else:
                pending.forget()
    if lacks and len(lacks) == len(plans):
        raise ShardkitError(f"in {storage.where}, {'; '.join(lacks)}. Run the other parts, or `add` without --part")
    return bool(plans)


def _model_class(spec: str) -> type:
    kind = import_named(spec, "the model") if ":" in spec else None
    if not (isinstance(kind, type) and "__call__" in dir(kind)):
        raise UsageError(f"--model {spec} must name a class with a __call__ or forward method, as in my_module:Embed")
    return kind


def _code(kind: type) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(kind)
    return ""


def _listed(value: Any) -> Any:
    """Numbers with commas between them, as in size=256,320, as a list."""
    with suppress(ValueError):
        return json.loads(f"[{value}]") if isinstance(value, str) and "," in value else value
    return value


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE texts as keywords. A value is read as JSON if it can be, and is otherwise text."""
    options: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (equals and name.strip().isidentifier()):
            raise UsageError(f"cannot read {assignment!r:.80}; write KEY=VALUE, as in size=224")
        try:
            options[name.strip()] = json.loads(text)
        except (ValueError, RecursionError):
            options[name.strip()] = text
    return options
