//! `MACROTILE_TRACE`.

use std::{fs, path::Path, process, thread};

use macrotile::{
    Activation, Arch, Axis, BiasVector, Cut, DType, DeviceId, Gating, Groups, Matrix, Operands,
    Problem, Scaling, Trans, Workspace,
    formats::{Source, read_problems},
};

use crate::{child, directory, is_child, text};

/// Four threads each make 25 calls through one cached plan, and one with beta.
fn launch_some() {
    let context = macrotile::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
    let problem = Problem::new(DType::F32, Trans::default(), [5, 6, 7]);
    let work = || {
        let (device, plan) = (context.device(), context.plan(&problem, 0).unwrap());
        let (stream, buffers) =
            (device.stream().unwrap(), [0; 3].map(|_| device.alloc(256).unwrap()));
        let [a, b, d] = buffers.each_ref().map(|buffer| buffer.address());
        let operands = Operands::new(a, b, d);
        let with_beta = Operands { beta: 0.5.into(), ..operands };
        // SAFETY: each buffer holds its matrix, and outlives the wait.
        unsafe {
            (0..25).for_each(|_| plan.launch(&operands, Workspace::NONE, stream.raw()).unwrap());
            context.gemm(&problem, &with_beta, Workspace::NONE, stream.raw()).unwrap();
        }
        stream.synchronize().unwrap();
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
}

fn counts(trace: &Path) -> Vec<(String, f64, u64)> {
    let rows = read_problems(trace).unwrap().into_iter();
    rows.map(|row| (row.problem.to_string(), row.beta.re, row.count)).collect()
}

#[test]
fn threads_and_processes_add_up_in_one_file() {
    if is_child() {
        return launch_some();
    }
    let directory = directory(&[]);
    let trace = directory.path().join("calls.csv");
    let run = || {
        text(
            child("trace::threads_and_processes_add_up_in_one_file").env("MACROTILE_TRACE", &trace),
            0,
        )
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(run))));
    let problem = "f32 NN 5x6x7".to_owned();
    assert_eq!(counts(&trace), [(problem.clone(), 0.0, 300), (problem, 1.0, 12)]);
}

#[test]
fn a_process_that_dies_leaves_every_problem() {
    if is_child() {
        launch_some();
        let _ = process::Command::new("sh").args(["-c", "kill -9 $PPID"]).status();
    }
    let directory = directory(&[]);
    let trace = directory.path().join("calls.csv");
    let mut child = child("trace::a_process_that_dies_leaves_every_problem");
    assert_eq!(child.env("MACROTILE_TRACE", &trace).output().unwrap().status.code(), None);
    assert_eq!(counts(&trace).iter().map(|row| row.2).collect::<Vec<_>>(), [64, 4]);
}

#[test]
fn another_file_is_left_as_it_is() {
    let directory = directory(&[("list.csv", "m,n,k\n1,2,3\n")]);
    let list = directory.path().join("list.csv");
    let mut child = child("trace::threads_and_processes_add_up_in_one_file");
    let output = child.env("MACROTILE_TRACE", &list).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("not a Macrotile trace"),
        "{output:?}"
    );
    assert_eq!(fs::read_to_string(list).unwrap(), "m,n,k\n1,2,3\n");
}

#[test]
fn a_run_after_a_full_disk_starts_on_a_new_line() {
    let directory = directory(&[]);
    let trace = directory.path().join("calls.csv");
    let run = || {
        let mut child = child("trace::threads_and_processes_add_up_in_one_file");
        text(child.env("MACROTILE_TRACE", &trace), 0);
        fs::read_to_string(&trace).unwrap()
    };
    let whole = run();
    let (header, rows) = whole.split_at(whole.find('\n').unwrap() + 1);
    let cut_row = format!("{header}{}", &rows[..9]);
    for (cut, start) in [(&*cut_row, format!("{cut_row}\nf32")), (&header[..9], header.into())] {
        fs::write(&trace, cut).unwrap();
        assert!(run().starts_with(&start), "{cut}");
    }
}

/// One call with every part of an epilogue that goes with a gate.
fn gated_problem() -> Problem {
    let mut problem =
        Problem::new(DType::F32, Trans::default(), [5, 6, 7]).with_gating(Gating::Separate);
    problem.epilogue.bias = Some(BiasVector { axis: Axis::Column, dtype: DType::F32 });
    problem.epilogue.activation = Activation::Silu;
    problem.epilogue.aux = Some(problem.d);
    (problem.a.scaling, problem.b.scaling) = (Scaling::Vector, Scaling::Tensor);
    problem.with_ld(Matrix::Gate, 8).with_ld(Matrix::Aux, 9)
}

fn launch_gated() {
    let context = macrotile::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
    let (device, stream) = (context.device(), context.device().stream().unwrap());
    let buffers = [0; 4].map(|_| device.alloc(256).unwrap());
    let [input, d, aux, vector] = buffers.each_ref().map(|buffer| buffer.address());
    let mut operands = Operands { gate: input, aux, ..Operands::new(input, input, d) };
    [operands.bias, operands.gate_bias] = [vector; 2];
    [operands.scale_a, operands.scale_b, operands.gate_scale] = [vector; 3];
    // SAFETY: each buffer holds its operands, and outlives the wait.
    unsafe { context.gemm(&gated_problem(), &operands, Workspace::NONE, stream.raw()).unwrap() };
    stream.synchronize().unwrap();
}

#[test]
fn an_epilogue_is_recorded_even_after_rows_that_have_no_columns_for_it() {
    if is_child() {
        return launch_gated();
    }
    let header = "type,output,trans_a,trans_b,m,n,k,batch,batching,lda,ldb,ldc,ldd,\
                  stride_a,stride_b,stride_c,stride_d,beta,count\n";
    let earlier = format!("{header}f16,f16,N,N,2,2,2,1,single,2,2,2,2,4,4,4,4,0,3\nf16,f1");
    for (start, earlier_rows) in [("", 0), (&header[..header.len() - 3], 0), (&earlier, 1)] {
        let directory = directory(&[("calls.csv", start)]);
        let trace = directory.path().join("calls.csv");
        let test = "trace::an_epilogue_is_recorded_even_after_rows_that_have_no_columns_for_it";
        for _ in 0..2 {
            text(child(test).env("MACROTILE_TRACE", &trace), 0);
        }
        let rows = read_problems(&trace).unwrap();
        let recorded =
            Vec::from_iter(rows[earlier_rows..].iter().map(|row| (row.problem, row.count)));
        assert_eq!(recorded, [(gated_problem(), 2)], "{start}");

        let whole = fs::read_to_string(&trace).unwrap();
        assert!(whole.starts_with(start));
        // A row that lost any of its epilogue is not taken for a plainer call.
        let last_row = whole.trim_end().rfind('\n').unwrap() + 1;
        for end in last_row + 1..whole.len() - 2 {
            let cut = format!("{}\n", &whole[..end]);
            let found = Source::new("cut", cut.as_bytes()).contents(None).unwrap().solutions;
            assert_eq!(found.problems[earlier_rows..].iter().map(|row| row.count).sum::<u64>(), 1);
        }
    }
}

#[test]
fn groups_are_recorded_even_after_rows_that_have_no_columns_for_them() {
    let groups =
        Groups { gather_from: Some(6), scatter: true, bias_stride: 3, ..Groups::new(Cut::N) };
    let problem = Problem::new(DType::F32, Trans::default(), [5, 6, 7]).with_groups(groups, 1);
    if is_child() {
        let context = macrotile::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
        let (device, stream) = (context.device(), context.device().stream().unwrap());
        let buffers = [0; 2].map(|_| device.alloc(256).unwrap());
        let [input, d] = buffers.each_ref().map(|buffer| buffer.address());
        let operands = Operands {
            ends: input,
            gather: input,
            scatter: input,
            ..Operands::new(input, input, d)
        };
        // SAFETY: each buffer holds its operands and outlives the wait, and any indices are safe.
        unsafe { context.gemm(&problem, &operands, Workspace::NONE, stream.raw()).unwrap() };
        return stream.synchronize().unwrap();
    }
    let earlier = "type,output,trans_a,trans_b,m,n,k,batch,batching,lda,ldb,ldc,ldd,\
                   stride_a,stride_b,stride_c,stride_d,beta,count\n\
                   f16,f16,N,N,2,2,2,1,single,2,2,2,2,4,4,4,4,0,3\n";
    let directory = directory(&[("calls.csv", earlier)]);
    let trace = directory.path().join("calls.csv");
    let test = "trace::groups_are_recorded_even_after_rows_that_have_no_columns_for_them";
    for _ in 0..2 {
        text(child(test).env("MACROTILE_TRACE", &trace), 0);
    }
    let rows = counts(&trace);
    assert_eq!(rows, [("f16 NN 2x2x2".into(), 0.0, 3), (problem.to_string(), 0.0, 2)]);
    assert_eq!(read_problems(&trace).unwrap()[1].problem, problem);
}

#[test]
fn packed_weights_and_mixed_types_are_recorded() {
    let layer = |input| Problem::new(input, "TN".parse().unwrap(), [2, 3, 40]);
    let mut mixed = layer(DType::F8E4M3);
    (mixed.b.dtype, mixed.a.scaling, mixed.b.scaling) =
        (DType::F8E5M2, Scaling::Block1x128, Scaling::Block128x128);
    let problems = [layer(DType::F16).with_packing("int8_g32".parse().unwrap()), mixed];
    if is_child() {
        let context = macrotile::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
        let (device, stream) = (context.device(), context.device().stream().unwrap());
        let buffers = [0; 2].map(|_| device.alloc(256).unwrap());
        let [input, d] = buffers.each_ref().map(|buffer| buffer.address());
        for (problem, scale) in problems.iter().zip([0, input]) {
            let operands =
                Operands { scale_a: scale, scale_b: scale, ..Operands::new(input, input, d) };
            // SAFETY: each buffer holds its operands, and outlives the wait.
            unsafe { context.gemm(problem, &operands, Workspace::NONE, stream.raw()).unwrap() };
        }
        return stream.synchronize().unwrap();
    }
    let directory = directory(&[]);
    let trace = directory.path().join("calls.csv");
    text(
        child("trace::packed_weights_and_mixed_types_are_recorded").env("MACROTILE_TRACE", &trace),
        0,
    );
    assert_eq!(
        Vec::from_iter(read_problems(&trace).unwrap().iter().map(|row| row.problem)),
        problems
    );
}
