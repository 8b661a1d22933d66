/* MIOpenTensile's entry point, in every order of A and B. */
#include <miopentensile/gemm.h>

#include "check.h"

enum { M = 3, N = 5, K = 8, BATCH = 2 };

static miopen_tensile_matrix matrix(size_t rows, size_t columns, bool transposed,
                                    miopen_tensile_type type, void *data) {
    return (miopen_tensile_matrix){{rows, columns}, {transposed ? 1 : columns, transposed ? rows : 1},
                                   {BATCH, rows * columns}, type, data};
}

/* Where element p of a row of A or a column of B is. int8x4 keeps k in groups of four. */
static int at(int entry, int line, int lines, int p, bool k_major, int group) {
    int within = k_major ? line * K + p : (p / group * lines + line) * group + p % group;
    return entry * lines * K + within;
}

#define TEST(name, In, Out, in_type, out_type, group)                                         \
    static void name(bool trans_a, bool trans_b) {                                            \
        In a[BATCH * M * K], b[BATCH * K * N];                                                \
        Out c[BATCH * M * N], d[BATCH * M * N];                                               \
        for (int i = 0; i < BATCH * M * K; i++) a[i] = rand() % 9 - 4;                        \
        for (int i = 0; i < BATCH * K * N; i++) b[i] = rand() % 9 - 4;                        \
        for (int i = 0; i < BATCH * M * N; i++) c[i] = rand() % 9 - 4;                        \
        miopen_tensile_matrix left = matrix(M, K, trans_a, in_type, upload(a, sizeof a)),     \
                              right = matrix(K, N, trans_b, in_type, upload(b, sizeof b)),    \
                              out = matrix(M, N, false, out_type, upload(c, sizeof c));       \
        CHECK(miopen_tensile_gemm_hip(NULL, &left, &right, &out, 2, 3) == 0);                 \
        OK(macrotile_copy(context, d, out.data, sizeof d, NULL));                             \
        for (int i = 0; i < BATCH * M * N; i++) {                                             \
            Out sum = 0;                                                                      \
            for (int p = 0; p < K; p++)                                                       \
                sum += a[at(i / N / M, i / N % M, M, p, !trans_a, group)] *                   \
                       b[at(i / N / M, i % N, N, p, trans_b, group)];                         \
            CHECK(d[i] == 2 * sum + 3 * c[i]);                                                \
        }                                                                                     \
    }

TEST(floats, float, float, miopen_tensile_type_float, miopen_tensile_type_float, 1)
TEST(bytes, int8_t, int32_t, miopen_tensile_type_int8x4, miopen_tensile_type_int32, 4)

/* 2 x 3 = 6, by the bits of a 16-bit type, with no batch. */
static void halves(miopen_tensile_type type, uint16_t two, uint16_t three, uint16_t six) {
    miopen_tensile_matrix a = {{1, 1}, {1, 1}, {0, 0}, type, upload(&two, 2)}, b = a, c = a;
    b.data = upload(&three, 2);
    c.data = upload(&two, 2);
    CHECK(miopen_tensile_gemm_hip(NULL, &a, &b, &c, 1, 0) == miopen_tensile_status_success);
    OK(macrotile_copy(context, &two, c.data, 2, NULL));
    CHECK(two == six);

    b.lens[0] = 2;
    CHECK(miopen_tensile_gemm_hip(NULL, &a, &b, &c, 1, 0) == miopen_tensile_status_unknown);
    CHECK(miopen_tensile_gemm_hip(NULL, &a, NULL, &c, 1, 0) == miopen_tensile_status_unknown);
    a.type = c.type = miopen_tensile_type_int32;
    CHECK(miopen_tensile_gemm_hip(NULL, &a, &a, &c, 1, 0) == miopen_tensile_status_no_solution);
}

int main(void) {
    OK(macrotile_open(NULL, NULL, &context));
    for (int orders = 0; orders < 4; orders++) {
        floats(orders & 1, orders & 2);
        bytes(orders & 1, orders & 2);
    }
    halves(miopen_tensile_type_half, 0x4000, 0x4200, 0x4600);
    halves(miopen_tensile_type_bfloat16, 0x4000, 0x4040, 0x40c0);
    puts("passed");
}
