"""The site: these pages, with a reference drawn from the docstrings. `make docs` builds it."""

import inspect
import re
from functools import partial
from pathlib import Path

from sphinx.util.inspect import stringify_signature

from sketch_pe import LeftSketchedATD, __version__
from sketch_pe.agents.base import Learner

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
napoleon_attr_annotations = False
autodoc_default_options = {"members": True}
add_module_names = False
napoleon_use_ivar = True
# Arguments that share a description share an entry.
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

# The methods and properties that are public, beside the attributes that a class's docstring lists.
PUBLIC_MEMBERS = """
    action_space action_value actions agent best by close critic_rmse difference
    effective_sample_size estimate estimators features from_table gain gamma held_out_error interval
    interval_at iterations matrix merge metrics n_features observation_space outcome passes plot
    policy predict probabilities probability_of_improvement problem q_values records report residual
    rmse split spread start_value steps update value weights
""".split()  # noqa: SIM905


def fit_page_to_site(app, name, source):
    """The pages are written to be read in the repository too, so they hold nothing of Sphinx's."""
    [text] = source
    if name == "index":
        readme = Path(app.srcdir, "../README.md").read_text("utf-8")
        text = re.sub(r"\]\((?!http|#)", "](../", readme) + text
    if name.startswith("figures/"):
        text = f"---\norphan: true\n---\n{text}"
    if name == "commands":
        # Typer leaves a pattern's star to be read as emphasis, and lists --help for each command.
        text = Path(app.srcdir, "../build/commands.md").read_text("utf-8").replace("/*", r"/\*")
        text = re.sub(r"\* `--help`.*\n", "", text)
    if name == "changelog":
        text = Path(app.srcdir, "../CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    text = text.replace("](../CHANGELOG.md)", "](/changelog.md)")
    text = text.replace("](../README.md", "](/index.md")
    source[0] = text.replace("](../benchmarks/", "](path:../benchmarks/")


def constructor_as_called(app, kind, name, item, options, signature, returned):
    """Users never construct a result, and a wrapper's `__new__` only passes its options on."""
    if kind != "class":
        return None
    if "Args:" not in item.__doc__:
        return "", None
    bound = inspect.signature(partial(item.__init__, None))
    return stringify_signature(bound, show_annotation=False, show_return_annotation=False), None


def only_public_members(app, kind, name, item, skip, options):
    """A public class also has members that only the package calls, which may change."""
    return True if kind == "class" and name not in PUBLIC_MEMBERS else None


def shared_text_once(app, kind, name, item, options, lines):
    """Every learner's `help` repeats the notation, options and example. The page has them once."""
    if kind == "class" and issubclass(item, Learner) and item is not LeftSketchedATD:
        shared = inspect.getdoc(LeftSketchedATD)
        summary, _, rest = "\n".join(lines).partition("Args:\n")
        own = [each for each in summary.split("\n\n") if each not in shared]
        arguments = re.findall(r"^    \w+:.*\n(?:        .*\n)*", rest, re.MULTILINE)
        if others := "".join(each for each in arguments if each not in shared):
            own.append(f"Args:\n{others}")
        lines[:] = "\n\n".join(own).split("\n")


def setup(app):
    # Before Napoleon, which rewrites the sections.
    app.connect("autodoc-process-docstring", shared_text_once, priority=100)
    app.connect("autodoc-skip-member", only_public_members)
    app.connect("autodoc-process-signature", constructor_as_called)
    app.connect("source-read", fit_page_to_site)
