use macrotile_formats::{Solutions, Workload};
use macrotile_runtime::{Batching, Complex64};

use crate::{assert_refused, listed, source, tensile_config::CONFIG};

pub const TRACE: &str = include_str!("../files/trace.log");

fn read(text: &str) -> Solutions {
    source(text).contents(None).unwrap().solutions
}

fn only(text: &str) -> Workload {
    let [only] = read(text).problems.try_into().expect(text);
    only
}

#[test]
fn calls_are_found_in_a_noisy_log_and_repeats_merge() {
    let Solutions { problems, rejected, ignored, .. } = read(TRACE);
    let expected =
        ["bf16 TN 1024x96x2048 x2", "bf16 TN 200x200x64 batch 12", "bf16 TN 2048x777x1024 x40"];
    assert_eq!(listed(&problems), expected);
    assert_eq!((rejected, problems[2].beta.re), (vec![], 1.0));
    assert_eq!(ignored, ["algo", "api_method", "axpy", "bias_vector"]);
}

#[test]
fn every_form_of_call_gives_its_problem() {
    let cases = [
        (
            "rocblas-bench -f gemm -r f64_r --transposeB T -m 3 -n 4 -k 5 --ldc 9",
            "f64 NT 3x4x5 ldc 9 ldd 9",
        ),
        (
            "rocblas-bench --function=gemm --precision h \\\n  --sizem 3 -n 4 \\\n  -k 5 > out",
            "f16 NN 3x4x5",
        ),
        ("     12 ./rocblas-bench -f gemm -m 3 -n 4 -k 5", "f32 NN 3x4x5 x12"),
        ("12 ./rocblas-bench -f gemm -m 3 -n 4 -k 5 --math_mode 1", "tf32 NN 3x4x5"),
        (
            "rocblas-bench -f gemm_ex -m 3 -n 4 -k 5 --a_type i8_r --b_type i8_r --c_type i_r32 --d_type i_r32",
            "i8 NN 3x4x5",
        ),
        (
            "hipblaslt-bench -m 3 -n 4 -k 5 --batch_count 2 --stride_c 0 --stride_d 0",
            "f16 NN 3x4x5 batch 2",
        ),
        ("hipblaslt-bench -m 3 -n 4 -k 5 -r f32_r --compute_type xf32_r", "tf32 NN 3x4x5"),
        (
            "hipblaslt-bench -m 3 -n 4 -k 5 -r f8_r --d_type bf16_r --scaleA s",
            "f8e4m3fnuz NN 3x4x5",
        ),
        ("hipblaslt-bench -m 3 -n 4 -k 5 -r f8_r --d_type bf16_r --scaleA 1", "f8e4m3 NN 3x4x5"),
        (
            "- {rocblas_function: rocblas_zgemm, transA: C, transB: N, M: 3, N: 4, K: 5}",
            "c64 CN 3x4x5",
        ),
        (
            "- rocblas_function: rocblas_hgemm\n  M: 3\n  N: 4\n  K: 5\n  call_count: 6",
            "f16 NN 3x4x5 x6",
        ),
        (
            "log\n- {function: matmul, M: 3, N: 4, K: 5, transA: T, call_count: 2}",
            "f16 TN 3x4x5 x2",
        ),
        ("Validator,PT_VERSION,2.5\nGemmTunableOp_Half_NT,nt_3_4_5,Default,0.1", "f16 NT 3x4x5"),
        (
            "\"GemmAndBiasTunableOp_tf32_TN\";\"tn_3_4_5_ld_6_7_8\"",
            "tf32 TN 3x4x5 lda 6 ldb 7 ldc 8 ldd 8",
        ),
        (
            "GemmTunableOp_c10::complex<float>_NN,nn_3_4_5,BLAS_PARAMS: - { function: matmul, M: 9 }",
            "c32 NN 3x4x5",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,tn_3_4_5_ld_5_5_3_rw_0_bias_None",
            "f8e4m3fnuz to f16 TN 3x4x5",
        ),
    ];
    for (text, problem) in cases {
        assert_eq!(listed(&[only(text)]), [problem], "{text}");
    }
}

#[test]
fn batches_and_scalars_are_kept() {
    let sizes = "-m 3 -n 4 -k 5 --batch_count 2";
    let strided = only(&format!(
        "rocblas-bench -f gemm_strided_batched -r f32_c {sizes} --stride_a 0 --stride_c 99 \
         --alpha -1 --alphai 2.5 --atomics_not_allowed --beta -0.5"
    ));
    assert_eq!((strided.problem.a.stride, strided.problem.d.stride), (0, 99));
    assert_eq!((strided.alpha, strided.beta), (Complex64::new(-1.0, 2.5), (-0.5).into()));
    let pointers = only(&format!("rocblas-bench -f gemm_batched_ex {sizes}"));
    assert_eq!(pointers.problem.batching, Batching::Pointers);
    let grouped = read("hipblaslt-bench --grouped_gemm -m 1 -n 2 -k 3 -m 4 -n 5 -k 6 --transB T");
    assert_eq!(listed(&grouped.problems), ["f16 NT 1x2x3", "f16 NT 4x5x6"]);
}

#[test]
fn a_call_that_cannot_be_used_is_listed_and_the_rest_are_kept() {
    let cases = [
        ("rocblas-bench -f gemm -m 3 -n 4", "the call has no k"),
        ("rocblas-bench -f gemm -m 3 -n -4 -k 5", "n: \"-4\" is not a whole number"),
        ("rocblas-bench -f gemm -m 3 -n 4 -k 5 --lda 2", "bad lda: it is 2"),
        ("hipblaslt-bench -m 3 -n 4 -k 5 --a_type f8_r", "a_type f8e4m3fnuz with b_type f16"),
        ("hipblaslt-bench -m 3 -n 4 -k 5 -r f6_r", "the type \"f6_r\" is refused"),
        ("- { rocblas_function: rocblas_sgemm, M: 3, N", "not valid YAML"),
        ("GemmTunableOp_Half_NT,nt_3_4_5_ld_3", "\"nt_3_4_5_ld_3\" is not like"),
    ];
    for (line, reason) in cases {
        let Solutions { problems, rejected, .. } = read(&format!("{TRACE}{line}"));
        assert_eq!((problems.len(), rejected[0].line), (3, 8), "{line}");
        assert!(rejected[0].reason.starts_with(reason), "{rejected:?}");
        assert_refused(source(line).problems(), &format!("file:1: {reason}"));
    }
}

#[test]
fn a_command_in_a_configs_comment_is_not_a_call() {
    let command = "# ./rocblas-bench -f gemm -m 3 -n 4 -k 5\n";
    let commented = format!("{command}{}", CONFIG.replace("4096]\n", &format!("4096]{command}")));
    assert_eq!(read(&commented), read(CONFIG));
}
