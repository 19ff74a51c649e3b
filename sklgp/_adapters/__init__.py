"""Adapt to other libraries: scikit-learn's wrappers, data frames and SciPy's seeds."""
