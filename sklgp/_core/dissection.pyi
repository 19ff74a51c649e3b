from collections.abc import Callable, Iterator
from typing import Any

from scipy import sparse

from .simd import Workspace
from .typing import Floats, Indices

class Dissector(Workspace):
    def __init__(
        self, lower: sparse.csr_array, points: Floats, checkpoint: Callable[[], None]
    ) -> None: ...
    def tree(self) -> tuple[Indices, Indices, Indices]: ...
    def boundaries(
        self, ranks: Indices, edges: Indices, children: Indices
    ) -> Iterator[Indices]: ...

def locate(tree: Any, lower: sparse.csr_array) -> tuple[Indices, Indices, Indices, Indices]: ...
