/* SSE2 on x86-64, NEON on Arm, scalar code elsewhere; and the choice between the tables. */
#include "loops.h"

#ifdef __GNUC__
#define LANES 2
#else
#define LANES 1
#endif
#define TARGET
#define TABLE sklgp_loops_baseline
#define TABLE_NAME "baseline"
#include "loops_body.h"

const Loops *sklgp_loops_for(int level) {
#ifdef SKLGP_X86
    extern const Loops sklgp_loops_avx2, sklgp_loops_avx512;
    if (level == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &sklgp_loops_avx2;
    if (level == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return &sklgp_loops_avx512;
#endif
    return level == 0 ? &TABLE : NULL;
}
