"""Builds the manual and its API reference: `python -m sphinx docs build/html`."""

project = "uopc"
extensions = ["sphinx.ext.autodoc"]
default_role = "code"
highlight_language = "none"
html_theme_options = {"page_width": "1100px"}
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "tuple,int,BaseException",
}
autodoc_preserve_defaults = True
