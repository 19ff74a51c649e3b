/* Dense algebra on matrices so small that a LAPACK call would cost more. See loops.h. */

/* Sums that are held at once: 8 in a run, 4 by 3 or 4 in a tile. x86-64 has 16 vector registers,
 * or 32 with AVX-512, which leaves some for the operands. */
enum { RUN = 8, TILE_ROWS = 4, TILE_VECTORS = LANES == 8 ? 4 : 3 };

/* `width` is a constant at every call, so the sums stay in registers. */
INLINE void subtract_run(int width, double *out, const double *rows, idx stride, idx n_rows,
                         const double *coef, idx coef_stride, double scale) {
    vec sums[RUN];
    for (int w = 0; w < width; w++) sums[w] = load(out + w * LANES);
    for (idx i = 0; i < n_rows; i++, rows += stride) {
        vec coefficient = splat(coef[i * coef_stride]);
        for (int w = 0; w < width; w++) sums[w] -= coefficient * load(rows + w * LANES);
    }
    for (int w = 0; w < width; w++) store(out + w * LANES, scale * sums[w]);
}

INLINE void subtract(double *out, idx n, const double *rows, idx stride, idx n_rows,
                     const double *coef, idx coef_stride, double scale) {
    idx j = 0;
    n = round_up(n);
#define RUNS_OF(width) \
    for (; j + (width) * LANES <= n; j += (width) * LANES) \
        subtract_run(width, out + j, rows + j, stride, n_rows, coef, coef_stride, scale)
    RUNS_OF(RUN);
    RUNS_OF(4);
    RUNS_OF(2);
    RUNS_OF(1);
#undef RUNS_OF
}

TARGET static void subtract_rows(double *out, idx n, const double *rows, idx stride, idx n_rows,
                                 const double *coef, idx coef_stride, double scale) {
    subtract(out, n, rows, stride, n_rows, coef, coef_stride, scale);
}

/* Eliminates all rows above `top` from a tile of TILE_ROWS rows, by the entries of a factor. */
INLINE void eliminate_tile(int width, const double *factor, idx factor_stride, idx top,
                           double *rows, idx stride) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    double *tile = rows + top * stride;
    for (int r = 0; r < TILE_ROWS; r++)
        for (int w = 0; w < width; w++) sums[r][w] = load(tile + r * stride + w * LANES);
    for (factor += top; rows < tile; rows += stride, factor += factor_stride)
        for (int r = 0; r < TILE_ROWS; r++) {
            vec coefficient = splat(factor[r]);
            for (int w = 0; w < width; w++) sums[r][w] -= coefficient * load(rows + w * LANES);
        }
    for (int r = 0; r < TILE_ROWS; r++)
        for (int w = 0; w < width; w++) store(tile + r * stride + w * LANES, sums[r][w]);
}

INLINE void eliminate_rows(const double *factor, idx factor_stride, idx top, double *rows,
                           idx stride, idx j, idx end) {
    for (; j + TILE_VECTORS * LANES <= end; j += TILE_VECTORS * LANES)
        eliminate_tile(TILE_VECTORS, factor, factor_stride, top, rows + j, stride);
    if (end - j == 3 * LANES) eliminate_tile(3, factor, factor_stride, top, rows + j, stride);
    if (end - j == 2 * LANES) eliminate_tile(2, factor, factor_stride, top, rows + j, stride);
    if (end - j == LANES) eliminate_tile(1, factor, factor_stride, top, rows + j, stride);
}

TARGET static int cholesky(double *matrix, idx stride, idx n, idx n_columns) {
    idx end = round_up(n_columns);
    for (idx top = 0; top < n; top += TILE_ROWS) {
        idx start = round_down(top);
        idx eliminated = 0;
        if (top + TILE_ROWS <= n) {
            eliminate_rows(matrix, stride, top, matrix, stride, start, end);
            eliminated = top;
        }
        for (idx i = top; i < top + TILE_ROWS && i < n; i++) {
            double *row = matrix + i * stride;
            double *above = matrix + eliminated * stride;
            double remainder = row[i];
            for (idx k = 0; k < i - eliminated; k++)
                remainder -= above[k * stride + i] * above[k * stride + i];
            if (!(remainder > 0)) return 0;
            start = round_down(i);
            subtract(row + start, end - start, above + start, stride, i - eliminated, above + i,
                     stride, 1 / sqrt(remainder));
        }
    }
    return 1;
}

TARGET static void back_substitute(const double *factor, idx stride, idx n, const double *column,
                                   idx column_stride, double *out) {
    for (idx i = n - 1; i >= 0; i--) {
        /* The nearest entries were solved last, and are taken one by one. */
        const double *row = factor + i * stride;
        idx start = round_up(i + 1);
        vec far = splat(0);
        for (idx j = start; j < n; j += LANES) far += load(row + j) * load(out + j);
        double total = column[i * column_stride] - lane_sum(far);
        for (idx j = (start < n ? start : n) - 1; j > i; j--) total -= row[j] * out[j];
        out[i] = total / row[i];
    }
}

TARGET static void pivot(double *factor, idx depth, idx step, const double *coef, double scale,
                         idx n, double *row) {
    idx n_panels = (n + PANEL - 1) / PANEL;
    for (idx i = 0; i < n_panels; i++) {
        /* Sweeping back and forth starts each step on the panels that are still in cache. */
        idx p = step % 2 ? n_panels - 1 - i : i;
        double *panel = factor + p * depth * PANEL;
        double *part = row + p * PANEL;
        subtract(part, PANEL, panel, PANEL, step, coef, 1, scale);
        for (int j = 0; j < PANEL; j += LANES) store(panel + step * PANEL + j, load(part + j));
    }
}

TARGET static double update_gains(const double *row, double site_entry, const double *least,
                                  idx n, double *variance, double *covariance, double *gain) {
    vec best = splat(-1);
    for (idx j = 0; j < n; j += LANES) {
        vec entry = load(row + j);
        vec new_variance = load(variance + j) - entry * entry;
        vec new_covariance = load(covariance + j) - site_entry * entry;
        vec new_gain = WHERE(new_variance > load(least + j),
                             new_covariance * new_covariance / new_variance, splat(-1));
        store(variance + j, new_variance);
        store(covariance + j, new_covariance);
        store(gain + j, new_gain);
        best = WHERE(new_gain > best, new_gain, best);
    }
    return lane_max(best);
}
