/* A vector of LANES doubles, with exp, log1p and sin. The includer defines LANES and TARGET.
 * LANES == 1 is plain C, for compilers without GCC's vector extensions. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if LANES > 1
#define INLINE static inline __attribute__((always_inline)) TARGET
typedef double vec __attribute__((vector_size(8 * LANES)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));
#define WHERE(test, yes, no) \
    from_bits(((bits)(test) & to_bits(yes)) | (~(bits)(test) & to_bits(no)))
#else
#define INLINE static inline
typedef double vec;
typedef uint64_t bits;
#define WHERE(test, yes, no) ((test) ? (yes) : (no))
#endif

INLINE vec load(const double *p) {
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(double *p, vec v) {
    memcpy(p, &v, sizeof v);
}

INLINE bits to_bits(vec v) {
    bits b;
    memcpy(&b, &v, sizeof b);
    return b;
}

INLINE vec from_bits(bits b) {
    vec v;
    memcpy(&v, &b, sizeof v);
    return v;
}

INLINE vec splat(double x) {
    vec zero = {0};
    return x - zero;
}

INLINE vec absolute(vec v) {
    return from_bits(to_bits(v) & ~to_bits(splat(-0.0)));
}

INLINE idx round_down(idx n) {
    return n & ~(idx)(LANES - 1);
}

INLINE idx round_up(idx n) {
    return round_down(n + LANES - 1);
}

INLINE double lane_sum(vec v) {
    double lanes[LANES];
    double total = 0;
    store(lanes, v);
    for (int i = 0; i < LANES; i++) total += lanes[i];
    return total;
}

INLINE double lane_max(vec v) {
    double lanes[LANES];
    store(lanes, v);
    for (int i = 1; i < LANES; i++) lanes[0] = lanes[i] > lanes[0] ? lanes[i] : lanes[0];
    return lanes[0];
}

#ifndef VECTOR_SQRT
#define VECTOR_SQRT sqrt_by_lane
INLINE vec sqrt_by_lane(vec v) {
    double lanes[LANES];
    store(lanes, v);
    for (int i = 0; i < LANES; i++) lanes[i] = sqrt(lanes[i]);
    return load(lanes);
}
#endif

/* ln 2 in two parts: the first times a small integer is exact. */
#define LN2_HIGH 0.693145751953125
#define LN2_LOW 1.42860682030941723212e-6
#define ONE_OVER_LN2 1.4426950408889634
#define SQRT_HALF 0.7071067811865476
/* The layout of a double. */
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define TWO_TO_52 4503599627370496.0

/* Beyond this exp(-x) counts as zero, which keeps slow subnormal numbers out of the algebra. */
#define DECAY_LIMIT 150.0

/* exp(-x) for x >= 0: a power of two times a Taylor series on |r| <= ln(2) / 2. */
INLINE vec decay(vec x) {
    /* Doubles near 1.5 * 2^52 are integers, so this rounds, and leaves it in the low bits. */
    vec shifted = 1.5 * TWO_TO_52 - x * ONE_OVER_LN2;
    vec power = shifted - 1.5 * TWO_TO_52;
    vec r = (-x - power * LN2_HIGH) - power * LN2_LOW;
    vec r2 = r * r;
    vec r4 = r2 * r2;
    vec low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    vec middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    vec high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600);
    vec series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
    vec result = from_bits(to_bits(series) + (to_bits(shifted) << FRACTION_BITS));
    return WHERE(x < splat(DECAY_LIMIT), result, splat(0));
}

/* log(1 + x) for finite x >= 0: the exponent, plus the atanh series of the mantissa. */
INLINE vec log_one_plus(vec x) {
    vec sum = 1.0 + x;
    bits exponent = (to_bits(sum) - to_bits(splat(SQRT_HALF))) >> FRACTION_BITS;
    vec mantissa = from_bits(to_bits(sum) - (exponent << FRACTION_BITS));
    vec power = from_bits(exponent | to_bits(splat(TWO_TO_52))) - TWO_TO_52;
    vec s = (mantissa - 1.0) / (mantissa + 1.0);
    vec s2 = s * s;
    vec series = splat(1.0 / 21);
    for (int k = 19; k > 0; k -= 2) series = series * s2 + 1.0 / k;
    vec lost_in_sum = (x - (sum - 1.0)) / sum;
    return power * LN2_HIGH + (2.0 * s * series + (power * LN2_LOW + lost_in_sum));
}

/* sin(pi x) and cos(pi x) for 0 <= x < 2^51, up to one sign: Taylor series on |r| <= pi / 2. */
INLINE vec sine_of_half_turns(vec x, vec *cosine) {
    const double pi = 3.141592653589793;
    vec r = pi * (x - ((x + TWO_TO_52) - TWO_TO_52));
    vec r2 = r * r;
    double term = 1 / 51090942171709440000.0; /* 1 / 21! */
    vec sine = splat(term);
    *cosine = splat(21 * term);
    for (int k = 20; k > 0; k -= 2) {
        term *= -k * (k + 1);
        sine = sine * r2 + term;
        *cosine = *cosine * r2 + (k - 1) * term;
    }
    return r * sine;
}
