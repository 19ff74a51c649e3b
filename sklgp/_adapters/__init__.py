"""Reach a model inside scikit-learn's pipelines and searches."""
