/* Workspace, batches, epilogues, host matrices and errors. */
#include <string.h>

#include "check.h"

static void workspace_is_optional(void) {
    enum { K = 40001 };
    static float ones[K];
    for (int i = 0; i < K; i++) ones[i] = 1;
    float sum = 0, *x = upload(ones, sizeof ones);
    macrotile_gemm_args args = {.m = 1, .n = 1, .k = K, .alpha = {1}, .beta = {1},
                                .a = {x, MACROTILE_F32, 1}, .b = {x, MACROTILE_F32, K},
                                .d = {upload(&sum, sizeof sum), MACROTILE_F32, 1}};
    size_t bytes;
    void *workspace;
    OK(macrotile_prepare(context, &args, &bytes));
    CHECK(bytes > 0);
    OK(macrotile_alloc(context, bytes, &workspace));
    OK(macrotile_gemm(context, &args, workspace, bytes, NULL));
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    OK(macrotile_copy(context, &sum, args.d.data, sizeof sum, NULL));
    CHECK(sum == 2 * K);
    OK(macrotile_free(context, workspace));
    CHECK(macrotile_free(context, workspace) == MACROTILE_BAD_ARGUMENT);
}

static void batch_invariant_mode_does_not_split_k(void) {
    macrotile_gemm_args args = {.m = 1, .n = 1, .k = 40000, .trans_a = 'T', .alpha = {1},
                                .a = {NULL, MACROTILE_F32, 40000},
                                .b = {NULL, MACROTILE_F32, 40000}, .d = {NULL, MACROTILE_F32, 1}};
    for (int on = 1; on >= 0; on--) {
        size_t bytes;
        OK(macrotile_set_batch_invariant(context, on));
        OK(macrotile_prepare(context, &args, &bytes));
        CHECK((bytes == 0) == on);
    }
    CHECK(macrotile_set_batch_invariant(NULL, true) == MACROTILE_BAD_ARGUMENT);
}

static void batches_take_an_epilogue(void) {
    float values[] = {1, -2, 3, 4}, bias[] = {10, -7}, d[8] = {0};
    float *x = upload(values, sizeof values), *out = upload(d, sizeof d);
    macrotile_gemm_args args = {.m = 2, .n = 2, .k = 1, .alpha = {1},
                                .batching = MACROTILE_STRIDED, .batch = 2,
                                .a = {x, MACROTILE_F32, 2, 2}, .b = {x, MACROTILE_F32, 1, 0},
                                .d = {out, MACROTILE_F32, 2, 4}, .activation = MACROTILE_RELU,
                                .bias = upload(bias, sizeof bias), .bias_per_column = true};
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    OK(macrotile_copy(context, d, out, sizeof d, NULL));
    CHECK(!memcmp(d, (float[]){11, 8, 0, 0, 13, 14, 0, 0}, sizeof d));

    args.batching = MACROTILE_POINTERS;
    args.bias_per_column = false;
    args.a.data = upload((float *[]){x, x + 2}, 2 * sizeof x);
    args.b.data = upload((float *[]){x, x + 1}, 2 * sizeof x);
    args.d.data = upload((float *[]){out + 4, out}, 2 * sizeof x);
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    OK(macrotile_copy(context, d, out, sizeof d, NULL));
    CHECK(!memcmp(d, (float[]){4, 0, 19, 5, 11, 0, 8, 0}, sizeof d));

    args.pointer_alignment = 12;
    CHECK(macrotile_gemm(context, &args, NULL, 0, NULL) != MACROTILE_SUCCESS);
    args.pointer_alignment = 4;
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
}

static void expect(const void *device, const float expected[4]) {
    float found[4];
    OK(macrotile_copy(context, found, device, sizeof found, NULL));
    for (int i = 0; i < 4; i++) CHECK(found[i] == expected[i]);
}

static void the_whole_epilogue_is_there(void) {
    float values[] = {1, -2, 3, 4, 2, -1}, zeros[4] = {0};
    float *x = upload(values, sizeof values);
    const macrotile_matrix d = {upload(zeros, sizeof zeros), MACROTILE_F32, 2};
    const macrotile_matrix aux = {upload(zeros, sizeof zeros), MACROTILE_F32, 2};
    /* The column (1, -2) by the row (2, -1). */
    const macrotile_gemm_args plain = {.m = 2, .n = 2, .k = 1, .alpha = {1}, .d = d, .aux = aux,
                                       .a = {x, MACROTILE_F32, 2}, .b = {x + 4, MACROTILE_F32, 1},
                                       .activation = MACROTILE_RELU};
    size_t bytes;

    macrotile_gemm_args args = plain;
    args.c = (macrotile_matrix){x, MACROTILE_F32, 2};
    args.alpha_on_device = x + 2;
    args.beta_on_device = x + 5;
    args.scale_a = x + 4;
    OK(macrotile_prepare(context, &args, &bytes));
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(aux.data, (float[]){11, -22, -9, 8});
    expect(d.data, (float[]){11, 0, 0, 8});

    /* The gate is the column (3, 4). */
    args = plain;
    args.gate = (macrotile_matrix){x + 2, MACROTILE_F32, 2};
    args.bias = x;
    args.gate_bias = x + 4;
    args.scale_a = x + 4;
    args.gate_scale = x;
    args.scale_a_per_row = true;
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(aux.data, (float[]){8, -17, -1, 7});
    expect(d.data, (float[]){40, 0, 0, -28});

    /* A is (-2, 4), and the gate is (1, 3), whether A is transposed or not. */
    for (int transposed = 0; transposed < 2; transposed++) {
        args = plain;
        args.trans_a = transposed ? 'T' : 'N';
        args.a = (macrotile_matrix){x + 1, MACROTILE_F32, transposed ? 1 : 4};
        args.gate.data = x;
        args.gate_interleaved = true;
        OK(macrotile_gemm(context, &args, NULL, 0, NULL));
        expect(d.data, (float[]){-8, 48, 0, 0});
    }

    /* In f16, 1 x 1 + 0.5 is 0x3e00, and its GELU, 1.3998, is 0x3d99. */
    uint16_t half[2] = {0x3c00, 0}, *on_device = upload(half, sizeof half);
    const macrotile_matrix one = {on_device, MACROTILE_F16, 1};
    args = (macrotile_gemm_args){.m = 1, .n = 1, .k = 1, .alpha = {1}, .a = one, .b = one,
                                 .d = {on_device + 1, MACROTILE_F16, 1},
                                 .bias = upload(&(float){0.5}, sizeof(float)),
                                 .bias_type = MACROTILE_F32, .activation = MACROTILE_GELU_ERF};
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    OK(macrotile_copy(context, half, on_device, sizeof half, NULL));
    CHECK(half[1] == 0x3d99);
}

static void groups_have_their_own_matrices(void) {
    float values[] = {1, -2, 3, 4, 2, -1}, ones[] = {1, 1, 1, 1};
    int32_t numbers[] = {1, 2, 1, 0, 0, 1};
    const float *x = upload(values, sizeof values);
    const int32_t *indices = upload(numbers, sizeof numbers);
    const macrotile_matrix d = {upload(ones, sizeof ones), MACROTILE_F32, 2};
    size_t bytes;

    /* The columns (1, -2) and (3, 4), each by its own element of the row (2, -1). */
    const macrotile_gemm_args of_n = {.m = 2, .n = 2, .k = 1, .alpha = {1}, .d = d,
                                      .a = {x, MACROTILE_F32, 2, 2}, .b = {x + 4, MACROTILE_F32, 1},
                                      .batching = MACROTILE_GROUPED_N, .batch = 2};
    macrotile_gemm_args args = of_n;
    OK(macrotile_prepare(context, &args, &bytes));
    CHECK(macrotile_gemm(context, &args, NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT);
    args.group_ends = indices;
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(d.data, (float[]){2, -4, -3, -4});
    CHECK(macrotile_host_gemm(context, &args, NULL) == MACROTILE_BAD_ARGUMENT);

    /* Both multiply the 2, have a bias and a scale of their own, and change places. */
    args.gather = indices + 3, args.gather_columns = 1, args.scatter = indices + 2;
    args.bias = x, args.bias_stride = 2, args.scale_a = x, args.scale_a_stride = 2;
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(d.data, (float[]){21, 28, 3, -6});

    /* The first group is empty, the second has the first row, and the other row is zero. */
    args = of_n;
    args.batching = MACROTILE_GROUPED_M, args.group_ends = indices + 4;
    args.b = (macrotile_matrix){x, MACROTILE_F32, 1, 2};
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(d.data, (float[]){3, 0, 4, 0});

    /* Each column of A, by its own element of B, gives a D of its own. */
    args = of_n;
    args.batching = MACROTILE_GROUPED_K, args.group_ends = indices;
    args.n = 1, args.k = args.b.ld = args.d.stride = 2;
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(d.data, (float[]){2, -4, -3, -4});
}

static void host_matrices_are_tiled(void) {
    float a[] = {3, 7, 9, 1, 7}, b[] = {7, 5}, c[10] = {0};
    const float expected[] = {21, 49, 63, 7, 49, 15, 35, 45, 5, 35};
    macrotile_gemm_args args = {.m = 5, .n = 2, .k = 1, .alpha = {1}, .a = {a, MACROTILE_F32, 5},
                                .b = {b, MACROTILE_F32, 1}, .d = {c, MACROTILE_F32, 5}};
    void *on_device = upload(c, sizeof c);
    OK(macrotile_host_gemm(context, &args, NULL));
    CHECK(!memcmp(c, expected, sizeof c));
    args.d.data = on_device;
    macrotile_host_options options = {.tile = {4, 2, 1}, .streams = 2, .c_on_device = true};
    OK(macrotile_host_gemm(context, &args, &options));
    OK(macrotile_copy(context, c, on_device, sizeof c, NULL));
    CHECK(!memcmp(c, expected, sizeof c));
    args.scale_b = b;
    CHECK(macrotile_host_gemm(context, &args, &options) == MACROTILE_BAD_ARGUMENT);
    CHECK(strstr(macrotile_last_error(), "bad scale_b:"));
}

static void weights_are_packed_and_multiplied(void) {
    enum { K = 40, ONE = 0x3f80 };
    macrotile_lines lines = {{MACROTILE_PACKED_INT4_ZEROS, 32}, MACROTILE_BF16, .count = 2, .k = K};
    uint8_t codes[2 * K], zero_points[] = {1, 2, 3, 4}, packed[2 * 48], again[2 * 48];
    uint16_t ones[2 * K];
    float scales[] = {1, 2, 0.5, -4}, values[2 * K], zeros[4] = {0};
    for (int i = 0; i < 2 * K; i++) codes[i] = 5, ones[i] = ONE;
    size_t ld;
    OK(macrotile_line_bytes(&lines, &ld));
    CHECK(ld == 48);
    OK(macrotile_pack(&lines, codes, scales, zero_points, packed));
    macrotile_gemm_args args = {.trans_a = 'T', .m = 2, .n = 2, .k = K, .alpha = {1},
                                .a = {upload(packed, sizeof packed), MACROTILE_BF16, ld},
                                .b = {upload(ones, sizeof ones), MACROTILE_BF16, K},
                                .d = {upload(zeros, sizeof zeros), MACROTILE_F32, 2},
                                .packing = lines.packing};
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    expect(args.d.data, (float[]){32 * 4 + 8 * 6, 32 - 8 * 4, 176, 0});

    OK(macrotile_dequantize(&lines, packed, values));
    CHECK(values[0] == 4 && values[K - 1] == 6 && values[2 * K - 1] == -4);
    lines.packing.format = MACROTILE_PACKED_MXFP4;
    OK(macrotile_quantize(&lines, values, again));
    values[K - 1] = 0;
    OK(macrotile_dequantize(&lines, again, values));
    CHECK(values[K - 1] == 6);
    CHECK(macrotile_pack(&lines, codes, scales, NULL, packed) == MACROTILE_BAD_ARGUMENT);
    CHECK(strstr(macrotile_last_error(), "cannot hold the scale"));
    CHECK(macrotile_quantize(&lines, NULL, packed) == MACROTILE_BAD_ARGUMENT);
}

static void blocks_are_scaled_and_the_result_may_be_fp8(void) {
    enum { K = 130, E4M3_ONE = 0x38, E5M2_ONE = 0x3c };
    uint8_t a[K], b[K], d = 0;
    memset(a, E4M3_ONE, K), memset(b, E5M2_ONE, K);
    float scales[] = {0.25, 8, 2, 1.0 / 32}, amax = 1e9, *s = upload(scales, sizeof scales);
    macrotile_gemm_args args = {.trans_a = 'T', .m = 1, .n = 1, .k = K, .alpha = {1},
                                .a = {upload(a, K), MACROTILE_F8E4M3, K},
                                .b = {upload(b, K), MACROTILE_F8E5M2, K},
                                .d = {upload(&d, 1), MACROTILE_F8E4M3, 1},
                                .scale_a = s, .blocks_a = {.lines = 128},
                                .scale_b = s, .blocks_b = {.lines = 1, .block_stride = 2},
                                .scale_d = s + 3, .amax = upload(&amax, sizeof amax)};
    OK(macrotile_gemm(context, &args, NULL, 0, NULL));
    OK(macrotile_copy(context, &d, args.d.data, 1, NULL));
    OK(macrotile_copy(context, &amax, args.amax, sizeof amax, NULL));
    CHECK(amax == 128 * 0.25 * 0.25 + 2 * 8 * 2 && d == E4M3_ONE + 2);
}

#define REFUSED(change, name)                                                           \
    do {                                                                                \
        macrotile_gemm_args args = good;                                                \
        args.change;                                                                    \
        CHECK(macrotile_gemm(context, &args, NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT); \
        CHECK(strstr(macrotile_last_error(), "bad " name ":"));                         \
        size_t bytes;                                                                   \
        CHECK(macrotile_prepare(context, &args, &bytes) == MACROTILE_BAD_ARGUMENT);     \
        CHECK(strstr(macrotile_last_error(), "bad " name ":"));                         \
    } while (0)

static void mistakes_have_a_status_and_a_message(void) {
    float zeros[4] = {0};
    macrotile_matrix x = {upload(zeros, sizeof zeros), MACROTILE_F32, 2}, y = x;
    y.data = upload(zeros, sizeof zeros);
    const macrotile_gemm_args good = {.m = 2, .n = 2, .k = 2, .alpha = {1}, .a = x, .b = x, .d = y};
    REFUSED(trans_a = '\xff', "trans");
    REFUSED(n = -1, "n");
    REFUSED(k = INT64_MAX, "k");
    REFUSED(a.ld = 1, "lda");
    REFUSED(b.type = 99, "b");
    REFUSED(d = x, "d");
    REFUSED(batch = 2, "batching");
    REFUSED(activation = 5, "activation");
    REFUSED(alpha.im = 1, "alpha");
    REFUSED(bias = y.data, "d");
    REFUSED(bias = (char *)x.data + 1, "bias");
    REFUSED(bias = x.data; args.bias_type = MACROTILE_F16, "bias");
    REFUSED(scale_a = (float *)((char *)x.data + 2), "scale_a");
    REFUSED(scale_a = x.data; args.a.type = args.b.type = args.d.type = MACROTILE_C32, "scale_a");
    REFUSED(gate = x; args.beta.re = 1, "c");
    REFUSED(gate = x; args.bias = x.data, "gate_bias");
    REFUSED(gate = x; args.scale_a = x.data; args.scale_a_per_row = true, "gate_scale");
    REFUSED(gate = x; args.gate_interleaved = true, "gate");
    REFUSED(aux = y, "d");
    REFUSED(group_ends = x.data, "group_ends");
    REFUSED(bias_stride = 2, "bias_stride");
    REFUSED(batching = MACROTILE_GROUPED_M; args.batch = 1; args.scatter = x.data, "scatter");
    REFUSED(batching = MACROTILE_GROUPED_N; args.group_ends = x.data, "batch");
    REFUSED(alpha_on_device = y.data, "d");
    REFUSED(packing.format = MACROTILE_PACKED_INT4, "trans_a");
    REFUSED(packing.group_size = 32, "packing");
    REFUSED(blocks_a.lines = 64, "blocks_a");
    REFUSED(blocks_b.block_stride = 1, "block_strides");
    REFUSED(scale_d = x.data, "scale_d");

    /* Only a call needs its matrices. */
    macrotile_gemm_args early = good;
    size_t bytes;
    early.a.data = early.b.data = early.d.data = NULL;
    early.aux = early.d;
    early.gate_interleaved = true;
    early.a.ld = 4;
    OK(macrotile_prepare(context, &early, &bytes));
    CHECK(macrotile_gemm(context, &early, NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT);
    CHECK(macrotile_gemm(NULL, &good, NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT);
    CHECK(macrotile_gemm(context, NULL, NULL, 0, NULL) == MACROTILE_BAD_ARGUMENT);

    macrotile_context *other;
    void *memory;
    CHECK(macrotile_open("hip:999", NULL, &other) == MACROTILE_MISSING && !other);
    CHECK(macrotile_open(NULL, "no such bundle", &other) == MACROTILE_BAD_FILE);
    CHECK(macrotile_alloc(context, (size_t)1 << 60, &memory) == MACROTILE_OUT_OF_MEMORY);
}

int main(void) {
    OK(macrotile_open(NULL, NULL, &context));
    workspace_is_optional();
    batch_invariant_mode_does_not_split_k();
    batches_take_an_epilogue();
    the_whole_epilogue_is_there();
    groups_have_their_own_matrices();
    weights_are_packed_and_multiplied();
    blocks_are_scaled_and_the_result_may_be_fp8();
    host_matrices_are_tiled();
    mistakes_have_a_status_and_a_message();
    macrotile_close(context);
    puts("passed");
}
