from .._typing import Floats, Indices

def krige_from_all(
    family: int,
    nu: float,
    points: Floats,
    factor: Floats,
    dual: Floats,
    queries: Floats,
    means: Floats,
    variances: Floats | None,
) -> None: ...
def add_lower(out: Floats, rows: Indices, first: int, block: Floats, weight: float) -> None: ...
