"""Chooses among the entries of a tree by gitignore patterns."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tffs._ops.location import Location
from tffs.errors import InvalidArgumentError


class Selection:
    """`rules` are `(include, pattern)`, and the last that matches a name decides.

    A name that none matches is taken, unless the first rule includes. Without rules it is false.
    """

    def __init__(self, rules: Sequence[tuple[bool, str]] = ()) -> None:
        # rsync's habit is to put this rule last, where here it would undo all the others.
        rules = sorted(rules, key=lambda rule: rule not in ((False, "*"), (False, "**")))
        self._default = not (rules and rules[0][0])
        self._rules = []
        self._has_top_names = False
        self._prefix = ""
        for include, text in reversed(rules):
            import pathspec  # Only a command with patterns needs it.

            try:
                (pattern,) = pathspec.GitIgnoreSpec.from_lines([text]).patterns
                if pattern.include is None:
                    raise ValueError
            except ValueError:
                raise InvalidArgumentError(
                    f"{text!r}; this is no gitignore pattern; escape a leading '#' with '\\'"
                ) from None
            self._rules.append((include == pattern.include, pattern))  # "!" turns a rule round.

    def __bool__(self) -> bool:
        return bool(self._rules)

    def with_top_names(self) -> Selection:
        """For several trees: the names that are matched begin with that of the tree."""
        selection = copy.copy(self)
        selection._has_top_names = True
        return selection

    def inside(self, top: Location) -> Selection:
        """For the entries of one tree."""
        selection = copy.copy(self)
        selection._prefix = f"{top.name}/" if self._has_top_names and not top.is_nameless else ""
        return selection

    def takes(self, name: str) -> bool:
        """Whether an entry is chosen. A pattern that matches a directory matches all in it."""
        for include, pattern in self._rules:
            # The library's wildcards stop at a line break.
            if pattern.match_file((self._prefix + name).replace("\n", "\0")):
                return include
        return self._default

    def may_take_from(self, directory: str) -> bool:
        return self.takes(directory) or any(include for include, _ in self._rules)


EVERYTHING = Selection()
