"""Builds the manual and its API reference: `python -m sphinx docs build/html`."""

project = "uopc"
extensions = ["sphinx.ext.autodoc"]
default_role = "code"
highlight_language = "none"
html_theme_options = {"page_width": "1100px"}
add_module_names = False
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "tuple,int,BaseException",
}
autodoc_preserve_defaults = True
autodoc_typehints = "none"


def skip_tuple_fields(app, what, name, member, skip, options):
    """The signature of a named tuple already lists them."""
    return skip or type(member).__name__ == "_tuplegetter"


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_fields)
