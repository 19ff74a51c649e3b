"""Markov chains over partitions: tempering, diagnostics, and the model within one region."""
