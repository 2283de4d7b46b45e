"""Sphinx's settings, and the directive that writes the reference of bindings."""

import re

from pygments.lexers import PythonLexer
from sphinx.util.docutils import SphinxDirective

import munchausen
from munchausen.config import reference

project = html_title = "munchausen"
release = munchausen.__version__
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"  # Docstrings quote names as Markdown does.
highlight_language = "text"
autodoc_default_options = {"members": True}
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


class Bindings(SphinxDirective):
    """A section for each of the parts that it names, with a table of their bindings."""

    has_content = True

    def run(self):
        lines = []
        for part in " ".join(self.content).split():
            lines += [f"### {part}", "", reference.summary(part), ""]
            if entries := reference.entries(part):
                lines += ["| Binding | Default | Meaning |", "|---|---|---|", *map(row, entries), ""]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


def row(entry):
    values = [f"`{entry.default}`" if entry.default else "Required"]
    values += [f"`{value}` on {', '.join(domains)}" for value, domains in entry.in_domains.items()]
    cells = [f"`{entry.name.partition('.')[2]}`", "<br>".join(values), entry.meaning]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def unlink_the_repository(app, *where_and_source):
    """A link to a file that is no page of the site keeps only its text."""
    source = where_and_source[-1]
    source[0] = re.sub(r"\[([^]]+)\]\((?:\.\./|examples/|CONTRIBUTING)[^)]*\)", r"\1", source[0])


def escape_equations(app, kind, name, code, options, lines):
    """Outside backticks, bars and stars in a docstring are mathematics, and not reStructuredText."""
    for index, line in enumerate(lines):
        lines[index] = re.sub(r"(`.*?`)|([|*])", lambda found: found[1] or "\\" + found[2], line)


def setup(app):
    app.add_directive("bindings", Bindings)
    app.add_lexer("gin", PythonLexer)
    app.connect("source-read", unlink_the_repository)
    app.connect("include-read", unlink_the_repository)
    app.connect("autodoc-process-docstring", escape_equations, priority=100)
