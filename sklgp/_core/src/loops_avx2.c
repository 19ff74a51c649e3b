#include "loops.h"

#ifdef SKLGP_X86
#include <immintrin.h>

#define LANES 4
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR_SQRT _mm256_sqrt_pd
#define TABLE sklgp_loops_avx2
#define TABLE_NAME "avx2"
#include "loops_body.h"
#endif
