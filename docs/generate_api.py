"""This script writes docs/api.md from the public docstrings. `make docs` runs it.

The page is committed, so that the API can be read as plain Markdown without building the site.
"""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import actiscope
from actiscope import tensorboard
from actiscope.api.compare import Comparison
from actiscope.api.report import Diff
from actiscope.api.show import Shown

DOCS = Path(__file__).parent
SECTIONS: dict[str, list[Any]] = {
    "Watching a model": [
        actiscope.watch,
        actiscope.Scope,
        actiscope.Finding,
        actiscope.Stats,
        actiscope.TrainingReport,
        actiscope.Breakpoint,
    ],
    "Showing single tensors": [
        actiscope.show,
        Shown,
        actiscope.tap,
        actiscope.VisualizationHook,
        actiscope.displayed,
    ],
    "Scripts and recordings": [
        actiscope.attach,
        actiscope.Attachment,
        actiscope.open,
        actiscope.Recording,
    ],
    "Checkpoints": [actiscope.inspect, actiscope.Report, Diff],
    "Checking, tracing and comparing": [
        actiscope.check,
        actiscope.Checklist,
        actiscope.trace,
        actiscope.Trace,
        actiscope.compare,
        Comparison,
    ],
    "Printing": [actiscope.ModelActivationPrinter],
    "TensorBoard helpers": [getattr(tensorboard, name) for name in tensorboard.__all__],
}
# Users get every other class from a function, so its constructor is not public.
CONSTRUCTED = (
    actiscope.VisualizationHook,
    actiscope.ModelActivationPrinter,
    tensorboard.ActivationsLogger,
    tensorboard.MetricsWriter,
)
INTERNAL_METHODS = ("forward", "extra_repr", "preset")
INTRODUCTION = """<!-- `make docs` writes this page from the docstrings. Edit those instead. -->

# Python API

This page describes every public function and class. It uses [the terms](index.md#terms) tap, pass,
step, phase and finding. Sizes such as `memory` are a number of bytes, or text such as `"512MB"`."""
LINE_WIDTH = 88


def slug(title: str) -> str:
    """Return the anchor that GitHub and the site give to a heading."""
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def link(reference: re.Match[str]) -> str:
    """Turn a docstring's "docs/page.md#anchor" into a link, named after that heading."""
    page, anchor = reference.groups()
    titles = re.findall(r"^#+ (.*)", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE)
    title = {slug(each): each for each in titles}[anchor] if anchor else titles[0]
    return f"[{title}]({reference[0].removeprefix('docs/')})"


def signature(name: str, function: Any) -> str:
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    text = str(inspect.Signature(parameters)).replace("'", '"')
    lines = [f"{name}("]
    for word in text[1:].split(" "):
        if len(lines[-1]) + len(word) > LINE_WIDTH:
            lines.append(" " * (len(name) + 1))
        lines[-1] += f"{word} "
    return "\n".join(["```python", *map(str.rstrip, lines), "```"])


def description(subject: Any) -> Iterator[str]:
    """Yield a docstring's paragraphs, and a table for its arguments or attributes."""
    if not (text := inspect.getdoc(subject)):
        raise ValueError(f"{subject} is public, so it needs a docstring.")
    text = re.sub(r"docs/(\w+\.md)(?:#([\w-]+))?", link, text)
    for section in griffe.Docstring(text).parse("google", warnings=False):
        if isinstance(section.value, str):
            yield section.value
        else:
            title = "Attribute" if section.kind.value == "attributes" else "Argument"
            rows = (f"| `{e.name}` | {' '.join(e.description.split())} |" for e in section.value)
            yield "\n".join([f"| {title} | Meaning |", "|---|---|", *rows])


def members(owner: type) -> dict[str, Any]:
    """Return a class's public methods and properties, with those of its base classes first."""
    names = [
        name
        for base in reversed(owner.__mro__)
        if base.__module__.startswith("actiscope")
        for name, member in vars(base).items()
        if isinstance(member, property | functools.cached_property) or callable(member)
    ]
    public = (each for each in names if not each.startswith("_") and each not in INTERNAL_METHODS)
    return {name: getattr(owner, name) for name in public}


def entry(subject: Any, described: dict[Any, str]) -> Iterator[str]:
    """Yield the blocks for one function or class. A member in `described` gets only a link."""
    name = subject.__name__
    yield f"### {name}"
    if inspect.isfunction(subject) or subject in CONSTRUCTED:
        module = "actiscope.tensorboard" if name in tensorboard.__all__ else "actiscope"
        yield signature(f"{module}.{name}", subject)
    yield from description(subject)
    own = members(subject) if inspect.isclass(subject) else {}
    if shared := [f"[`{k}`](#{described[v]})" for k, v in own.items() if v in described]:
        yield f"It also has these members, which are described above: {', '.join(shared)}."
    for member_name, member in sorted(own.items()):
        if member not in described:
            described[member] = slug(title := f"{name}.{member_name}")
            yield f"#### {title}"
            if callable(member):
                yield signature(title, member)
            yield from description(member)


def page() -> str:
    contents = (
        f"| {title} | {', '.join(f'[`{e.__name__}`](#{anchors()[e]})' for e in subjects)} |"
        for title, subjects in SECTIONS.items()
    )
    blocks = [INTRODUCTION, "\n".join(["| Subject | Names |", "|---|---|", *contents])]
    described: dict[Any, str] = {}
    for title, subjects in SECTIONS.items():
        blocks.append(f"## {title}")
        blocks += [block for subject in subjects for block in entry(subject, described)]
    return "\n\n".join(blocks) + "\n"


def anchors() -> dict[Any, str]:
    """Return each entry's anchor. `trace` and `Trace` would share one, so the later gets "-1"."""
    found: dict[Any, str] = {}
    for subject in (each for subjects in SECTIONS.values() for each in subjects):
        anchor = slug(subject.__name__)
        found[subject] = f"{anchor}-1" if anchor in found.values() else anchor
    return found


if __name__ == "__main__":
    (DOCS / "api.md").write_text(page(), encoding="utf-8")
