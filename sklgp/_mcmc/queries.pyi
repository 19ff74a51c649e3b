from sklgp._core.typing import Floats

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
