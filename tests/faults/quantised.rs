//! Packed weights, block scales, mixed 8-bit floats and 8-bit float results.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use macrotile::{
    Arch, Arithmetic, DType, Design, Family, Gating, Grouping, Matrix, Operands, PackedLines,
    Packing, Problem, Quantisation, Solution, WeightFormat, Workspace,
};
use macrotile_sweep::check::{
    Case, Data, Fault, edge_tasks, quick_tasks, random_tasks, solutions_of,
};

use crate::support::*;

fn packed(name: &str, format: WeightFormat) -> Family {
    family(name).with_quantisation(Quantisation::Packed(format))
}

fn block_scaled(name: &str) -> Family {
    family(name).with_quantisation(Quantisation::Blocks)
}

fn mixed(family: Family) -> Family {
    Family { mixed: true, ..family }
}

/// Each format, and each other way of being quantised, with gates and groups among them.
static QUANTISED: LazyLock<[Family; 9]> = LazyLock::new(|| {
    [
        packed("bf16 TN", WeightFormat::Int4),
        packed("f16 TN", WeightFormat::Int4Zeros).with_gating(Gating::Separate),
        packed("f16 TT f32", WeightFormat::Int8),
        packed("bf16 TN", WeightFormat::F8E4M3).with_grouping(Grouping::M),
        packed("bf16 TN", WeightFormat::Mxfp4).with_grouping(Grouping::Gathered),
        block_scaled("f8e4m3fnuz TN"),
        mixed(block_scaled("f8e4m3 TN")).with_gating(Gating::Separate).with_grouping(Grouping::N),
        mixed(family("f8e5m2fnuz NT f8e4m3fnuz")),
        family("f8e4m3 TN f8e5m2").with_grouping(Grouping::M),
    ]
});

#[test]
fn quantised_kernels_pass_the_edge_cases_and_random_ones() {
    let all = solutions_of(CONTEXT.selector(), *QUANTISED);
    check_tasks(&CONTEXT, &edge_tasks(&CONTEXT, &all));
    check_tasks(&CONTEXT, &random_tasks(CONTEXT.selector(), &all, 400, seed()));
}

/// Block scales follow each target's lanes, and mixed types have instructions of their own.
#[test]
fn every_target_scales_blocks_of_mixed_types() {
    for arch in Arch::SHIPPED.into_iter().filter(|_| is_emulated()) {
        let context = context_on(emulator(arch));
        let input = if arch == Arch::GFX942 { "f8e5m2fnuz TN" } else { "f8e4m3 TN" };
        let first = &solutions_of(context.selector(), [mixed(block_scaled(input))])[..1];
        check_tasks(&context, &quick_tasks(&context, first));
    }
}

/// The first solution of each way in which a family's kernels decode.
fn decoders(family: Family) -> Vec<Arc<Solution>> {
    let (mut all, mut ways) = (solutions_of(CONTEXT.selector(), [family]), HashSet::new());
    all.retain(|solution| match &solution.design {
        Design::Tma(tma) => ways.insert(Some(tma.tiling.mma_sync)),
        _ => solution.is_guarded() && ways.insert(None),
    });
    all
}

/// The values of some packed lines as a kernel decodes them, from their product with the identity.
fn decoded(solution: &Arc<Solution>, packing: Packing, k: u64, lines: &[u8]) -> Vec<f32> {
    let (family, m) = (solution.family, lines.len() as u64 / packing.line_bytes(k));
    let problem = Problem::of_family(family, [m, k, k]).with_packing(packing);
    let mut identity = vec![0; 2 * (k * k) as usize];
    for diagonal in identity.chunks_mut(2 * (k as usize + 1)) {
        family.input.encode(1.0.into(), diagonal);
    }
    let (device, mut result) = (CONTEXT.device(), vec![0f32; (m * k) as usize]);
    let stream = device.stream().unwrap();
    let [a, b, d] = [lines, &identity, bytemuck::cast_slice(&result)].map(|bytes| {
        let mut buffer = device.alloc(bytes.len()).unwrap();
        stream.write(&mut buffer, 0, bytes).unwrap();
        buffer
    });
    let operands = Operands::new(a.address(), b.address(), d.address());
    let plan = CONTEXT.plan_with(solution, &problem).unwrap();
    // SAFETY: the buffers hold this problem's matrices, and outlive the read.
    unsafe { plan.launch(&operands, Workspace::NONE, stream.raw()) }.unwrap();
    stream.read(&d, 0, bytemuck::cast_slice_mut(&mut result)).unwrap();
    (0..m * k).map(|at| result[(at % k * m + at / k) as usize]).collect()
}

/// Each format's numbers, written from its definition.
fn number(format: WeightFormat, code: u8, zero_point: u8) -> f32 {
    let float = |exponent_bits: u32, fraction_bits: u32, bias: i32| {
        let fraction = f32::from(code % (1 << fraction_bits)) / (1 << fraction_bits) as f32;
        let size = match i32::from(code >> fraction_bits) % (1 << exponent_bits) {
            0 => fraction * 2f32.powi(1 - bias),
            exponent => (1.0 + fraction) * 2f32.powi(exponent - bias),
        };
        if code >> (exponent_bits + fraction_bits) == 1 { -size } else { size }
    };
    match format {
        WeightFormat::Int4 => f32::from(code) - 8.0,
        WeightFormat::Int4Zeros => f32::from(code) - f32::from(zero_point),
        WeightFormat::Int8 => (code as i8).into(),
        WeightFormat::F8E4M3 if code & 0x7f == 0x7f => f32::NAN,
        WeightFormat::F8E4M3 => float(4, 3, 7),
        WeightFormat::Mxfp4 => float(2, 1, 1),
    }
}

/// Each line has one code in all its places, so that a NaN stays in its own line.
#[test]
fn every_code_of_every_format_has_its_defined_value() {
    // Hopper's narrow tiles decode int4 another way where a whole stage has usual scales.
    let k: usize = if is_emulated() { 72 } else { 520 };
    for (format, input) in WeightFormat::ALL.into_iter().flat_map(|it| [(it, "bf16"), (it, "f16")])
    {
        let (family, packing) =
            (packed(&format!("{input} TN f32"), format), Packing::new(format, Some(32)).unwrap());
        let (groups, lines) =
            (k.div_ceil(32), PackedLines::new(packing, family.input, k as u64).unwrap());
        let codes = Vec::from_iter((0..256 * k).map(|at| (at / k % (1 << format.bits())) as u8));
        let scales = Vec::from_iter((0..256 * groups).map(|at| match format {
            WeightFormat::Mxfp4 if input == "f16" => 2f32.powi((3 * at / groups) as i32 / 32 - 12),
            WeightFormat::Mxfp4 => 2f32.powi((3 * at / groups) as i32 / 4 - 100),
            // From the subnormals to near the largest that a code leaves finite.
            WeightFormat::Int4 if input == "bf16" => {
                let exponent = (at / groups) as i32 - 132;
                family.input.nearest(2f64.powi(exponent) * (1.0 + (at % groups) as f64 / 19.0))
                    as f32
            }
            _ => family.input.nearest(0.25 + (3 * at / groups) as f64 / 100.0) as f32,
        }));
        let has_zeros = format == WeightFormat::Int4Zeros;
        let zeros =
            Vec::from_iter((0..256 * groups).filter(|_| has_zeros).map(|at| (at % 17) as u8));
        let bytes = lines.pack(&codes, &scales, &zeros).unwrap();
        let on_host = lines.dequantize(&bytes).unwrap();
        let decode = |solution| decoded(&solution, packing, k as u64, &bytes);
        let on_device = Vec::from_iter(decoders(family).into_iter().map(decode));
        let arithmetic = Arithmetic::of(CONTEXT.selector().arch(), family.input);
        for (at, &code) in codes.iter().enumerate() {
            let group = at / k * groups + at % k / 32;
            let exact =
                number(format, code, zeros.get(group).copied().unwrap_or(0)) * scales[group];
            let expected = family.input.nearest(exact.into()) as f32;
            // RDNA3's sum of one product and some zeros is not exact.
            let is_right = |x: f32, expected: f32| {
                (x - expected).abs() <= 1e-6 * expected.abs() || (x.is_nan() && expected.is_nan())
            };
            let is_flushed = arithmetic.flushes(family.input)
                && f64::from(expected.abs()) < Arithmetic::smallest_normal(family.input);
            let multiplied = if is_flushed { 0.0 } else { expected };
            let results = on_device.iter().map(|values| (values[at], multiplied));
            for (found, expected) in results.chain([(on_host[at], expected)]) {
                assert!(is_right(found, expected), "{format} {code} at {at}: {found}");
            }
        }
    }
}

#[test]
fn quantising_is_within_half_a_step_and_stays_finite() {
    let rng = &mut fastrand::Rng::with_seed(seed());
    for (format, dtype) in
        WeightFormat::ALL.into_iter().flat_map(|it| [(it, DType::F16), (it, DType::Bf16)])
    {
        let lines = PackedLines::new(Packing::new(format, Some(32)).unwrap(), dtype, 45).unwrap();
        let largest = if dtype == DType::F16 { 65504.0 } else { half::bf16::MAX.to_f32() };
        for size in [0.0, 0.01, 1.0, largest] {
            let mut values = Vec::from_iter((0..90).map(|_| size * (2.0 * rng.f32() - 1.0)));
            (values[0], values[45]) = (size, -size);
            let found = lines.dequantize(&lines.quantize(&values).unwrap()).unwrap();
            let step = match format {
                WeightFormat::Int4 | WeightFormat::Int4Zeros => 1.0 / 7.5,
                WeightFormat::Int8 => 1.0 / 127.0,
                WeightFormat::F8E4M3 => 1.0 / 14.0,
                WeightFormat::Mxfp4 => 0.5,
            };
            // At the type's largest value, the nearest step may be infinite.
            let limit = size * (if size == largest { step } else { step / 2.0 } + 0.01);
            for (value, found) in values.iter().zip(found) {
                assert!((value - found).abs() <= limit, "{format} {dtype}: {value} became {found}");
            }
        }
        assert!(lines.quantize(&[f32::NAN; 45]).is_err() && lines.quantize(&[0.0; 44]).is_err());
    }
}

#[test]
fn a_scale_that_a_format_cannot_hold_is_refused() {
    for (format, scale) in
        [(WeightFormat::Int4, 1.001), (WeightFormat::Mxfp4, 3.0), (WeightFormat::Mxfp4, -2.0)]
    {
        let lines = PackedLines::new(format.into(), DType::Bf16, 1).unwrap();
        assert!(lines.pack(&[0], &[scale], &[]).unwrap_err().to_string().contains("cannot hold"));
    }
}

#[test]
fn a_zero_point_over_16_is_refused() {
    let lines = PackedLines::new(WeightFormat::Int4Zeros.into(), DType::Bf16, 1).unwrap();
    assert!(lines.pack(&[0], &[1.0], &[16]).is_ok());
    assert!(lines.pack(&[0], &[1.0], &[17]).unwrap_err().to_string().contains("over 16"));
}

/// The products are each value of the output, each tie between two, and some past the largest.
#[test]
fn an_eight_bit_result_rounds_to_even_and_saturates() {
    let names = [
        "f8e4m3 TN f8e4m3",
        "f8e4m3 TN f8e5m2",
        "f8e4m3fnuz TN f8e4m3fnuz",
        "f8e4m3fnuz TN f8e5m2fnuz",
    ];
    let data = Data::given(|matrix, [row, column]| match matrix {
        Matrix::A => {
            (row as f64 - 32.0) / 2.0 * f64::from(column == 0) + 0.5 * f64::from(column == 1)
        }
        _ => 2f64.powi(column as i32 - 8),
    });
    let cases = names.into_iter().flat_map(|name| {
        [1.0 / 4096.0, 1.0, 4096.0].map(|alpha| {
            Case::tight(family(name), [64, 16, 2]).with_scalars(alpha, 0.0).with_data(data.clone())
        })
    });
    check_tasks(&CONTEXT, &Vec::from_iter(cases.map(|case| first_kernel_on(&CONTEXT, case))));
}

#[test]
fn an_empty_problem_leaves_its_family_usable() {
    let (context, family) = (context_on(open_device()), QUANTISED[0]);
    for sizes in [[0, 0, 8], [3, 2, 8]] {
        check_selected(&context, &Case::tight(family, sizes), 0).unwrap();
    }
}

/// The checker itself: scales that are read in another order, and a result's lost terms, are seen.
#[test]
fn a_call_with_other_scales_or_no_amax_is_found_wrong() {
    type Change = fn(&mut Operands);
    let changes: [(_, Change); 3] = [
        (QUANTISED[5], |operands| operands.block_strides[1] = None),
        (QUANTISED[7], |operands| operands.amax = 0),
        (QUANTISED[7], |operands| operands.scale_d = 0),
    ];
    for (family, change) in changes {
        let case = Case::tight(family, [48, 32, 300]).with_data(Data::Reals);
        let outcome =
            rig(CONTEXT.device()).load(&case).unwrap().check(0, |operands, workspace, stream| {
                let mut operands = *operands;
                change(&mut operands);
                // SAFETY: the trial holds these operands, whose scales span as much in either order.
                unsafe { CONTEXT.gemm(&case.problem, &operands, workspace, stream.raw()) }
            });
        assert!(matches!(outcome, Err(Fault::Wrong { .. })), "{case}: {outcome:?}");
    }
}
