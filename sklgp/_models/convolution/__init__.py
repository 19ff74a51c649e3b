"""A sum of bumps on lattices, whose variances a tree sets from place to place."""
