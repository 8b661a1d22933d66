/* MIOpenTensile's interface, as libmacrotile.so exports it. */
#ifndef MACROTILE_MIOPENTENSILE_GEMM_H
#define MACROTILE_MIOPENTENSILE_GEMM_H

#include <hip/hip_runtime_api.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    miopen_tensile_status_success,
    miopen_tensile_status_no_solution,
    miopen_tensile_status_unknown
} miopen_tensile_status;

typedef enum {
    miopen_tensile_type_float,
    miopen_tensile_type_half,
    miopen_tensile_type_bfloat16,
    miopen_tensile_type_int8x4,
    miopen_tensile_type_int32
} miopen_tensile_type;

typedef size_t miopen_tensile_2d[2];

typedef struct {
    size_t num, stride;
} miopen_tensile_batch;

/* Row-major, or transposed when strides[1] > strides[0]. */
typedef struct {
    miopen_tensile_2d lens, strides;
    miopen_tensile_batch batch;
    miopen_tensile_type type;
    void *data;
} miopen_tensile_matrix;

/* C = alpha A B + beta C, on HIP's current device. */
miopen_tensile_status miopen_tensile_gemm_hip(hipStream_t stream, miopen_tensile_matrix *a,
                                              miopen_tensile_matrix *b, miopen_tensile_matrix *c,
                                              double alpha, double beta);

#ifdef __cplusplus
}
#endif

#endif
