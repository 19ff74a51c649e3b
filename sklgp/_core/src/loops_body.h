/* Compiles every loop for one instruction set. The includer defines TABLE and TABLE_NAME. */
#include "vector.h"

#include "algebra_loops.h"
#include "covariance_loops.h"

const Loops TABLE = {
    .name = TABLE_NAME,
    .lanes = LANES,
    .point_distances = point_distances,
    .pair_distances = pair_distances,
    .correlate = correlate,
    .scale_into = scale_into,
    .unpack_into = unpack_into,
    .pack_weights = pack_weights,
    .dot = dot,
    .pair_moment = pair_moment,
    .subtract_rows = subtract_rows,
    .cholesky = cholesky,
    .pivot = pivot,
    .update_gains = update_gains,
};
