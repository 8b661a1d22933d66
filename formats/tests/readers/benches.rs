//! The commands, tables and test suites of rocblas-bench and hipblaslt-bench.

use macrotile_formats::Workload;
use macrotile_runtime::{Arch, Batching, Complex64, DType, Matrix};

use crate::{assert_refused, listed, read_log, source};

fn only(text: &str) -> Workload {
    let [only] = read_log(text).problems.try_into().expect(text);
    only
}

#[test]
fn a_rocblas_command_means_what_the_bench_would_run() {
    let cases = [
        ("-f gemm -r f64_r --transposeB T --ldc 209", "f64 NT 200x300x400 ldc 209 ldd 209"),
        ("--function=gemm --precision h \\\n  --sizem 130 2> out", "f16 NN 130x300x400"),
        ("-f gemm --math_mode 1", "tf32 NN 200x300x400"),
        ("-f gemm --lda 2 --ldb 0 --ldc 199", "f32 NN 200x300x400"),
        ("-f gemm -r h --batch_count 6 --ldd 999 --b_type s --d_type s", "f16 NN 200x300x400"),
        (
            "-f gemm_ex -r h --c_type s --d_type s --ldd 999 --batch 6",
            "f16 to f32 NN 200x300x400 ldd 999",
        ),
        ("-f gemm_ex -r i8_r --c_type i_r32 --d_type i_r32 --ldd 1", "i8 NN 200x300x400"),
        ("-f gemm -m 3", "f32 NN 3x300x400 lda 128 ldc 128 ldd 128"),
    ];
    for (flags, problem) in cases {
        let command = format!("./rocblas-bench -m 200 -n 300 -k 400 {flags}");
        assert_eq!(listed(&[only(&command)]), [problem], "{flags}");
    }
    let small = only(
        "rocblas-bench -f gemm_strided_batched -r s --transposeA N --transposeB T -m 96 -n 20 \
         -k 40 --lda 40 --ldb 40 --ldc 20 --stride_c 0 --batch_count 6",
    );
    assert_eq!(small.problem.to_string(), "f32 NT 96x20x40 batch 6 ldb 40");
    assert_eq!(small.problem.d.stride, 96 * 20);
    assert_eq!(listed(&[only("     12 rocblas-bench -f gemm")]), ["f32 NN 128x128x128 x12"]);
}

#[test]
fn a_hipblaslt_command_means_what_the_bench_would_run() {
    let cases = [
        ("-r f32_r --compute_type xf32_r", "tf32 NN 3x4x5"),
        ("-r f32_r --compute_type x", "tf32 NN 3x4x5"),
        ("--lda 1 --ldd 2 -m 9", "f16 NN 3x4x5"),
        ("-r f8_r --d_type bf16_r --scaleA s", "f8e4m3fnuz NN 3x4x5 + scales"),
        ("-r f8_r --d_type bf16_r --scaleA 1", "f8e4m3 NN 3x4x5 + scales"),
    ];
    for (flags, problem) in cases {
        let command = format!("hipblaslt-bench -m 3 -n 4 -k 5 {flags}");
        assert_eq!(listed(&[only(&command)]), [problem], "{flags}");
    }
    let script = read_log("hipblaslt-bench -m 3 && hipblaslt-bench -m 4; echo -n 1");
    assert_eq!(listed(&script.problems), ["f16 NN 3x128x128", "f16 NN 4x128x128"]);
}

#[test]
fn each_bench_raises_its_own_strides() {
    let sizes = "-m 3 -n 4 -k 5 --lda 3 --ldb 5 --ldc 3 --batch_count 2";
    let given = "--stride_a 0 --stride_b 21 --stride_c 1 --stride_d 12";
    let cases = [
        ("rocblas-bench -f gemm_strided_batched_ex", [0, 21, 12, 12]),
        ("hipblaslt-bench", [15, 21, 12, 12]),
        ("hipblaslt-bench --any_stride", [0, 21, 1, 12]),
    ];
    for (bench, strides) in cases {
        let problem = only(&format!("{bench} {sizes} {given}")).problem;
        assert_eq!(Matrix::ALL.map(|matrix| problem.layout(matrix).stride), strides, "{bench}");
    }
    for bench in ["rocblas-bench -f gemm_batched_ex", "hipblaslt-bench --batch_mode 1"] {
        let problem = only(&format!("{bench} {sizes} {given}")).problem;
        assert_eq!((problem.batching, problem.batch), (Batching::Pointers, 2), "{bench}");
    }
}

#[test]
fn scalars_are_kept() {
    let call = only("rocblas-bench -f gemm -r c --alpha -1 --alphai 2.5 --verify --beta -0.5");
    assert_eq!((call.alpha, call.beta), (Complex64::new(-1.0, 2.5), (-0.5).into()));
    let entry = only("- {rocblas_function: rocblas_cgemm, M: 3, N: 4, K: 5, alpha: '(-1,2.5)'}");
    assert_eq!(entry.alpha, call.alpha);
}

#[test]
fn hipblaslts_fp8_is_that_of_the_card() {
    let command = "hipblaslt-bench -m 96 -r f8_r --d_type bf16_r";
    for (flags, arch, dtype) in [
        ("", Arch::GFX950, DType::F8E4M3),
        ("", Arch::GFX1201, DType::F8E4M3),
        ("--scaleA 1", Arch::GFX942, DType::F8E4M3Fnuz),
        ("-r bf8_fnuz_r", Arch::GFX950, DType::F8E5M2Fnuz),
    ] {
        let problems = source(&format!("{command} {flags}\n")).problems_for(arch).unwrap();
        assert_eq!(problems[0].problem.input(), dtype, "{flags} {arch}");
    }
    let named = format!("{command}\nDevice ID 0 : AMD Instinct MI350X gfx950:sramecc+:xnack-");
    assert_eq!(only(&named).problem.input(), DType::F8E4M3);
}

pub const RESULTS: &str = "\
Is supported 2 / Total solutions: 2
[0]:transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,a_type,b_type,c_type,d_type,hipblaslt-Gflops,us,batch
    T,N,0,2,96,20,40,1,48,bf16_r,bf16_r,f32_r,f32_r,10.5,14.6,77
    --Solution index: 3
[1]:transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,a_type,b_type,c_type,d_type,hipblaslt-Gflops,us,batch
    T,N,0,2,96,20,40,1,48,bf16_r,bf16_r,f32_r,f32_r,11.5,13.6,78
function,a_type,b_type,c_type,d_type,compute_type,transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us
gemm,f16_r,f16_r,f16_r,f16_r,f32_r,N,T,96,20,40,1,96,0,20,96, 10.5, 14.6
";

#[test]
fn result_tables_give_their_problems() {
    let expected = ["bf16 to f32 TN 96x20x40 batch 2 lda 48", "f16 NT 96x20x40"];
    assert_eq!(listed(&source(RESULTS).problems().unwrap()), expected);
    let gemv = format!("{RESULTS}function,transA,M,N,rocblas-Gflops\ngemv,N,N,N,N,N,N,1,2\n");
    assert_eq!(read_log(&gemv), read_log(RESULTS));
    let cut = source(&RESULTS[..RESULTS.find("0,20,96").unwrap()]).contents(None).unwrap();
    assert_eq!((cut.solutions.problems.len(), cut.solutions.rejected[0].line), (1, 8));
    let emptied = "a_type,transA,M,N,K,rocblas-Gflops,us\n,N,1,2,3,4,5\n";
    assert_refused(source(emptied).problems(), "file:2: a_type is empty");
    let untyped = "transA,transB,M,N,K,rocblas-Gflops,us\nN,N,1,2,3,4,5\n";
    assert_refused(source(untyped).problems(), "file:2: it is a bench's result with no type");
}

#[test]
fn a_test_suite_is_refused_by_name() {
    let suite = source(
        "include: rocblas_common.yaml\nTests:\n  - function: gemm\n    precision: *single_precision\n",
    );
    let message = "file: it is a test suite for the --yaml flag of rocblas-bench";
    assert_refused(suite.problems(), message);
    assert_refused(suite.solutions(Arch::GFX942), message);
    assert_refused(suite.logic(Arch::GFX942), message);
}
