"""Reads the entries in rules/, whose fields docs/families.md describes."""

import functools
import itertools
import re
import tomllib
from importlib import resources
from typing import Any

from actiscope.checkpoint.architecture.names import blurred

# An entry adds to these fields of its bases, and replaces any other.
_ADDED = ("each", "has", "beside", "may", "parts", "lacks", "when")
_NOT_INHERITED = ("title", "members", "lookalikes", "like")
_BRACES = re.compile(r"\{([^{}]*)\}")


def expanded(text: str) -> list[str]:
    """`a.{b,c} d` is `a.b`, `a.c` and `d`."""
    patterns: list[str] = []
    for word in text.split():
        choices = [part.split(",") for part in _BRACES.split(word)]
        patterns += map("".join, itertools.product(*choices))
    return patterns


class Rule:
    """One way in which a family names its weights. Most are never unpacked beyond `anchors`."""

    def __init__(self, name: str, title: str, fields: dict[str, Any]) -> None:
        self.family = name.partition("/")[0]
        self.title = title
        self.fields = fields
        others = self.text("members").split()
        self.members = (self.family, *others) if others else ()

    def text(self, field: str) -> str:
        return str(self.fields.get(field, ""))

    def patterns(self, field: str) -> list[str]:
        return expanded(self.text(field))

    @property
    def conditions(self) -> list[str]:
        return list(self.fields.get("when", ()))

    @functools.cached_property
    def anchors(self) -> list[tuple[str, str]]:
        """Each spelling of `blocks`, with a name in them that shows what the prefix is."""
        first = expanded(self.text("each").split()[0])[0]
        spellings = itertools.product(self.text("blocks").split("|"), first.split("|"))
        return [(blocks, f"{blocks}.{name}") for blocks, name in spellings]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """All that its names may be made of."""
        fields = ("blocks", "each", "has", "beside", "may", "parts")
        text = " ".join(pattern for field in fields for pattern in self.patterns(field))
        return frozenset(re.split(r"[ .|]", blurred(text))) | {"#", "bias"}

    @functools.cached_property
    def demands(self) -> int:
        """Of two entries that fit, the one that asks for more is the more telling."""
        fields = ("each", "has", "beside", "under")
        return sum(len(self.patterns(field)) for field in fields) + len(self.conditions)


@functools.cache
def entries() -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for file in sorted((resources.files(__package__) / "rules").iterdir(), key=str):
        if file.name.endswith(".toml"):
            found |= tomllib.loads(file.read_text("utf-8"))
    return found


def base_rule(name: str = "_any") -> Rule:
    return Rule(name, "", _inherited("_any") | _inherited(name))


@functools.cache
def rules() -> list[Rule]:
    return [
        Rule(name, entries()[name.partition("/")[0]]["title"], base_rule(name).fields)
        for name in entries()
        if not name.startswith("_")
    ]


@functools.cache
def _inherited(name: str) -> dict[str, Any]:
    own = entries()[name]
    fields: dict[str, Any] = {}
    for base in own.get("like", "").split():
        _extend(fields, {k: v for k, v in _inherited(base).items() if k not in _NOT_INHERITED})
    _extend(fields, own)
    return fields


def _extend(fields: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if key in _ADDED and key in fields:
            fields[key] = fields[key] + value if key == "when" else f"{fields[key]} {value}"
        else:
            fields[key] = value
