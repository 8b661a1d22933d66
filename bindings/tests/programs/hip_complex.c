/* HIP's complex arrays, checked with HIP's own arithmetic: D = alpha A^H B + beta D. */
#include <hip/hip_complex.h>
#include <string.h>

#include "check.h"

enum { M = 19, N = 7, K = 33 };

static int small(void) { return rand() % 9 - 4; }

#define TEST(name, Complex, TYPE, make, fma, conj)                                      \
    static macrotile_gemm_args name(void) {                                             \
        Complex a[K * M], b[K * N], c[M * N], d[M * N];                                 \
        for (int i = 0; i < K * M; i++) a[i] = make(small(), small());                  \
        for (int i = 0; i < K * N; i++) b[i] = make(small(), small());                  \
        for (int i = 0; i < M * N; i++) c[i] = make(small(), small());                  \
        macrotile_gemm_args args = {                                                    \
            .trans_a = 'C', .m = M, .n = N, .k = K, .alpha = {2, -1}, .beta = {0, 3},   \
            .a = {upload(a, sizeof a), TYPE, K}, .b = {upload(b, sizeof b), TYPE, K},   \
            .d = {upload(c, sizeof c), TYPE, M}};                                       \
        OK(macrotile_gemm(context, &args, NULL, 0, NULL));                              \
        OK(macrotile_copy(context, d, args.d.data, sizeof d, NULL));                    \
        for (int i = 0; i < M * N; i++) {                                               \
            Complex sum = make(0, 0);                                                   \
            for (int p = 0; p < K; p++)                                                 \
                sum = fma(conj(a[p + i % M * K]), b[p + i / M * K], sum);               \
            sum = fma(make(2, -1), sum, fma(make(0, 3), c[i], make(0, 0)));             \
            CHECK(d[i].x == sum.x && d[i].y == sum.y);                                  \
        }                                                                               \
        return args;                                                                    \
    }

TEST(in_single, hipFloatComplex, MACROTILE_C32, make_hipFloatComplex, hipCfmaf, hipConjf)
TEST(in_double, hipDoubleComplex, MACROTILE_C64, make_hipDoubleComplex, hipCfma, hipConj)

int main(void) {
    OK(macrotile_open(NULL, NULL, &context));
    const macrotile_gemm_args narrow = in_single(), wide = in_double();
    macrotile_gemm_args mixed[] = {narrow, narrow, narrow, wide};
    mixed[0].b = wide.b;
    mixed[1].d = wide.d;
    mixed[2].c = wide.d;
    mixed[3].d = narrow.d;
    for (int i = 0; i < 4; i++) {
        CHECK(macrotile_gemm(context, &mixed[i], NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT);
        CHECK(strstr(macrotile_last_error(), "c32") && strstr(macrotile_last_error(), "c64"));
    }
    macrotile_close(context);
    puts("passed");
}
