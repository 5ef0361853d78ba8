"""The site: these pages, with a reference drawn from the docstrings. `make docs` builds it."""

import inspect
import re
from functools import partial
from pathlib import Path

from sphinx.util.inspect import stringify_signature

from sketch_pe import __version__

project, release = "sketch_pe", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme, html_title = "furo", project
html_show_copyright = False
html_static_path = html_css_files = ["site.css"]
myst_heading_anchors = 3
# It would turn a flag's two hyphens into a dash.
smartquotes = False

# In docstrings, as in Markdown, `name` is code. It becomes a link where the name is public.
default_role = "py:obj"
# The annotations' aliases expand into unions of internal types. The Args say it in words.
autodoc_typehints = "none"
add_module_names = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def fit_page_to_site(app, name, source):
    """The pages are written to be read in the repository too, so they hold nothing of Sphinx's."""
    [text] = source
    if name == "index":
        readme = Path(app.srcdir, "../README.md").read_text("utf-8")
        text = re.sub(r"\]\((?!http|#)", "](../", readme) + text
    if name.startswith("figures/"):
        text = f"---\norphan: true\n---\n{text}"
    source[0] = text.replace("](../benchmarks/", "](path:../benchmarks/")


def constructor_as_called(app, kind, name, item, options, signature, returned):
    """Users never construct a result, and a wrapper's `__new__` only passes its options on."""
    if kind != "class":
        return None
    if "Args:" not in item.__doc__:
        return "", None
    bound = inspect.signature(partial(item.__init__, None))
    return stringify_signature(bound, show_annotation=False, show_return_annotation=False), None


def setup(app):
    app.connect("autodoc-process-signature", constructor_as_called)
    app.connect("source-read", fit_page_to_site)
