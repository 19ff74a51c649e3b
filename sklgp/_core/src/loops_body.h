/* Compiles every loop for one instruction set. The includer defines TABLE and TABLE_NAME. */
#include "vector.h"

#include "algebra_loops.h"
#include "covariance_loops.h"

#include "bundle_loops.h"
#include "panel_loops.h"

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
    .back_substitute = back_substitute,
    .cross_distances = cross_distances,
    .whiten_columns = whiten_columns,
    .weigh_nearby = weigh_nearby,
    .condition_bundle = condition_bundle,
    .differentiate_bundle = differentiate_bundle,
    .pivot = pivot,
    .update_gains = update_gains,
};
