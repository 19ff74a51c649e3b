"""One folder for each model, with only what is particular to it. None imports another."""
