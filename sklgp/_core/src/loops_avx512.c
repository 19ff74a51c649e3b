#include "loops.h"

#ifdef SKLGP_X86
#include <immintrin.h>

#define LANES 8
#define TARGET __attribute__((target("avx512f,avx512dq,fma")))
#define VECTOR_SQRT _mm512_sqrt_pd
#define TABLE sklgp_loops_avx512
#define TABLE_NAME "avx512"
#include "loops_body.h"
#endif
