"""Numbers as text for people to read."""


def number_text(value: float, precision: float, digits: int = 4) -> str:
    """Add digits until rounding is within `precision`, as a time or a northing needs."""
    while digits < 17 and abs(float(f"{value:.{digits}g}") - value) > precision:
        digits += 1
    return f"{value:.{digits}g}"
