"""This is Sphinx's configuration for the manual's site, which `make docs` builds.

The source folder is the repository's root, so that the pages' links to the changelog and to the
notebooks work on the site as they do in plain Markdown.
"""

import re
import tomllib
from pathlib import Path

_PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"

project = "actiscope"
release = tomllib.loads(_PYPROJECT.read_text(encoding="utf-8"))["project"]["version"]
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "CHANGELOG.md"]
exclude_patterns = [".*", "js", "site"]
nitpicky = True
myst_heading_anchors = 4
highlight_language = "text"
html_theme = "furo"
html_title = f"actiscope {release}"
html_show_copyright = html_copy_source = False


def _add_sidebar(_app, name, source):
    """Build the sidebar from the index's tables, so that the index stays plain Markdown."""
    if name == root_doc:
        for caption, body in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", source[0], re.MULTILINE):
            if pages := "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\.md\)", body, re.MULTILINE)):
                source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", _add_sidebar)
