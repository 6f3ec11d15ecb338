"""Sphinx's settings. The site's pages are the repository's own, with the README in front."""

import re
from typing import Any

import rvnn

project, release = "rvnn", rvnn.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
html_theme, html_title = "furo", f"rvnn {release}"
html_show_copyright = False
myst_heading_anchors = 4
default_role = "code"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False

# The setters are scikit-learn's. The methods for observations serve the commands, which read their own files.
_INTERNAL = re.compile(r"^set_|_observations$|^stage$")


def _add_contents(app: Any, name: str, source: list[str]) -> None:
    """Give the site the pages that the README's table lists, in that order."""
    if name == root_doc:
        pages = re.findall(r"^\| \[.*?]\((.*?)\)", source[0], re.MULTILINE)
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```"])


def _skip(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Leave out what is internal, and what a class inherits from another library."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or bool(_INTERNAL.search(name)) or not home.startswith("rvnn")


def setup(app: Any) -> None:
    app.connect("source-read", _add_contents)
    app.connect("autodoc-skip-member", _skip)
