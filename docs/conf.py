"""Settings for the manual's site: `sphinx-build -W docs site`."""

import re

import calldensity

project = "calldensity"
release = calldensity.__version__
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True


def _offer_outside_pages(app, name, source):
    """A Markdown file outside docs/ is no page of the site, so a link to it gives the file."""
    source[0] = re.sub(r"\]\((\.\./[^)#]+\.md)[^)]*\)", r"](path:\1)", source[0])


def setup(app):
    app.connect("source-read", _offer_outside_pages)
