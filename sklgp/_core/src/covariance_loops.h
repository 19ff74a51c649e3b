/* Distances, correlation functions, and the sums that their gradients need. See loops.h. */

INLINE void distances_from(const double *coords, idx stride, idx n_dims, idx start, idx n,
                           const double *point, idx point_stride, double *out) {
    for (idx j = start; j < n; j += LANES) {
        vec total = splat(0);
        for (idx k = 0; k < n_dims; k++) {
            vec step = load(coords + k * stride + j) - point[k * point_stride];
            total += step * step;
        }
        store(out + (j - start), total);
    }
}

/* The usual dimensions get a loop of their own, which the compiler unrolls. */
INLINE void distances(const double *coords, idx stride, idx n_dims, idx start, idx n,
                      const double *point, idx point_stride, double *restrict out) {
    if (n_dims == 2) distances_from(coords, stride, 2, start, n, point, point_stride, out);
    else if (n_dims == 3) distances_from(coords, stride, 3, start, n, point, point_stride, out);
    else distances_from(coords, stride, n_dims, start, n, point, point_stride, out);
}

TARGET static void point_distances(const double *coords, idx stride, idx n_dims, idx n,
                                   const double *point, idx point_stride, double *out) {
    distances(coords, stride, n_dims, 0, n, point, point_stride, out);
}

TARGET static idx pair_distances(const double *coords, idx stride, idx n_dims, idx n,
                                 double *packed) {
    idx length = 0;
    for (idx i = 0; i < n; i++) {
        distances(coords, stride, n_dims, round_down(i), n, coords + i, stride, packed + length);
        length += round_up(n) - round_down(i);
    }
    return length;
}

/* With s = sqrt(2 nu) * distance, the correlation is a polynomial in s times exp(-s). */
INLINE void matern(int family, idx n, double *values, double *slope) {
    double twice_nu = 2 * (family - MATERN_12) + 1;
    /* Two passes keep each chain of dependent instructions short enough to overlap. */
    for (idx i = 0; i < n; i += LANES) {
        vec s = VECTOR_SQRT(twice_nu * load(values + i));
        store(values + i, WHERE(s < splat(DECAY_LIMIT), s, splat(DECAY_LIMIT)));
    }
    for (idx i = 0; i < n; i += LANES) {
        vec s = load(values + i);
        vec e = decay(s);
        if (family == MATERN_12) {
            store(values + i, e);
            if (slope) store(slope + i, WHERE(s > splat(0), -0.5 * e / s, splat(0)));
        } else if (family == MATERN_32) {
            store(values + i, (1.0 + s) * e);
            if (slope) store(slope + i, -1.5 * e);
        } else if (family == MATERN_52) {
            store(values + i, (1.0 + s * (1.0 + s * (1.0 / 3))) * e);
            if (slope) store(slope + i, (-5.0 / 6) * (1.0 + s) * e);
        } else {
            store(values + i, (1.0 + s * (1.0 + s * (0.4 + s * (1.0 / 15)))) * e);
            if (slope) store(slope + i, (-7.0 / 30) * (3.0 + s * (3.0 + s)) * e);
        }
    }
}

INLINE void gaussian(idx n, double *values, double *slope) {
    for (idx i = 0; i < n; i += LANES) {
        vec e = decay(0.5 * load(values + i));
        store(values + i, e);
        if (slope) store(slope + i, -0.5 * e);
    }
}

INLINE void rational_quadratic(double alpha, idx n, double *values, double *slope,
                               double *shape_slope) {
    const double largest = 1e300; /* log_one_plus needs a finite argument */
    for (idx i = 0; i < n; i += LANES) {
        vec x = load(values + i) * (0.5 / alpha);
        x = WHERE(x < splat(largest), x, splat(largest));
        store(values + i, alpha * log_one_plus(x));
        vec inverse = 1.0 / (1.0 + x);
        if (slope) store(slope + i, -0.5 * inverse);
        if (shape_slope) store(shape_slope + i, alpha * (x * inverse));
    }
    for (idx i = 0; i < n; i += LANES) {
        vec exponent = load(values + i);
        vec e = decay(exponent);
        store(values + i, e);
        if (slope) store(slope + i, e * load(slope + i));
        if (shape_slope) store(shape_slope + i, e * (load(shape_slope + i) - exponent));
    }
}

/* exp(-2 sin^2(pi * distance) / length^2), for a distance in periods. */
INLINE void periodic(double length, idx n, double *values, double *slope, double *shape_slope) {
    const double pi = 3.141592653589793;
    const double rate = 2 / (length * length);
    for (idx i = 0; i < n; i += LANES) {
        vec distance = VECTOR_SQRT(load(values + i));
        distance = WHERE(distance < splat(TWO_TO_52 / 4), distance, splat(TWO_TO_52 / 4));
        vec cosine;
        vec sine = sine_of_half_turns(distance, &cosine);
        store(values + i, rate * sine * sine);
        if (slope)
            store(slope + i, WHERE(distance > splat(0), sine * cosine / distance, splat(pi)));
    }
    for (idx i = 0; i < n; i += LANES) {
        vec exponent = load(values + i);
        vec e = decay(exponent);
        store(values + i, e);
        if (slope) store(slope + i, -pi * rate * e * load(slope + i));
        if (shape_slope) store(shape_slope + i, 2.0 * exponent * e);
    }
}

/* Correlations that are zero from a distance t of 1. The shape is an exponent: that of 1 - t in
 * Wendland's, and that of t in the truncated power. Where there is a kink, its slope is 0. */
INLINE void compact(int family, double shape, idx n, double *values, double *slope) {
    const double pi = 3.141592653589793;
    for (idx i = 0; i < round_up(n); i++) {
        double t = sqrt(values[i]);
        double rest = 1 - t;
        double value = 0;
        double derivative = 0;
        if (t < 1 && family == SPHERICAL) {
            value = rest * rest * (1 + t / 2);
            derivative = t > 0 ? -0.75 * rest * (1 + t) / t : 0;
        } else if (t < 1 && family == BOHMAN) {
            double sine = sin(pi * t);
            value = rest * cos(pi * t) + sine / pi;
            derivative = -pi / 2 * rest * (t > 0 ? sine / t : pi);
        } else if (t < 1 && family == TRUNCATED_POWER) {
            double power = pow(t, shape);
            double outer = 1 / (2 - shape);
            double lower = pow(1 - power, outer - 1);
            value = lower * (1 - power);
            derivative = t > 0 ? -outer * shape / 2 * lower * power / values[i] : 0;
        } else if (t < 1) {
            double lower = 1;
            for (int k = 1; k < shape; k++) lower *= rest;
            value = 1 + shape * t;
            derivative = -shape * (shape + 1) / 2 * lower;
            if (family == WENDLAND_2) {
                value += (shape * shape - 1) / 3 * t * t;
                derivative *= (shape + 2) / (3 * shape) * (1 + (shape - 1) * t);
            }
            value *= lower * rest;
        }
        values[i] = value;
        if (slope) slope[i] = derivative;
    }
}

/* Horner's rule, for a row's polynomial and its derivative. See matern.py for the layout. */
INLINE void tabulated(const Correlation *form, idx n, double *values, double *slope,
                      double *shape_slope) {
    const int spare_bits = FRACTION_BITS - TABLE_ROW_BITS;
    const double smallest = ldexp(1, TABLE_LOWEST);
    const double limit = ldexp(smallest, TABLE_OCTAVES);
    for (idx i = 0; i < round_up(n); i++) {
        double squared = values[i];
        double value = squared < smallest;
        double derivative = 0;
        double shape_derivative = 0;
        if (squared >= smallest && squared < limit) {
            uint64_t pattern;
            double start, end;
            memcpy(&pattern, &squared, sizeof pattern);
            pattern >>= spare_bits;
            idx row = (idx)pattern - ((EXPONENT_BIAS + TABLE_LOWEST) << TABLE_ROW_BITS);
            idx at = TABLE_TERMS * row;
            uint64_t edges[2] = {pattern << spare_bits, (pattern + 1) << spare_bits};
            memcpy(&start, edges, sizeof start);
            memcpy(&end, edges + 1, sizeof end);
            double stretch = 2 / (end - start);
            double x = (squared - start) * stretch - 1;
            for (int k = TABLE_TERMS - 1; k >= 0; k--) {
                if (slope) derivative = derivative * x + value;
                if (shape_slope)
                    shape_derivative = shape_derivative * x + form->shape_slope_table[at + k];
                value = value * x + form->table[at + k];
            }
            derivative *= stretch;
        }
        values[i] = value;
        if (slope) slope[i] = derivative;
        if (shape_slope) shape_slope[i] = shape_derivative;
    }
}

TARGET static void correlate(const Correlation *form, idx n, double *values, double *slope,
                             double *shape_slope) {
    switch (form->family) {
    case MATERN_12:
        matern(MATERN_12, n, values, slope);
        break;
    case MATERN_32:
        matern(MATERN_32, n, values, slope);
        break;
    case MATERN_52:
        matern(MATERN_52, n, values, slope);
        break;
    case MATERN_72:
        matern(MATERN_72, n, values, slope);
        break;
    case GAUSSIAN:
        gaussian(n, values, slope);
        break;
    case PERIODIC:
        periodic(form->shape, n, values, slope, shape_slope);
        break;
    case TABULATED:
        tabulated(form, n, values, slope, shape_slope);
        break;
    case RATIONAL_QUADRATIC:
        rational_quadratic(form->shape, n, values, slope, shape_slope);
        break;
    default:
        compact(form->family, form->shape, n, values, slope);
    }
}

INLINE void scale_run(const double *source, idx n, double scale, int add, double *out) {
    for (idx i = 0; i < n; i += LANES) {
        vec scaled = scale * load(source + i);
        store(out + i, add ? load(out + i) + scaled : scaled);
    }
}

TARGET static void scale_into(const double *source, idx n, double scale, int add, double *out) {
    scale_run(source, n, scale, add, out);
}

TARGET static void unpack_into(const double *packed, idx n, double scale, int add, double *out,
                               idx stride) {
    for (idx i = 0; i < n; i++) {
        idx width = round_up(n) - round_down(i);
        scale_run(packed, width, scale, add, out + i * stride + round_down(i));
        packed += width;
    }
}

TARGET static idx pack_weights(const double *weights, idx stride, idx n, double *packed) {
    static const double lane_numbers[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7};
    idx length = 0;
    for (idx i = 0; i < n; i++) {
        vec row = splat((double)i);
        for (idx j = round_down(i); j < n; j += LANES, length += LANES) {
            vec column = load(lane_numbers) + (double)j;
            vec weight = load(weights + i * stride + j);
            weight = WHERE(column >= row, weight, splat(0)) + WHERE(column > row, weight, splat(0));
            store(packed + length, WHERE(column < splat((double)n), weight, splat(0)));
        }
    }
    return length;
}

TARGET static double dot(const double *a, const double *b, idx n) {
    vec total = splat(0);
    for (idx i = 0; i < n; i += LANES) total += load(a + i) * load(b + i);
    return lane_sum(total);
}

TARGET static double pair_moment(const double *weights, const double *slope, const double *a,
                                 const double *b, idx n) {
    vec total = splat(0);
    for (idx i = 0, at = 0; i < n; i++) {
        vec row_total = splat(0);
        for (idx j = round_down(i); j < n; j += LANES, at += LANES)
            row_total += load(weights + at) * load(slope + at)
                         * ((load(a + j) - a[i]) * (load(b + j) - b[i]));
        total += row_total;
    }
    return lane_sum(total);
}
