"""Reads the code samples of Markdown pages, for the manual's tests and its pictures."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from actiscope.api.display import open_displays

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
COMMANDS = Path(sys.executable).parent


class Sample(NamedTuple):
    language: str
    code: str

    @property
    def file_name(self):
        """The name in a first line such as "# train.py", under which the reader saves it."""
        return (named := re.match(r"# (\w+\.py)\n", self.code)) and named[1]


def samples_in(text):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} <= {"python", "sh", "toml", "text", ""}
    return [Sample(*each) for each in blocks if each[0]]


def commands_in(code):
    for words in (shlex.split(line, comments=True) for line in code.splitlines()):
        if words[0] == "make":  # these start JupyterLab, and the tests themselves
            words += ["--dry-run", "--directory", str(ROOT)]
        if words[0] == "torchrun":
            words[1:1] = ["--standalone", "--local-addr=127.0.0.1"]
        yield words


def run_command(words):
    path = f"{COMMANDS}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(words, check=True, env=os.environ | {"PATH": path}, timeout=300)


def parameters_of(function):
    found = inspect.signature(function).parameters.values()
    return {each.name: (each.kind, each.default) for each in found if each.name != "self"}


def written_signature(code):
    """The dotted name and the parameters of a sample such as `actiscope.f(x, *, y=1)`."""
    name, rest = re.search(r"([\w.]+)(\(.*\))", code, re.DOTALL).groups()
    namespace = {}
    exec(ast.unparse(ast.parse(f"def written{rest}: pass")), namespace)
    return name, parameters_of(namespace["written"])


def assert_is_a_family(code):
    rules = ROOT / "src/actiscope/checkpoint/architecture/rules"
    ((name, entry),) = tomllib.loads(code).items()
    assert entry in [tomllib.loads(each.read_text()).get(name) for each in rules.glob("*.toml")]


def assert_nothing_has_failed():
    for each in open_displays():
        assert each._viewer.problem is None
        assert each._viewer.source.status().problem is None
