"""Build the Cython extensions. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

LOOPS = Path("sklgp/_core/src")
NUMPY = Path(np.__file__).parent
# NumPy's distributions, and the maths that they call. Both libraries are static, so a wheel runs
# on an older NumPy than it was built with.
RANDOM_LIBRARIES = {"npyrandom": NUMPY / "random" / "lib", "npymath": NUMPY / "_core" / "lib"}
FLAGS = (
    ["/O2", "/std:c11"]
    if sys.platform == "win32"
    else ["-O3", "-g0", "-fno-math-errno", "-ffp-contract=fast"]
)
# `make sanitize` sets this.
CHECKED = "SKLGP_CHECKED" in os.environ
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
if CHECKED:
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-fno-wrapv"]
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "boundscheck": CHECKED,
    "cdivision": True,
    "cpow": True,
    "initializedcheck": CHECKED,
    "wraparound": False,
}


def extension(source: Path) -> Extension:
    """Describe one Cython module. `simd` links the vector loops, and `stream` the distributions."""
    loops = sorted(LOOPS.glob("*.c")) if source.stem == "simd" else []
    libraries = RANDOM_LIBRARIES if source.stem == "stream" else {}
    return Extension(
        ".".join(source.with_suffix("").parts),
        [path.as_posix() for path in [source, *loops]],
        include_dirs=[LOOPS.as_posix(), np.get_include()],
        libraries=list(libraries),
        library_dirs=[str(folder) for folder in libraries.values()],
        depends=[path.as_posix() for path in sorted(LOOPS.glob("*.h"))],
        extra_compile_args=FLAGS,
        extra_link_args=SANITIZERS if CHECKED else [],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("sklgp").rglob("*.pyx"))],
        compiler_directives=DIRECTIVES,
        build_dir="build/checked" if CHECKED else "build",
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
