"""The choice of instruction set, and aligned scratch memory for its loops."""

import os

from cpython.mem cimport PyMem_Calloc, PyMem_Free

cdef extern from "loops.h":
    const Loops* sklgp_loops_for(int level)

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
TABLE_LAYOUT = (TABLE_LOWEST, TABLE_OCTAVES, 1 << TABLE_ROW_BITS, TABLE_TERMS)

cdef enum:
    # In bytes: a cache line, and also the widest vector.
    ALIGNMENT = 64

cdef const Loops* active = NULL


def available_instruction_sets():
    """Return the instruction sets that this CPU runs, slowest first."""
    return [name for level, name in enumerate(INSTRUCTION_SETS) if sklgp_loops_for(level) != NULL]


def instruction_set():
    """Return the name of the instruction set in use."""
    return active.name.decode()


def limit_instruction_set(name):
    """Use the best instruction set that this CPU has, up to the one named."""
    global active
    if name not in INSTRUCTION_SETS:
        raise ValueError(f"SKLGP_SIMD must be one of {INSTRUCTION_SETS}, got {name!r}.")
    for level in range(INSTRUCTION_SETS.index(name) + 1):
        if sklgp_loops_for(level) != NULL:
            active = sklgp_loops_for(level)


limit_instruction_set(os.environ.get("SKLGP_SIMD", "").lower() or "avx512")


cdef class Workspace:
    """Owns zeroed, padded buffers for one thread, and holds the loops to run on them."""

    def __cinit__(self):
        self.loops = active
        self.buffers = []

    cdef double* doubles(self, idx count) except NULL:
        cdef void** block = <void**> PyMem_Calloc(count + 2 * PANEL, sizeof(double))
        if block == NULL:
            raise MemoryError
        # Each block begins with the address of the one before it.
        block[0] = self.last_block
        self.last_block = block
        return <double*> ((<size_t> block + ALIGNMENT) & ~(<size_t> ALIGNMENT - 1))

    def __dealloc__(self):
        cdef void** block
        while self.last_block != NULL:
            block = self.last_block
            self.last_block = <void**> block[0]
            PyMem_Free(block)

    cdef idx* indices(self, idx count) except NULL:
        return <idx*> self.doubles(count)
