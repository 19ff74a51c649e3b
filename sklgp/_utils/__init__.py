"""Parallel work, checks of arguments, and numbers as text."""
