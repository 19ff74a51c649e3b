# The one door to BLAS and LAPACK. Matrices are in Fortran order.
from scipy.linalg.cython_blas cimport dgemm, dsymm, dsyrk, dtrmm, dtrsm  # no-cython-lint
from scipy.linalg.cython_lapack cimport dlauum, dpotrf, dtrtri  # no-cython-lint
