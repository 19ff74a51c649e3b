"""Learning each target's observation model, before any model is fitted. `choice` has the order."""
