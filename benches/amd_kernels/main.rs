//! Compiles every shipped AMD kernel and reports what its disassembly shows, as CSV. It fails if
//! one spills, or if gfx942's largest f16 tile misses its targets. Arguments keep only the rows
//! whose architecture and name contain them all.

mod listing;

use std::{collections::HashMap, env, process::ExitCode};

use listing::Listing;
use macrotile::{
    Arch, Family, Kernel, KernelSource, Result, Store, Target, builtin_catalog,
    generator::{Jit, Library},
};
use rayon::prelude::*;

const LARGEST: &str = "256x256x64";
/// What Tensile's tuned assembly has for that tile.
const MOST_OTHERS_EACH: f64 = 0.96;
const MOST_FOR_GUARDS: f64 = 1.15;

fn main() -> Result<ExitCode> {
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let (jit, families) = (Jit::new(Store::cache()), Vec::from_iter(Family::all()));
    let (mut misses, mut largest) = (Vec::new(), HashMap::new());
    println!(
        "arch,kernel,registers,lds_bytes,waves_per_simd,spills,unit,arithmetic,others_each,load_cover"
    );
    for arch in Arch::SHIPPED.into_iter().filter(|arch| arch.is_amd()) {
        let target = Target { arch, emulated: false };
        let library = Library::for_families(target, builtin_catalog(arch)?, &families);
        let label = |kernel: &Kernel| format!("{arch},{}", kernel.name());
        let wanted = |kernel: &&Kernel| words.iter().all(|word| label(kernel).contains(word));
        let examine = |kernel| Ok((label(kernel), Listing::new(&jit.code(kernel, target)?.bytes)));
        let listings = library.kernels().par_iter().with_max_len(1).filter(wanted).map(examine);
        for (label, listing) in listings.collect::<Result<Vec<_>>>()? {
            let main_loop = listing.main_loop();
            let loop_columns = main_loop.as_ref().map_or(",,,".into(), |trip| {
                let unit = if listing.uses_matrix_units() { "matrix" } else { "fma" };
                let cover = (trip.covering as f64 / trip.arithmetic as f64).min(1.0);
                format!("{unit},{},{:.3},{cover:.2}", trip.arithmetic, trip.others_each())
            });
            println!(
                "{label},{},{},{},{},{loop_columns}",
                listing.number("vgpr_count"),
                listing.number("group_segment_fixed_size"),
                listing.waves_per_simd(arch),
                listing.spills(),
            );
            misses.extend((listing.spills() > 0).then(|| format!("{label} spills")));
            if label.starts_with("gfx942,macrotile_f16_f16") && label.contains(LARGEST) {
                largest.insert(label, main_loop.map_or(f64::INFINITY, |trip| trip.others_each()));
            }
        }
    }
    for (label, &others) in &largest {
        let exact = largest.get(&label.replace("guarded", "exact")).unwrap_or(&others);
        if others > MOST_OTHERS_EACH || others > MOST_FOR_GUARDS * exact {
            misses.push(format!("{label} has {others:.3} others each, and {exact:.3} unguarded"));
        }
    }
    misses.iter().for_each(|miss| eprintln!("{miss}"));
    Ok(ExitCode::from(u8::from(!misses.is_empty())))
}
