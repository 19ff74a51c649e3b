/* The table of vector loops. loops_body.h fills one table per instruction set.
 *
 * Loops work on whole vectors, so they read and write past the length that they are given,
 * up to the next multiple of MAX_LANES. Every buffer is padded for that.
 *
 * A "packed" triangle of n points holds, for each row i in turn, the columns from i rounded
 * down to n rounded up, both to a multiple of the table's lanes.
 */
#ifndef SKLGP_LOOPS_H
#define SKLGP_LOOPS_H

#include <stddef.h>

#if defined(__GNUC__) && defined(__x86_64__)
#define SKLGP_X86 1
#endif

enum {
    MAX_LANES = 8, /* doubles in the widest vector, that of AVX-512 */
    PANEL = 32     /* columns that are stored together: whole vectors */
};
/* The square of this is finite, so a very distant point does not overflow. */
#define LARGEST_OFFSET 1e150
/* The families from RATIONAL_QUADRATIC on have a shape that can be fitted. */
enum {
    MATERN_12, MATERN_32, MATERN_52, MATERN_72, GAUSSIAN,
    SPHERICAL, WENDLAND_1, WENDLAND_2, BOHMAN, TRUNCATED_POWER,
    RATIONAL_QUADRATIC, TABULATED, PERIODIC
};
/* The tables that matern.py builds. */
enum {
    TABLE_LOWEST = -100, /* below a squared distance of 2^-100 the correlation counts as 1 */
    TABLE_OCTAVES = 120, /* and from 2^20 on as 0 */
    TABLE_ROW_BITS = 3,  /* an octave has 2^3 rows */
    TABLE_TERMS = 10     /* coefficients of a row's polynomial */
};

typedef ptrdiff_t idx;

typedef struct {
    int family;
    double shape;
    const double *table, *shape_slope_table; /* for TABULATED alone */
} Correlation;

/* One kriging problem in each lane: `size` points, of which the last is predicted from the others.
 * The arrays from `points` on hold vectors, and those of points or values run column by column. */
typedef struct {
    idx size, n_dims, n_values, n_terms, map_size;
    const Correlation *forms;
    const double *variances, *maps; /* as in NativePatch */
    double *points, *noise, *values;
    double *mapped, *correlations, *slopes, *shape_slopes, *solved; /* scratch */
    /* The lower Cholesky factor, row by row. The last point's diagonal entry is the variance that
     * is left. A row of whitened errors follows for each column of values. */
    double *factor;
    double *means;
    double *diagonal_slopes; /* the loss's derivative in each point's noise */
} Bundle;

typedef struct {
    const char *name;
    idx lanes;

    /* Coordinates are stored by dimension: dimension k starts at coords + k * stride. */
    void (*point_distances)(const double *coords, idx stride, idx n_dims, idx n,
                            const double *point, idx point_stride, double *out);
    /* Returns the length of the packed triangle. */
    idx (*pair_distances)(const double *coords, idx stride, idx n_dims, idx n, double *packed);
    /* Squared distances in, correlations out, in place. Unless they are NULL, slope gets the
     * derivative in the squared distance and shape_slope that in the log of the shape. */
    void (*correlate)(const Correlation *form, idx n, double *values, double *slope,
                      double *shape_slope);
    /* out = scale * source, or out += scale * source. */
    void (*scale_into)(const double *source, idx n, double scale, int add, double *out);
    void (*unpack_into)(const double *packed, idx n, double scale, int add, double *out,
                        idx stride);
    /* Packs an upper triangle so that a plain sum over it covers the symmetric matrix. */
    idx (*pack_weights)(const double *weights, idx stride, idx n, double *packed);
    double (*dot)(const double *a, const double *b, idx n);
    /* Sum over pairs of weights * slope * (a_i - a_j) * (b_i - b_j). */
    double (*pair_moment)(const double *weights, const double *slope, const double *a,
                          const double *b, idx n);

    /* out = scale * (out - sum over i of coef[i * coef_stride] * row i). */
    void (*subtract_rows)(double *out, idx n, const double *rows, idx stride, idx n_rows,
                          const double *coef, idx coef_stride, double scale);
    /* Turns [K B] into [R R^-T B], where K = R'R has order n and R is upper triangular.
     * Returns 0 if K is not positive definite. */
    int (*cholesky)(double *matrix, idx stride, idx n, idx n_columns);
    /* out = R^-1 column. `out` must be zero on entry, with its padding. */
    void (*back_substitute)(const double *factor, idx stride, idx n, const double *column,
                            idx column_stride, double *out);

    /* A panel has up to PANEL queries, by dimension. Matrices between n points and a panel have
     * rows of `width` entries, which is a multiple of MAX_LANES. */
    void (*cross_distances)(const double *points, idx point_step, idx dim_step, idx n_dims, idx n,
                            const double *panel, idx width, double *out);
    /* Multiplies such a matrix by R^-T, and writes each column's sum of squares. */
    void (*whiten_columns)(const double *factor, idx stride, idx n, double *columns, idx width,
                           double *squares);
    /* Writes each column's least squared distance. Unless `total` is 0, it turns the distances d
     * into shares of (1 - d^2 / r^2)^2, within the radius r at which those add up to `total`. */
    void (*weigh_nearby)(double *squares, idx n, idx width, double total, double *least);

    /* Fills a bundle's factor and means. Returns 0 if any matrix is not positive definite. */
    int (*condition_bundle)(Bundle *bundle, int for_gradient);
    /* Adds the gradient of the last point's loss, times each lane's weight, lane by lane. */
    void (*differentiate_bundle)(Bundle *bundle, const double *weights, double *gradient);

    /* Adds row `step` to a pivoted Cholesky factor that is stored in panels of PANEL columns
     * and `depth` rows. `row` holds the pivot's covariances before, and the new row after. */
    void (*pivot)(double *factor, idx depth, idx step, const double *coef, double scale, idx n,
                  double *row);
    /* variance -= row^2 and covariance -= site_entry * row. gain = covariance^2 / variance
     * where variance > least, and -1 elsewhere. Returns the largest gain. */
    double (*update_gains)(const double *row, double site_entry, const double *least, idx n,
                           double *variance, double *covariance, double *gain);
} Loops;

/* The table for level 0 (baseline), 1 (AVX2) or 2 (AVX-512); NULL if this CPU cannot run it. */
const Loops *sklgp_loops_for(int level);

#endif
