"""Where each of a region's parameters stands in its vector, as in evidence.pxd.

The logs of the noise ratio, trend ratio, variance and intercept ratio come first. Then come the
log length scales, a switch for each that says whether it acts, and last the correlation's number.
"""

NOISE, TREND, VARIANCE, INTERCEPT, LENGTHS = range(5)
# The last entry of a region that has no correlation.
LINEAR = -1
