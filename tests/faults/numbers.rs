//! What each type promises about its values.

use std::sync::Arc;

use macrotile::{Complex64, Context, DType, Family, Kernel, Matrix, Parameters, generator::render};
use macrotile_sweep::check::{Case, Data};

use crate::support::*;

#[test]
fn f32_is_never_tf32() {
    let data = Data::given(|matrix, [i, j]| match matrix {
        Matrix::A => 1.0 + 0.5f64.powi(20),
        _ => f64::from(i == j),
    });
    check(
        [whole_tiles(), [100, 100, 100]]
            .map(|sizes| Case::tight(family("f32 NN"), sizes).with_data(data.clone())),
    );
}

#[test]
fn every_fp8_byte_has_its_dialects_value() {
    // The codes lie along one factor's first line of k, and a single 1 in the other picks it out.
    let codes_in = |holder| {
        Data::Given(Arc::new(move |matrix, [row, column], dtype: DType, bytes: &mut [u8]| {
            let (line, k) = if matrix == Matrix::A { (row, column) } else { (column, row) };
            match (matrix == holder, k) {
                (true, 0) => bytes[0] = line as u8,
                _ => dtype.encode(f64::from(k == 0).into(), bytes),
            }
        }))
    };
    check(families_where(DType::is_fp8).into_iter().flat_map(|family| {
        let shapes =
            [(Matrix::A, [256, 1, 1]), (Matrix::B, [1, 256, 1]), (Matrix::A, [256, 48, 32])];
        shapes.map(|(holder, sizes)| Case::tight(family, sizes).with_data(codes_in(holder)))
    }));
}

#[test]
fn int8_sums_are_exact_and_narrow_by_saturating() {
    let constant = |name, k, a: f64, b: f64| {
        let data = Data::given(move |matrix, _| if matrix == Matrix::A { a } else { b });
        Case::tight(family(name), [5, 3, k]).with_data(data)
    };
    check([
        constant("i8 TN", 16, -128.0, -128.0),
        constant("i8 TN", 1041, 127.0, 127.0),
        constant("i8 TN", 1041, 127.0, -128.0).with_scalars(1024.0, 0.0),
        constant("i8 NT i8", 2, 8.0, 8.0),
        constant("i8 NT i8", 3, 8.0, -8.0),
        // 2.5 and 1.5 both round to 2.
        constant("i8 NT i8", 5, 1.0, 1.0).with_scalars(0.5, 0.0),
        constant("i8 TN", 3, 1.0, 1.0).with_scalars(0.5, 0.0),
    ]);
}

/// Applies each of the kernels' complex operations to one pair of numbers in each thread.
const PROBE: &str = "
struct Probe { u64 pairs, results; };
MT_DEVICE void run(const Probe& probe, u8*) {
    const u64 pair = probe.pairs + thread_index() * 2 * sizeof(Tested);
    const Tested x = load<Tested>(pair), y = load<Tested>(pair + sizeof(Tested));
    const Array<Tested, 4> results{{x + y, multiply_add(x, y, Tested{}), conjugate(x), convert<Tested>(convert<c32>(convert<c64>(x)))}};
    store(probe.results + thread_index() * sizeof(results), results);
}
MT_KERNEL(probe, Probe)
";

#[test]
fn complex_arithmetic_in_device_code_agrees_with_num_complex() {
    let (device, host) = (CONTEXT.device(), Kernel::Repack);
    let (target, stream) = (device.info().target, device.stream().unwrap());
    for (dtype, epsilon) in [(DType::C32, f32::EPSILON.into()), (DType::C64, f64::EPSILON)] {
        let mut source = render(&host, target).unwrap();
        source.insert_str(
            source.rfind("MT_KERNEL(").unwrap(),
            &format!("using Tested = {dtype};{PROBE}"),
        );
        let code = JIT
            .compiler(target)
            .unwrap()
            .compile("probe", &source)
            .unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: the code was just compiled for this target and footprint.
        let probe =
            unsafe { device.backend().load(&code.bytes, "probe", host.footprint()) }.unwrap();

        let size = dtype.bytes();
        let mut pairs = vec![0; 2 * size * host.footprint().threads as usize];
        for (index, bytes) in (0..).zip(pairs.chunks_mut(size)) {
            let wound =
                Complex64::from_polar(1.1f64.powi(index % 50 - 25), f64::from(index * index));
            dtype.encode(if index < 4 { Complex64::I.powi(index) } else { wound }, bytes);
        }
        let mut results = vec![0; 2 * pairs.len()];
        let [mut input, output] =
            [&pairs, &results].map(|bytes| device.alloc(bytes.len()).unwrap());
        stream.write(&mut input, 0, &pairs).unwrap();
        let arguments = [input.address(), output.address()].map(u64::to_ne_bytes);
        // SAFETY: each thread reads two numbers and writes four, which is what the buffers hold.
        unsafe { probe.launch(1, arguments.as_flattened(), stream.raw()).unwrap() };
        stream.read(&output, 0, &mut results).unwrap();

        for (pair, results) in pairs.chunks(2 * size).zip(results.chunks(4 * size)) {
            let (x, y) = (dtype.decode(pair), dtype.decode(&pair[size..]));
            let narrowed = Complex64::new((x.re as f32).into(), (x.im as f32).into());
            let expected = [(x + y, 1.0), (x * y, 3.0), (x.conj(), 0.0), (narrowed, 0.0)];
            for (found, (expected, units)) in
                results.chunks(size).map(|bytes| dtype.decode(bytes)).zip(expected)
            {
                let near = (found - expected).norm() <= units * epsilon * expected.norm();
                assert!(near, "{dtype}: {x} and {y} gave {found}, not {expected}");
            }
        }
    }
}

/// The sum is 2,293,760,000. In an i32 it would wrap around, and even its sign would be wrong.
#[test]
fn a_long_i8_sum_does_not_wrap_with_workspace_or_without() {
    for &output in DType::I8.outputs() {
        let family = Family { output, ..family("i8 TN") };
        let case = Case::tight(family, [1, 1, 140_000]).with_data(Data::given(|_, _| -128.0));
        // The emulator computes whole tiles, so this one is small.
        let small = Parameters { guarded: Some(true), ..Parameters::tile([16, 16, 128]) };
        let context =
            Context::new(CONTEXT.device().clone(), catalog_of(family, &[small]), JIT.clone(), None);
        check_selected(&context, &case, 0).unwrap();
        // With the second alpha, no output type saturates.
        for alpha in [1.0, 2f64.powi(-25)] {
            check_selected(&context, &case.clone().with_scalars(alpha, 0.0), 1 << 24).unwrap();
        }
        if !is_emulated() {
            check([case]);
        }
    }
}
