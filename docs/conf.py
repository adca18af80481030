"""Sphinx settings. tests/test_manual.py runs the pycon examples; the build runs the plots."""

import gecpgm

project = "gecpgm"
release = gecpgm.__version__
extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autosummary",
    "sphinx_click",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
plot_formats = [("png", 90)]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False

html_theme = "pydata_sphinx_theme"
html_title = "gecpgm"
html_show_copyright = html_show_sourcelink = False
