"""Sphinx settings. The build needs no network."""

import sklgp

project = "sklgp"
release = sklgp.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
default_role = "literal"
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}

autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,ClassifierMixin,Kernel,RegressorMixin,_MetadataRequester",
    "exclude-members": (
        "set_fit_request,set_partial_fit_request,set_predict_request,set_score_request"
    ),
}
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"^(?!.*ocean_temperatures).*\.py$",  # That one needs a data file.
    "within_subsection_order": "FileNameSortKey",
}
