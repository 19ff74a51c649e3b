/* As many multiply-adds as one core can do: independent chains that stay in registers. */
typedef double vec __attribute__((vector_size(WIDTH)));

enum { CHAINS = 12 };

double multiply_add(long rounds, double factor) {
    vec sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) sums[i] = (vec){0} + (double)i;
    for (long round = 0; round < rounds; round++)
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + 1;
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    double total = 0;
    for (unsigned i = 0; i < WIDTH / sizeof(double); i++) total += sums[0][i];
    return total;
}
