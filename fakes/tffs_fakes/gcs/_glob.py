"""The `matchGlob` language: `*`, `**`, `?`, `[a-z]`, `[!a]`, `{a,b}` and `\\` escapes."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from ._errors import GcsError

# A node is a regular expression for one character, a star, or a choice between sequences.
_Node = str | list[list["_Node"]]
_STAR, _GLOBSTAR = "[^/]*", ".*"
_TOKEN = re.compile(r"\\.|\[[!^]?\]?[^\]]*\]|(?<![^/])\*\*/|\*\*|.", re.DOTALL)
_SIMPLE: dict[str, _Node] = {
    "*": _STAR,
    "**": _GLOBSTAR,
    "**/": [[], [_GLOBSTAR, "/"]],
    "?": "[^/]",
}
# `re` backtracks, so its worst case grows as a power of the number of these.
_BRANCHES_FOR_RE = 3
_MAX_DEPTH = 50


def literal_prefix(glob: str) -> str:
    return re.split(r"[*?\[{\\]", glob, maxsplit=1)[0]


@lru_cache(maxsize=64)
def compile_glob(glob: str) -> Callable[[str], object]:
    """A function whose result is true for the names that match."""
    if len(glob.encode()) > 1024:
        raise GcsError(400, "The glob pattern is longer than 1024 bytes.")
    tokens = _TOKEN.findall(glob)
    try:
        nodes = _parse(tokens)
        expression = re.compile(_expression(nodes), re.DOTALL)
    except (ValueError, re.error) as error:
        raise GcsError(400, f"Invalid glob pattern {glob!r}: {error}") from None
    if sum(token[0] in "*{" for token in tokens) <= _BRANCHES_FOR_RE:
        return expression.fullmatch
    return partial(_matches, nodes)


def _parse(tokens: list[str]) -> list[_Node]:
    choices: list[list[list[_Node]]] = [[[]]]
    for token in tokens:
        nested = len(choices) > 1
        if token == "{":
            if len(choices) > _MAX_DEPTH:
                raise ValueError("braces nest too deeply")
            choices.append([[]])
        elif token == "," and nested:
            choices[-1].append([])
        elif token == "}" and nested:
            finished = choices.pop()
            choices[-1][-1].append(finished)
        else:
            choices[-1][-1].append(_node(token))
    if len(choices) > 1:
        raise ValueError("unclosed {")
    return choices[0][0]


def _node(token: str) -> _Node:
    if token in _SIMPLE:
        return _SIMPLE[token]
    if token in ("[", "\\"):
        raise ValueError(f"unfinished {token}")
    if token[0] != "[":
        return re.escape(token[-1])
    negated = token[1] in "!^"
    members = "".join(c if c == "-" else re.escape(c) for c in token[1 + negated : -1])
    return f"[{'^' if negated else ''}{members}]"


def _expression(nodes: list[_Node]) -> str:
    return "".join(
        node if isinstance(node, str) else f"(?:{'|'.join(map(_expression, node))})"
        for node in nodes
    )


def _matches(nodes: list[_Node], name: str) -> bool:
    return len(name) in _advance(nodes, name, {0})


def _advance(nodes: list[_Node], name: str, positions: set[int]) -> set[int]:
    """Where in `name` a match of `nodes` can end, if it starts at one of `positions`."""
    for node in nodes:
        if not positions:
            break
        if not isinstance(node, str):
            positions = set().union(*(_advance(choice, name, positions) for choice in node))
        elif node in (_STAR, _GLOBSTAR):
            positions = set(positions)
            for at in range(min(positions), len(name)):
                if at in positions and (node == _GLOBSTAR or name[at] != "/"):
                    positions.add(at + 1)
        else:
            match = re.compile(node).match
            positions = {at + 1 for at in positions if match(name, at)}
    return positions
