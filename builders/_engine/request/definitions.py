"""Finds the statements of a source file that one class depends on."""

import ast
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator

from xxhash import xxh3_64


def syntax_digest(statements: Iterable[ast.stmt]) -> str:
    """Comments and layout do not count. Nor do empty fields, which each version of Python adds to."""
    digest = xxh3_64()
    for node in (node for statement in statements for node in ast.walk(statement)):
        fields = [(name, _outline(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
        digest.update(ascii((type(node).__name__, fields)).encode())
    return digest.hexdigest()


def _outline(value: object) -> object:
    if isinstance(value, list):
        return [_outline(item) for item in value]
    return () if isinstance(value, ast.AST) else value


def is_main_guard(statement: ast.If) -> bool:
    return ast.unparse(statement.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def used_statements(tree: ast.Module, qualified_name: str) -> dict[str, list[ast.stmt]]:
    """For a class and each name that it uses, directly or not, the statements that set or change that name.

    Empty if the file does not define the class.
    """
    *scopes, start = qualified_name.split(".<locals>.")
    statements = list(_flatten(tree.body, scopes))
    imported = {_bound(alias) for s in statements if isinstance(s, ast.Import | ast.ImportFrom) for alias in s.names}
    writers: dict[str, list[tuple[ast.stmt, set[str]]]] = defaultdict(list)
    for statement in statements:
        read, written = _names(statement)
        for name in written | (read & set(_changed(statement, imported))):
            writers[name].append((statement, read | written))
    used: dict[str, list[ast.stmt]] = {}
    waiting = [start.partition(".")[0], "*"] if start.partition(".")[0] in writers else []
    while waiting:
        if (name := waiting.pop()) in writers and name not in used:
            used[name] = [statement for statement, _ in writers[name]]
            waiting += (other for _, names in writers[name] for other in names)
    return used


def _flatten(body: list[ast.stmt], scopes: list[str]) -> Iterator[ast.stmt]:
    """Opens the main guard and the functions that hold the class, and gives each imported name its own statement."""
    for statement in body:
        if isinstance(statement, ast.If) and is_main_guard(statement):
            yield from _flatten(statement.body + statement.orelse, scopes)
        elif isinstance(statement, ast.FunctionDef) and [statement.name] == scopes[:1]:
            yield from _flatten(statement.body, scopes[1:])
        elif isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        else:
            yield statement


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The outer names that a statement reads, and those that it sets. A function's own variables are neither."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(), {_bound(alias) for alias in statement.names}
    try:
        top = symtable.symtable(ast.unparse(statement), "", "exec")
    except (SyntaxError, ValueError, RecursionError):  # such as `nonlocal`, taken out of its function
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        return names, names | {getattr(statement, "name", "*")}
    read, written, tables = set(), set(), [top]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_referenced():
                    read.add(symbol.get_name())
                if symbol.is_assigned() or symbol.is_imported():
                    written.add(symbol.get_name())
    return read, written


def _changed(statement: ast.stmt, imported: set[str]) -> Iterator[str]:
    """The names whose values it may change in place: `a.b = 1`, `a[0] = 1`, `a.update(b)` or `@a`."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _root(node)
        called = list(getattr(node, "decorator_list", ()))
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            called.append(call.func)
        yield from {_root(function) for function in called} - imported


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
