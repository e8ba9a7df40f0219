"""This module builds the HTML that a notebook shows for a report, a checklist or a comparison."""

import html
from collections.abc import Sequence

from actiscope.core.findings import Finding
from actiscope.core.text import printable


def element(tag: str, text: str, style: str = "") -> str:
    """Return an element whose content is `text`, escaped."""
    return f'<{tag} style="{style}">{html.escape(printable(text))}</{tag}>'


def finding_html(finding: Finding, title: str, colour: str, indent: str) -> str:
    style = f"border-left:3px solid {colour};padding-left:8px;margin:6px 0 6px {indent}"
    text = element("div", finding.message) + element("div", finding.advice, "font-style:italic")
    return f'<div style="{style}">{element("b", title)}{text}</div>'


def table_html(rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose first row is its header."""
    lines = ("".join(element("td" if n else "th", e) for e in row) for n, row in enumerate(rows))
    return f'<table style="margin:8px 0">{"".join(f"<tr>{each}</tr>" for each in lines)}</table>'
