from scipy import sparse

from .simd import Workspace
from .typing import Floats, Indices

class Frontal(Workspace):
    log_determinant: float
    remainder: float
    n_operations: float
    def __init__(self, upper: sparse.csr_array) -> None: ...
    def panels(self, added: Floats) -> list[tuple[Indices, Floats]] | None: ...

class QuadraticForms(Workspace):
    def __init__(self, upper: sparse.csr_array) -> None: ...
    def of(self, variables: Indices, values: Floats) -> Floats: ...
