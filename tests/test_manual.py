"""Every code sample in the README and docs/ is run, every link is followed, and the site builds."""

import contextlib
import functools
import re
import runpy
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from torch import nn

import actiscope
import tests.twins.zoo  # noqa: F401  (so that the samples can import transformers and lightning)
from actiscope.api.display import open_displays
from actiscope.core.findings import KINDS
from tests import samples
from tests.io.launching import Launched
from tests.samples import DOCS, ROOT, samples_in
from tests.support import eventually

API = DOCS / "api.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
SLOW = ("attaching", "checkpoints", "frameworks", "layers", "limits")


class Reader:
    """Follows a page from the top, with one Python session and as many terminals as it needs."""

    def __init__(self, capsys, scripts):
        self.names, self._printed = {"__name__": "__main__"}, ""
        self._capsys, self._scripts = capsys, scripts

    def follow(self, sample):
        if sample.file_name:
            Path(sample.file_name).write_text(sample.code)
        elif sample.language == "python":
            self._capsys.readouterr()
            exec(sample.code, self.names)
            self._printed = self._capsys.readouterr().out
            samples.assert_nothing_has_failed()
        elif sample.language == "text":
            printed = list(map(comparable, self._printed.splitlines()))
            for line in sample.code.splitlines():
                assert comparable(line) in printed, self._printed
        elif sample.language == "toml":
            samples.assert_is_a_family(sample.code)
        else:
            for words in samples.commands_in(sample.code):
                self._type(words)

    def _type(self, words):
        if words[-1].endswith(".py"):
            self._scripts.close()
            script = self._scripts.enter_context(launched(words))
            ranks = int(words[words.index("--nproc-per-node") + 1]) if "torchrun" in words else 1
            with actiscope.attach(script.pid, timeout=180) as run:
                eventually(lambda: run.taps and len(run.ranks) == ranks, 180)
        elif words == ["actiscope", "attach"]:
            with launched(words) as table:
                table.says("layer (train)")
        else:
            samples.run_command(words)


def launched(words):
    no_display = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    return Launched(Path.cwd(), [samples.COMMANDS / words[0], *words[1:]], no_display)


def comparable(line):
    """Decimals, and the step at which a finding begins, differ a little between processors."""
    indent = line[: len(line) - len(line.lstrip())]
    words = re.sub(r"since step \d+", "since step N", " ".join(line.split()))
    return indent + re.sub(r"-?\d+\.\d+(e[+-]\d+)?", "0.0", words)


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    before = open_displays()
    with tempfile.TemporaryDirectory() as runs, contextlib.ExitStack() as stack:
        monkeypatch.setenv("ACTISCOPE_RUNS", runs)
        yield Reader(capsys, stack.enter_context(contextlib.ExitStack()))
        for each in set(open_displays()) - set(before):
            stack.enter_context(each)
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()


# To report one of Lightning's warnings, pytest-xdist would import it in its main process.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if page != API and samples_in(page.read_text())
    ],
)
def test_a_pages_samples_run_as_pasted(page, reader):
    if page.stem == "README":
        reader.names["model"] = nn.Linear(2, 2)
    for sample in samples_in(page.read_text()):
        reader.follow(sample)


def test_the_tutorials_mistake_is_named_and_its_fix_works(reader):
    healthy, _, mistake = samples_in((DOCS / "tutorial.md").read_text())
    for code, kinds in (
        (healthy.code, []),
        (mistake.code, ["loss_input"]),
        (mistake.code.replace(".softmax(dim=1)", ""), []),
    ):
        exec(code, reader.names)
        assert [each.kind for each in reader.names["scope"].findings] == kinds


@functools.cache
def generator():
    return runpy.run_path(str(DOCS / "generate_api.py"))


def test_the_api_page_is_current():
    assert API.read_text() == generator()["page"](), "docs/api.md is out of date: run make docs"


def test_the_api_page_has_every_public_name():
    public = {*dir(actiscope), *actiscope.tensorboard.__all__} - {"tensorboard"}
    assert public <= set(re.findall(r"^### (\w+)$", API.read_text(), re.MULTILINE))


def test_each_signature_is_the_functions_own():
    subjects = {e.__name__: e for section in generator()["SECTIONS"].values() for e in section}
    signatures = samples_in(API.read_text())
    assert signatures
    for sample in signatures:
        name, written = samples.written_signature(sample.code)
        first, *rest = name.split(".")
        function = functools.reduce(getattr, rest, (subjects | {"actiscope": actiscope})[first])
        assert written == samples.parameters_of(function), name


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    counts = Counter(map(generator()["slug"], re.findall(r"^#+ (.*)", prose, re.MULTILINE)))
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def assert_leads_somewhere(target, anchor):
    assert target.exists()
    assert not anchor or anchor in anchors_of(target), f"{target.name} has no #{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_leads_somewhere(page.parent / file if file else page, anchor)


def test_the_source_and_the_notebooks_point_to_pages_that_exist():
    files = [e for kind in ("py", "toml", "ipynb") for e in ROOT.glob(f"src/**/*.{kind}")]
    for file in (*files, *ROOT.glob("notebooks/*.ipynb")):
        for page, anchor in re.findall(r"docs/([\w-]+\.md)#?([\w-]*)", file.read_text()):
            assert_leads_somewhere(DOCS / page, anchor)


def test_every_picture_is_used():
    text = "".join(page.read_text() for page in PAGES)
    assert {e.name for e in DOCS.glob("images/*")} == set(re.findall(r"images/([\w.-]+)\)", text))


def test_every_kind_of_finding_has_its_entry():
    tables = re.findall(r"^\| Kind \|.*\n((?:\|.*\n)+)", (DOCS / "mistakes.md").read_text(), re.M)
    assert sorted(re.findall(r"^\| `(\w+)` \|", "".join(tables), re.MULTILINE)) == sorted(KINDS)


@pytest.mark.parametrize(
    ("tool", "row"),
    [
        ("**actiscope**", "actiscope, default |"),
        ("Hand-written hooks", "Hand-written hooks, five statistics"),
        ("`wandb.watch`", "`wandb.watch`"),
        ("TensorBoard", "TensorBoard histograms"),
    ],
)
def test_the_readmes_step_times_are_those_of_the_performance_page(tool, row):
    def line(page, start):
        return next(each for each in page.read_text().splitlines() if each.startswith(f"| {start}"))

    gpt, cnn, mlp = re.findall(r"([\d.]+)×", line(ROOT / "README.md", tool))
    assert re.findall(r"([\d.]+) ±", line(DOCS / "performance.md", row)) == [mlp, cnn, gpt]


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


@pytest.mark.slow
def test_the_site_builds_with_no_warning_and_can_be_searched(tmp_path):
    build = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", DOCS]
    subprocess.run([*build, ROOT, tmp_path], check=True, timeout=300)
    index = (tmp_path / "searchindex.js").read_text()
    assert all(f'"docs/{page.stem}"' in index for page in DOCS.glob("*.md"))
