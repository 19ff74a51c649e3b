/* Loops over a panel of queries, which lie side by side in the lanes. See loops.h. */

INLINE void cross_distances_in(const double *points, idx point_step, idx dim_step, idx n_dims,
                               idx n, const double *panel, idx width, double *out) {
    for (idx i = 0; i < n; i++)
        distances_from(panel, PANEL, n_dims, 0, width, points + i * point_step, dim_step,
                       out + i * width);
}

TARGET static void cross_distances(const double *points, idx point_step, idx dim_step, idx n_dims,
                                   idx n, const double *panel, idx width, double *restrict out) {
    if (n_dims == 2) cross_distances_in(points, point_step, dim_step, 2, n, panel, width, out);
    else if (n_dims == 3) cross_distances_in(points, point_step, dim_step, 3, n, panel, width, out);
    else cross_distances_in(points, point_step, dim_step, n_dims, n, panel, width, out);
}

TARGET static void whiten_columns(const double *factor, idx stride, idx n, double *columns,
                                  idx width, double *squares) {
    memset(squares, 0, width * sizeof(double));
    for (idx top = 0; top < n; top += TILE_ROWS) {
        idx eliminated = top + TILE_ROWS <= n ? top : 0;
        if (eliminated) eliminate_rows(factor, stride, top, columns, width, 0, width);
        for (idx i = top; i < top + TILE_ROWS && i < n; i++) {
            double *row = columns + i * width;
            subtract(row, width, columns + eliminated * width, width, i - eliminated,
                     factor + eliminated * stride + i, stride, 1 / factor[i * stride + i]);
            for (idx j = 0; j < width; j += LANES)
                store(squares + j, load(squares + j) + load(row + j) * load(row + j));
        }
    }
}

/* Returns the sum of (1 - t * squares)^2 where that base is positive, and half its slope in -t. */
INLINE vec nearby_total(const double *squares, idx n, idx width, vec t, vec *slope) {
    vec totals[2] = {splat(0), splat(0)};
    vec slopes[2] = {splat(0), splat(0)};
    for (idx i = 0; i < n; i += 2)
        for (int k = 0; k < 2 && i + k < n; k++) {
            vec square = load(squares + (i + k) * width);
            vec base = 1.0 - t * square;
            base = WHERE(base > splat(0), base, splat(0));
            totals[k] += base * base;
            slopes[k] += base * square;
        }
    *slope = slopes[0] + slopes[1];
    return totals[0] + totals[1];
}

TARGET static void weigh_nearby(double *squares, idx n, idx width, double total, double *least) {
    /* The root of the total is convex in t, so Newton's steps from 0 rise steadily to its goal. */
    const int most_steps = 60;
    const double goal = sqrt(total);
    for (idx j = 0; j < width; j += LANES) {
        double *column = squares + j;
        vec nearest = load(column);
        for (idx i = 1; i < n; i++) {
            vec square = load(column + i * width);
            nearest = WHERE(square < nearest, square, nearest);
        }
        store(least + j, nearest);
        if (total == 0) continue;

        vec t = splat(0);
        vec sum, slope;
        for (int step = 0;; step++) {
            sum = nearby_total(column, n, width, t, &slope);
            vec root = VECTOR_SQRT(sum);
            /* A lane that has arrived stays put, so that its neighbours cannot change it. */
            vec excess = WHERE(root > splat(goal * (1 + 1e-7)), root - goal, splat(0));
            excess = WHERE(slope > splat(0), excess, splat(0));
            if (step == most_steps || !(lane_max(excess) > 0)) break;
            t += excess * root / WHERE(slope > splat(0), slope, splat(1));
        }
        vec scale = 1.0 / sum;
        for (idx i = 0; i < n; i++) {
            vec base = 1.0 - t * load(column + i * width);
            store(column + i * width, WHERE(base > splat(0), scale * base * base, splat(0)));
        }
    }
}
