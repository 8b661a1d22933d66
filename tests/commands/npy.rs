//! `macrotile run` on `.npy` files, which these tests write from the format's description.

use std::fs;

use macrotile::{Complex64, DType};
use tempfile::TempDir;

use crate::{expect, macrotile};

/// A directory of arrays.
struct Files(TempDir);

/// Small integers, by place in C order. Each file name gives different ones.
fn element(name: &str, index: usize, complex: bool) -> Complex64 {
    let value = |salt: usize| {
        ((index * index + index * salt + usize::from(name.as_bytes()[0])) % 7) as f64 - 3.0
    };
    Complex64::new(value(2), if complex { value(5) } else { 0.0 })
}

fn dtype_of(descr: &str) -> DType {
    let types = [
        ("f2", "f16"),
        ("f4", "f32"),
        ("f8", "f64"),
        ("c8", "c32"),
        ("c16", "c64"),
        ("i1", "i8"),
        ("i4", "i32"),
    ];
    types.iter().find(|pair| pair.0 == &descr[1..]).unwrap().1.parse().unwrap()
}

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn save_raw(
        &self,
        name: &str,
        version: u8,
        descr: &str,
        fortran: bool,
        shape: &[usize],
        data: &[u8],
    ) {
        let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
        let order = if fortran { "True" } else { "False" };
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}   \n");
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let file = [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat();
        fs::write(self.0.path().join(name), file).unwrap();
    }

    fn save(&self, name: &str, descr: &str, fortran: bool, shape: &[usize]) {
        let dtype = dtype_of(descr);
        let mut data = vec![0; shape.iter().product::<usize>() * dtype.bytes()];
        for (stored, bytes) in data.chunks_mut(dtype.bytes()).enumerate() {
            let turn = |(index, rest): (usize, usize), size: &usize| {
                (index * size + rest % size, rest / size)
            };
            let index = if fortran { shape.iter().fold((0, stored), turn).0 } else { stored };
            dtype.encode(element(name, index, dtype.is_complex()), bytes);
            if descr.starts_with('>') {
                bytes.chunks_mut(dtype.real().bytes()).for_each(<[u8]>::reverse);
            }
        }
        self.save_raw(name, 1 + shape.len() as u8 % 3, descr, fortran, shape, &data);
    }

    #[track_caller]
    fn run(&self, more: &str, status: i32, words: &str) {
        let mut command = macrotile(&format!("run --a a.npy --b b.npy --out d.npy {more}"));
        expect(command.current_dir(&self.0), status, words);
    }

    /// The result's elements, after checking its header.
    #[track_caller]
    fn result(&self, descr: &str, shape: &[u64]) -> Vec<Complex64> {
        let file = fs::read(self.0.path().join("d.npy")).unwrap();
        let mut data = &file[..];
        let header = npyz::NpyHeader::from_reader(&mut data).unwrap();
        assert_eq!((header.dtype().descr(), header.shape()), (format!("'{descr}'"), shape));
        assert_eq!(header.order(), npyz::Order::C);
        let dtype = dtype_of(descr);
        data.chunks(dtype.bytes()).map(|bytes| dtype.decode(bytes)).collect()
    }
}

/// A @ B in C order, where each factor has `batches` matrices of its own or one for all.
fn product(batches: [usize; 2], [m, n, k]: [usize; 3], complex: bool) -> Vec<Complex64> {
    let sum = |index: usize| {
        let ([a, b], i, j) =
            (batches.map(|count| index / (m * n) % count), index / n % m, index % n);
        let term = |l| {
            element("a", (a * m + i) * k + l, complex) * element("b", (b * k + l) * n + j, complex)
        };
        (0..k).map(term).sum()
    };
    (0..batches[0].max(batches[1]) * m * n).map(sum).collect()
}

#[test]
fn every_dtype_order_and_byte_order_gives_numpys_product() {
    let files = Files::new();
    for (a, b, d) in [
        (("<f4", false), ("<f4", false), "<f4"),
        (("<f4", true), (">f4", false), "<f4"),
        ((">f2", false), ("<f2", true), "<f2"),
        (("<f8", true), ("<f8", true), "<f8"),
        ((">c8", true), ("<c8", false), "<c8"),
        (("<c16", false), (">c16", false), "<c16"),
        (("|i1", false), ("|i1", true), "<i4"),
    ] {
        files.save("a.npy", a.0, a.1, &[5, 7]);
        files.save("b.npy", b.0, b.1, &[7, 3]);
        files.run("", 0, "Wrote");
        assert_eq!(
            files.result(d, &[5, 3]),
            product([1, 1], [5, 3, 7], d.contains('c')),
            "{a:?} {b:?}"
        );
    }
}

#[test]
fn batches_and_c_broadcast() {
    let files = Files::new();
    let shapes: [[&[usize]; 3]; 4] = [
        [&[2, 5, 7], &[2, 7, 3], &[2, 5, 3]],
        [&[2, 5, 7], &[7, 3], &[5, 3]],
        [&[1, 5, 7], &[2, 7, 3], &[3]],
        [&[5, 7], &[2, 7, 3], &[]],
    ];
    for ([a, b, c], fortran) in
        shapes.into_iter().flat_map(|shapes| [(shapes, false), (shapes, true)])
    {
        for (name, shape) in [("a.npy", a), ("b.npy", b), ("c.npy", c)] {
            files.save(name, "<f4", fortran, shape);
        }
        files.run("--c c.npy --alpha 2 --beta -3", 0, "Wrote");
        let batches = [a, b].map(|shape| if shape.len() == 3 { shape[0] } else { 1 });
        let finish = |(index, sum): (usize, Complex64)| {
            2.0 * sum - 3.0 * element("c", index % c.iter().product::<usize>(), false)
        };
        let expected: Vec<_> =
            product(batches, [5, 3, 7], false).into_iter().enumerate().map(finish).collect();
        assert_eq!(files.result("<f4", &[2, 5, 3]), expected, "{a:?} {b:?} {c:?}");
    }
}

#[test]
fn c_is_added_unless_beta_is_zero() {
    let files = Files::new();
    for (name, shape) in [("a.npy", [5, 7]), ("b.npy", [7, 3]), ("c.npy", [5, 3])] {
        files.save(name, "<f4", false, &shape);
    }
    for (flags, beta) in [("--c c.npy", 1.0), ("--c c.npy --beta 0", 0.0)] {
        files.run(flags, 0, "Wrote");
        let add = |(index, sum): (usize, Complex64)| sum + beta * element("c", index, false);
        let expected: Vec<_> =
            product([1, 1], [5, 3, 7], false).into_iter().enumerate().map(add).collect();
        assert_eq!(files.result("<f4", &[5, 3]), expected, "{flags}");
    }
}

/// The values are written out, because the checker's reference could share a kernel's mistake.
#[test]
fn an_infinite_real_part_of_c_leaves_the_imaginary_part_alone() {
    let files = Files::new();
    for (name, parts) in
        [("a.npy", [1.0, 2.0]), ("b.npy", [1.0, 0.0]), ("c.npy", [f32::INFINITY, 1.0])]
    {
        files.save_raw(name, 1, "<c8", false, &[1, 1], parts.map(f32::to_le_bytes).as_flattened());
    }
    files.run("--c c.npy --beta 1", 0, "Wrote");
    assert_eq!(files.result("<c8", &[1, 1]), [Complex64::new(f64::INFINITY, 3.0)]);
}

#[test]
fn empty_arrays_multiply() {
    let files = Files::new();
    for [m, n, k] in [[2, 3, 0], [0, 3, 4]] {
        files.save("a.npy", "<f4", false, &[m, k]);
        files.save("b.npy", "<f4", false, &[k, n]);
        files.run("", 0, "Wrote");
        assert_eq!(files.result("<f4", &[m as u64, 3]), vec![Complex64::ZERO; m * n]);
    }
}

#[test]
fn a_result_goes_where_a_link_leads() {
    let files = Files::new();
    let (link, target) = (files.0.path().join("d.npy"), files.0.path().join("target"));
    fs::write(&target, "old").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    files.save("a.npy", "<f4", false, &[5, 7]);
    files.save("b.npy", "<f4", false, &[7, 3]);
    files.run("", 0, "Wrote");
    assert!(link.is_symlink() && fs::read(target).unwrap().starts_with(b"\x93NUMPY"));
}

#[test]
fn a_type_flag_rounds_the_files_to_nearest() {
    let files = Files::new();
    // Halfway between two bf16 values, and the next f32 after it.
    let tie = 1.0 + 1.0 / 256.0f32;
    files.save_raw(
        "a.npy",
        1,
        "<f4",
        false,
        &[2, 1],
        [tie, tie.next_up()].map(f32::to_le_bytes).as_flattened(),
    );
    files.save_raw("b.npy", 1, "<i8", false, &[1, 1], &(-3i64).to_le_bytes());
    files.run("", 2, "A is float32 and B is int64");
    files.run("--type bf16", 0, "Wrote");
    assert_eq!(files.result("<f4", &[2, 1]), [-3.0, -3.0 - 3.0 / 128.0].map(Complex64::from));
    files.run("--type i8", 2, "which i8 cannot");
}

#[test]
fn bad_files_are_named_and_the_old_result_is_kept() {
    let files = Files::new();
    let path = |name| files.0.path().join(name);
    fs::write(path("d.npy"), "kept").unwrap();
    files.save("a.npy", "<f4", false, &[5, 7]);
    files.run("", 2, "b.npy");
    for (descr, shape, bytes, words) in [
        ("<f4", &[6, 3][..], 72, "[5, 7] and [6, 3] cannot be multiplied"),
        ("<f4", &[7], 28, "2-D or 3-D"),
        ("<f4", &[7, 3], 83, "b.npy: it is cut short"),
        ("<f4", &[7, 3], 168, "b.npy: it has 168 bytes of data, and its header describes 84"),
        ("<f4", &[1 << 40, 1 << 40], 4, "b.npy: it is cut short"),
        ("<f8", &[7, 3], 168, "A is float32 and B is float64"),
        ("<U3", &[7, 3], 252, "not a usable number"),
        ("|O", &[7, 3], 9, "not a usable number"),
    ] {
        files.save_raw("b.npy", 1, descr, false, shape, &vec![0; bytes]);
        files.run("", 2, words);
    }
    for (contents, words) in
        [("", "not a whole .npy"), ("1,2\n3,4\n", "not a whole .npy"), ("PK\x03\x04", ".npz")]
    {
        fs::write(path("b.npy"), contents).unwrap();
        files.run("", 2, words);
    }
    files.save("b.npy", "<f4", false, &[7, 3]);
    files.save("c.npy", "<f4", false, &[3, 5]);
    files.run("--beta 1", 2, "without --c");
    files.run("--beta 1 --c c.npy", 2, "does not broadcast");
    files.run("--beta 0 --c c.npy", 2, "does not broadcast");
    assert_eq!(fs::read(path("d.npy")).unwrap(), b"kept");
}

#[test]
fn the_result_does_not_replace_an_input() {
    let files = Files::new();
    for name in ["a.npy", "b.npy", "d.npy"] {
        files.save(name, "<f4", false, &[2, 2]);
    }
    let before = files.result("<f4", &[2, 2]);
    files.run("--c d.npy", 2, "would replace the input");
    assert_eq!(files.result("<f4", &[2, 2]), before);
}

#[test]
fn files_give_the_whole_epilogue() {
    let files = Files::new();
    let shapes: [(_, &[usize]); 8] = [
        ("a.npy", &[5, 7]),
        ("b.npy", &[7, 3]),
        ("gate.npy", &[7, 3]),
        ("p.npy", &[3]),
        ("q.npy", &[]),
        ("r.npy", &[5, 1]),
        ("s.npy", &[1, 3]),
        ("t.npy", &[1]),
    ];
    for (name, shape) in shapes {
        files.save(name, "<f4", name.len() > 5, shape);
    }
    let value = |name, index| element(name, index, false).re;
    let term = |factor, at: usize, scale: f64, bias: f64| {
        let sum: f64 =
            (0..7).map(|l| value("a", at / 3 * 7 + l) * value(factor, l * 3 + at % 3)).sum();
        value("r", at / 3) * scale * sum + bias
    };
    let gate = |at| term("gate", at, value("t", 0), value("q", 0));
    let gated = |at| gate(at).max(0.0) * term("b", at, value("s", at % 3), value("p", at % 3));
    let flags = "--gate gate.npy --bias p.npy --gate-bias q.npy --scale-a r.npy --scale-b s.npy \
                 --gate-scale t.npy --activation relu";
    files.run(&format!("{flags} --aux aux.npy"), 0, "Wrote");
    assert_eq!(
        files.result("<f4", &[5, 3]),
        Vec::from_iter((0..15).map(gated).map(Complex64::from))
    );
    fs::rename(files.0.path().join("aux.npy"), files.0.path().join("d.npy")).unwrap();

    files.run("--aux ./d.npy", 2, "the same file");
    files.run("--aux a.npy", 2, "would replace the input");
    files.run("--gate gate.npy --bias p.npy", 2, "gate_bias");
    files.run("--scale-a p.npy", 2, "scale_a has shape");
    files.run("--gating separate", 2, "cannot be used with");
    assert_eq!(
        files.result("<f4", &[5, 3]),
        Vec::from_iter((0..15).map(gate).map(Complex64::from))
    );
}

#[test]
fn offsets_and_indices_make_a_grouped_product() {
    let files = Files::new();
    files.save("a.npy", "<f4", false, &[2, 1]);
    files.save("b.npy", "<f4", false, &[2, 1, 2]);
    let save = |name, values: &[i64]| {
        files.save_raw(name, 1, "<i8", false, &[values.len()], bytemuck::cast_slice(values))
    };
    save("ends.npy", &[1, 2]);
    save("rows.npy", &[1, 0, 1]);
    save("places.npy", &[2, 0, 1]);
    files.run("--offsets ends.npy --rows rows.npy --out-rows places.npy", 0, "f32 [3, 2]");
    let product = |row, index| (element("a", row, false) * element("b", index, false)).re as f32;
    let expected = [product(0, 2), product(0, 3), 0.0, 0.0, product(1, 0), product(1, 1)];
    let written = fs::read(files.0.path().join("d.npy")).unwrap();
    let last = written[written.len() - size_of_val(&expected)..].as_chunks().0.iter();
    assert_eq!(Vec::from_iter(last.copied().map(f32::from_le_bytes)), expected);

    files.run("--offsets ends.npy --rows places.npy", 2, "bad rows: index 0 is 2");
    files.run("--offsets ends.npy --rows rows.npy --out-rows rows.npy", 2, "bad out_rows");
    save("ends.npy", &[2, 1]);
    files.run("--offsets ends.npy", 2, "bad offsets: end 1 is 1");
}
