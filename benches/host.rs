//! A square f64 product of pageable host matrices under a cap on device memory, beside cuBLASXt.
//!
//! `cargo bench --bench host [-- SIDE [CAP_BYTES]]`

use std::{
    env,
    error::Error,
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use macrotile::{Device, DeviceId, HostGemm, Shape, Tiling, View, backend::open_library};
use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Small integers, so that every sum is exact.
struct Matrices {
    side: usize,
    a: Vec<f64>,
    b: Vec<f64>,
    c: Vec<f64>,
}

fn main() -> Result<()> {
    let mut numbers = env::args().skip(1).filter(|word| word != "--bench").map(|word| word.parse());
    let side = numbers.next().unwrap_or(Ok(16384))?;
    let cap = numbers.next().unwrap_or(Ok(2_000_000_000))?;
    let context = macrotile::open(DeviceId::from_env()?.unwrap_or_default())?;
    let device = context.device().clone();
    println!("f64 {side}^3 on {}, within {cap} bytes", device.info().name);
    let [a, b, c] = [1, 2, 3].map(|seed| integers(side * side, seed));
    let mut matrices = Matrices { side, a, b, c };

    let mut host = HostGemm::new(context, Tiling { memory_limit: Some(cap), ..Tiling::default() })?;
    let mut ours = |Matrices { a, b, c, .. }: &mut Matrices| {
        let shape = Shape::column_major(side, side);
        Ok(host.run(
            1.0,
            View::host(a, shape)?,
            View::host(b, shape)?,
            0.0,
            View::host_mut(c, shape)?,
        )?)
    };
    println!("Macrotile, first call: {:.3} s", matrices.time(1, &mut ours)?);
    let seconds = matrices.time(3, &mut ours)?;
    println!("Macrotile: {seconds:.3} s in {} bytes", host.device_bytes());
    drop(host);

    let peer = best_of_cublas_xt(&device, &mut matrices, cap)?;
    println!("cuBLASXt's best over ours: {peer:.3} s / {seconds:.3} s = {:.2}", peer / seconds);
    Ok(())
}

fn integers(count: usize, seed: u64) -> Vec<f64> {
    let hash = |index: u64| (index ^ seed << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count)
        .into_par_iter()
        .map(|index| (hash(hash(index as u64) >> 20) >> 60) as f64 - 8.0)
        .collect()
}

impl Matrices {
    /// The shortest of some runs, each of them checked.
    fn time(
        &mut self,
        runs: usize,
        mut multiply: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<f64> {
        let probe: Vec<_> = integers(self.side, 4).iter().map(|value| value + 9.0).collect();
        let expected = times(&self.a, &times(&self.b, &probe));
        let mut best = f64::INFINITY;
        for _ in 0..runs {
            self.c.par_chunks_mut(self.side).for_each(|column| column.fill(f64::NAN));
            let start = Instant::now();
            multiply(self)?;
            best = best.min(start.elapsed().as_secs_f64());
            // The probe has no zeros, so any one wrong element shows.
            if times(&self.c, &probe) != expected {
                return Err("the result is wrong".into());
            }
        }
        Ok(best)
    }
}

fn times(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    let zeros = || vec![0.0; vector.len()];
    let add = |mut sum: Vec<f64>, column: &[f64], factor: f64| {
        sum.iter_mut().zip(column).for_each(|(sum, value)| *sum += value * factor);
        sum
    };
    let columns = matrix.par_chunks(vector.len()).zip(vector).with_min_len(256);
    let sums = columns.fold(zeros, |sum, (column, &factor)| add(sum, column, factor));
    sums.reduce(zeros, |sum, other| add(sum, &other, 1.0))
}

/// Tries ever larger blocks until one breaks the cap, then lets it pin the matrices as well.
fn best_of_cublas_xt(device: &Device, matrices: &mut Matrices, cap: usize) -> Result<f64> {
    let xt = CublasXt::open(device)?;
    // What it allocates once for itself is not held against it.
    let mut small =
        Matrices { side: 256, a: vec![0.0; 1 << 16], b: vec![0.0; 1 << 16], c: vec![0.0; 1 << 16] };
    xt.multiply(&mut small, 128, false)?;
    let free = device.backend().free_bytes()?;
    let mut best: Option<(f64, usize)> = None;
    for block in [8, 6, 4, 3, 2].map(|parts| matrices.side.div_ceil(parts).next_multiple_of(32)) {
        let least_free = least_free_during(device, || xt.multiply(matrices, block, false))?;
        let bytes = free.saturating_sub(least_free);
        if bytes > cap {
            println!("cuBLASXt, block {block}: {bytes} bytes, over the cap");
            break;
        }
        let seconds = matrices.time(1, |matrices| xt.multiply(matrices, block, false))?;
        println!("cuBLASXt, block {block}: {seconds:.3} s in {bytes} bytes");
        best = Some(best.filter(|best| best.0 < seconds).unwrap_or((seconds, block)));
    }
    let (seconds, block) = best.ok_or("no block size of cuBLASXt fits the cap")?;
    let pinned = matrices.time(2, |matrices| xt.multiply(matrices, block, true));
    let pinned = pinned
        .inspect_err(|error| println!("cuBLASXt cannot pin: {error}"))
        .unwrap_or(f64::INFINITY);
    println!("cuBLASXt, block {block}, pinning the matrices itself: {pinned:.3} s");
    Ok(seconds.min(pinned))
}

fn least_free_during(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut least = usize::MAX;
            while !done.load(Ordering::Relaxed) {
                least = least.min(device.backend().free_bytes().unwrap_or(least));
                thread::sleep(Duration::from_millis(20));
            }
            least
        });
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        outcome.map(|()| watcher.join().unwrap())
    })
}

type Setter = unsafe extern "C" fn(usize, c_int) -> c_int;
#[rustfmt::skip]
type Dgemm = unsafe extern "C" fn(
    usize, c_int, c_int, usize, usize, usize, &f64, *const f64, usize, *const f64, usize, &f64, *mut f64, usize,
) -> c_int;

struct CublasXt {
    handle: usize,
    set_block: Setter,
    set_pinning: Setter,
    dgemm: Dgemm,
}

fn check(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(format!("cuBLASXt returned {status}").into()) }
}

impl CublasXt {
    fn open(device: &Device) -> Result<Self> {
        let ordinal = device
            .info()
            .id
            .strip_prefix("cuda:")
            .ok_or("cuBLASXt needs a CUDA device")?
            .parse()?;
        let directories = ["", "/usr/local/cuda/lib64/"];
        let names = directories
            .map(|directory| [13, 12].map(|major| format!("{directory}libcublas.so.{major}")));
        let library = open_library(names.as_flattened())?;
        // SAFETY: the signatures are those of cublasXt.h.
        unsafe {
            let create =
                library.get::<unsafe extern "C" fn(&mut usize) -> c_int>("cublasXtCreate")?;
            let select = library.get::<unsafe extern "C" fn(usize, c_int, &c_int) -> c_int>(
                "cublasXtDeviceSelect",
            )?;
            let mut handle = 0;
            check(create(&mut handle))?;
            check(select(handle, 1, &ordinal))?;
            Ok(Self {
                handle,
                set_block: *library.get("cublasXtSetBlockDim")?,
                set_pinning: *library.get("cublasXtSetPinningMemMode")?,
                dgemm: *library.get("cublasXtDgemm")?,
            })
        }
    }

    fn multiply(&self, matrices: &mut Matrices, block: usize, pin: bool) -> Result<()> {
        let (n, a, b, c) =
            (matrices.side, matrices.a.as_ptr(), matrices.b.as_ptr(), matrices.c.as_mut_ptr());
        // SAFETY: each matrix has n x n elements, and the call returns when C is complete.
        unsafe {
            check((self.set_block)(self.handle, block as c_int))?;
            check((self.set_pinning)(self.handle, pin.into()))?;
            check((self.dgemm)(self.handle, 0, 0, n, n, n, &1.0, a, n, b, n, &0.0, c, n))
        }
    }
}
