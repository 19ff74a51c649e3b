/* Small kriging problems, one in each lane. Every vector is full, which the rows of one small
 * matrix never are. See Bundle in loops.h. */

/* Entry i of an array of vectors, and the start of row i in a lower triangle. */
#define AT(array, i) ((array) + (i) * LANES)
#define ROW(i) ((i) * ((i) + 1) / 2)

/* Takes each column's value nearest zero off the points, as NativePatch does. */
INLINE void center_points(double *points, idx size, idx n_dims) {
    const vec limit = splat(LARGEST_OFFSET);
    for (idx k = 0; k < n_dims; k++) {
        double *column = AT(points, k * size);
        vec origin = load(column);
        for (idx i = 1; i < size; i++) {
            vec x = load(AT(column, i));
            origin = WHERE(absolute(x) < absolute(origin), x, origin);
        }
        for (idx i = 0; i < size; i++) {
            vec offset = load(AT(column, i)) - origin;
            offset = WHERE(offset < limit, offset, limit);
            store(AT(column, i), WHERE(offset > -limit, offset, -limit));
        }
    }
}

INLINE void triangle_distances(const double *mapped, idx size, idx n_dims, double *restrict out) {
    for (idx i = 0; i < size; i++)
        for (idx j = 0; j <= i; j++, out += LANES) {
            vec total = splat(0);
            for (idx k = 0; k < n_dims; k++) {
                vec step = load(AT(mapped, k * size + i)) - load(AT(mapped, k * size + j));
                total += step * step;
            }
            store(out, total);
        }
}

INLINE void add_term(Bundle *b, idx term, int for_gradient) {
    idx size = b->size;
    idx n_dims = b->n_dims;
    idx length = ROW(size) * LANES;
    idx kept = for_gradient ? term : 0;
    int is_full = b->map_size > n_dims;
    double *mapped = AT(b->mapped, kept * n_dims * size);
    double *values = b->correlations + kept * length;
    for (idx entry = 0; entry < b->map_size; entry++) {
        idx k = entry % n_dims;
        scale_run(AT(b->points, k * size), size * LANES, b->maps[term * b->map_size + entry],
                  is_full && k > 0, AT(mapped, (is_full ? entry / n_dims : k) * size));
    }
    if (n_dims == 2) triangle_distances(mapped, size, 2, values);
    else if (n_dims == 3) triangle_distances(mapped, size, 3, values);
    else triangle_distances(mapped, size, n_dims, values);
    correlate(b->forms + term, length, values, for_gradient ? b->slopes + kept * length : NULL,
              for_gradient ? b->shape_slopes + kept * length : NULL);
    scale_run(values, length, b->variances[term], term > 0, b->factor);
}

/* Finishes column j in `count` rows from row i on. `count` is a constant at every call. */
INLINE void eliminate_column(int count, double *factor, idx i, idx j, vec inverse) {
    vec sums[RUN];
    double *rows[RUN];
    const double *pivot_row = AT(factor, ROW(j));
    for (int r = 0; r < count; r++) {
        rows[r] = AT(factor, ROW(i + r));
        sums[r] = load(AT(rows[r], j));
    }
    for (idx k = 0; k < j; k++) {
        vec coefficient = load(AT(pivot_row, k));
        for (int r = 0; r < count; r++) sums[r] -= coefficient * load(AT(rows[r], k));
    }
    for (int r = 0; r < count; r++) {
        vec entry = sums[r] * inverse;
        store(AT(rows[r], j), entry);
        store(AT(rows[r], i + r), load(AT(rows[r], i + r)) - entry * entry);
    }
}

TARGET static int condition_bundle(Bundle *b, int for_gradient) {
    idx n = b->size - 1;
    idx n_rows = b->size + b->n_values;
    double *factor = b->factor;
    center_points(b->points, b->size, b->n_dims);
    for (idx term = 0; term < b->n_terms; term++) add_term(b, term, for_gradient);
    for (idx i = 0; i <= n; i++)
        store(AT(factor, ROW(i) + i), load(AT(factor, ROW(i) + i)) + load(AT(b->noise, i)));
    for (idx v = 0; v < b->n_values; v++) {
        double *row = AT(factor, ROW(b->size + v));
        memcpy(row, AT(b->values, v * b->size), n * LANES * sizeof(double));
        store(AT(row, b->size + v), splat(0));
    }

    vec failed = splat(0);
    for (idx j = 0; j < n; j++) {
        /* The diagonal keeps the inverses of the pivots. */
        vec remainder = load(AT(factor, ROW(j) + j));
        failed = WHERE(remainder > splat(0), failed, splat(1));
        vec inverse = 1.0 / VECTOR_SQRT(remainder);
        store(AT(factor, ROW(j) + j), inverse);
        idx i = j + 1;
        for (; i + 6 <= n_rows; i += 6) eliminate_column(6, factor, i, j, inverse);
        for (; i + 3 <= n_rows; i += 3) eliminate_column(3, factor, i, j, inverse);
        if (n_rows - i == 2) eliminate_column(2, factor, i, j, inverse);
        if (n_rows - i == 1) eliminate_column(1, factor, i, j, inverse);
    }
    for (idx v = 0; v < b->n_values; v++) {
        vec mean = splat(0);
        for (idx k = 0; k < n; k++)
            mean += load(AT(factor, ROW(n) + k)) * load(AT(factor, ROW(b->size + v) + k));
        store(AT(b->means, v), mean);
    }
    return lane_max(failed) == 0;
}

/* Multiplies two vectors of length n by the inverse of the factor's transpose. */
INLINE void back_substitute_pair(const double *factor, idx n, double *first, double *second) {
    for (idx j = n - 1; j >= 0; j--) {
        const double *row = AT(factor, ROW(j));
        vec x = load(AT(first, j)) * load(AT(row, j));
        vec y = load(AT(second, j)) * load(AT(row, j));
        store(AT(first, j), x);
        store(AT(second, j), y);
        for (idx k = 0; k < j; k++) {
            store(AT(first, k), load(AT(first, k)) - x * load(AT(row, k)));
            store(AT(second, k), load(AT(second, k)) - y * load(AT(row, k)));
        }
    }
}

/* Sum over pairs of weights * (a_i - a_j) * (b_i - b_j). */
INLINE vec triangle_moment(const double *weights, const double *a, const double *b, idx size) {
    vec total = splat(0);
    for (idx i = 1; i < size; i++) {
        vec row_total = splat(0);
        for (idx j = 0; j < i; j++)
            row_total += load(AT(weights, ROW(i) + j)) * ((load(AT(a, i)) - load(AT(a, j)))
                                                          * (load(AT(b, i)) - load(AT(b, j))));
        total += row_total;
    }
    return total;
}

INLINE void add_to(double *total, vec more) {
    store(total, load(total) + more);
}

/* With e the weights of the last point's error r, s its variance and a = K^-1 y for the others,
 * a loss of (log s + r^2 / s) / 2 has the derivative e' dK v, where v = (1 - r^2 / s) e / 2s - r a / s.
 */
TARGET static void differentiate_bundle(Bundle *b, const double *weights, double *gradient) {
    idx size = b->size;
    idx n = size - 1;
    idx length = ROW(size) * LANES;
    double *e = b->solved;
    double *v = AT(e, size);
    vec precision = 1.0 / load(AT(b->factor, ROW(n) + n));
    vec surprise = splat((double)b->n_values);
    memset(v, 0, size * LANES * sizeof(double));
    for (idx column = 0; column < b->n_values; column++) {
        vec error = load(AT(b->values, column * size + n)) - load(AT(b->means, column));
        surprise -= error * error * precision;
        for (idx k = 0; k < n; k++)
            add_to(AT(v, k), -error * load(AT(b->factor, ROW(size + column) + k)));
    }
    scale_run(AT(b->factor, ROW(n)), n * LANES, -1, 0, e);
    back_substitute_pair(b->factor, n, e, v);
    store(AT(e, n), splat(1));
    vec scale = precision * load(weights);
    for (idx i = 0; i < size; i++) {
        store(AT(v, i), scale * (load(AT(v, i)) + 0.5 * surprise * load(AT(e, i))));
        store(AT(b->diagonal_slopes, i), load(AT(e, i)) * load(AT(v, i)));
    }

    for (idx term = 0; term < b->n_terms; term++, gradient = AT(gradient, 2 + b->map_size)) {
        const double *values = b->correlations + term * length;
        const double *shape_slopes = b->shape_slopes + term * length;
        double *slopes = b->slopes + term * length;
        int has_shape = b->forms[term].family >= RATIONAL_QUADRATIC;
        vec in_variance = splat(0);
        vec in_shape = splat(0);
        for (idx i = 0; i < size; i++) {
            vec row_total = load(AT(b->diagonal_slopes, i));
            for (idx j = 0, at = ROW(i); j < i; j++, at++) {
                vec weight = load(AT(e, i)) * load(AT(v, j)) + load(AT(v, i)) * load(AT(e, j));
                row_total += weight * load(AT(values, at));
                if (has_shape) in_shape += weight * load(AT(shape_slopes, at));
                store(AT(slopes, at), weight * load(AT(slopes, at)));
            }
            in_variance += row_total;
        }
        double variance = b->variances[term];
        add_to(gradient, variance * in_variance);
        add_to(AT(gradient, 1), variance * in_shape);
        for (idx entry = 0; entry < b->map_size; entry++) {
            idx k = entry % b->n_dims;
            idx row = term * b->n_dims + (b->map_size > b->n_dims ? entry / b->n_dims : k);
            vec moment = triangle_moment(slopes, AT(b->mapped, row * size), AT(b->points, k * size),
                                         size);
            add_to(AT(gradient, 2 + entry), 2 * variance * moment);
        }
    }
}

#undef AT
#undef ROW
