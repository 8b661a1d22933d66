//! Compiles AMD kernels and reports what their code shows, as CSV. It fails if one misses a
//! target; docs/amd.md lists them.

#[allow(dead_code, reason = "the tests read more of it")]
mod listing;
mod survey;

use std::{collections::HashMap, process::ExitCode};

use clap::Parser;
use listing::MainLoop;
use macrotile::{
    Arch, Family, Grouping, Kernel, Op, Parameters, Result, Solution, Trans, builtin_catalog,
    generator::Library,
};
use survey::{Compiled, main_targets, random_tiles, survey};

/// What Tensile's tuned assembly has for gfx942's largest f16 tile.
const MOST_OTHERS_EACH: f64 = 0.96;
const MOST_FOR_GUARDS: f64 = 1.15;
/// That tile's grouped main loop over its dense one, in instructions.
const MOST_FOR_GROUPS: f64 = 1.15;
/// Of the main loop's instructions, in the largest tiles of chips without matrix units.
const LEAST_ARITHMETIC_SHARE: f64 = 0.75;
const RANDOM_TILES: usize = 200;
const MOST_SPILLING_SHARE: f64 = 0.05;

#[derive(Parser)]
struct Flags {
    /// Keep only the rows whose architecture and name contain all of these
    words: Vec<String>,
    /// Keep only one row in this many
    #[arg(long, default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Take the built-in kernels' gated twins
    #[arg(long)]
    gated: bool,
    /// Take their grouped twins
    #[arg(long)]
    grouped: bool,
    /// Take the quantised kernels of layers, which are TN
    #[arg(long)]
    quantised: bool,
    /// Take 200 random tiles from this seed, in place of the built-in kernels
    #[arg(long, value_name = "SEED")]
    random: Option<u64>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// What the targets need of one kernel.
struct Row {
    label: String,
    arch: Arch,
    kernel: Kernel,
    spills: bool,
    main_loop: Option<MainLoop>,
    faults: Vec<String>,
}

fn built_in_kernels(flags: &Flags) -> Result<Vec<(Arch, Kernel)>> {
    let families = Family::all().flat_map(Family::variants).filter(|family| {
        family.gating.is_none() != flags.gated
            && family.grouping.is_none() != flags.grouped
            && family.is_quantised() == flags.quantised
            && (!flags.quantised || family.trans == Trans(Op::T, Op::N))
    });
    let families = Vec::from_iter(families);
    let mut kernels = Vec::new();
    for arch in main_targets().chain(Arch::OTHER_AMD) {
        let library = Library::for_families(arch.into(), builtin_catalog(arch)?, &families);
        kernels.extend(library.kernels().iter().map(|kernel| (arch, kernel.clone())));
    }
    Ok(kernels)
}

fn print_row(compiled: Compiled) -> Row {
    let Compiled { arch, kernel, resources, listing, .. } = &compiled;
    let (label, main_loop) = (compiled.label(), listing.main_loop());
    let loop_columns = main_loop.as_ref().map_or(",,,".into(), |trip| {
        let cover = (trip.covering as f64 / trip.arithmetic as f64).min(1.0);
        format!("{},{},{:.3},{cover:.2}", listing.unit(), trip.arithmetic, trip.others_each())
    });
    let waves = arch.waves_per_simd(kernel.footprint(), resources.registers);
    println!(
        "{label},{},{},{waves},{},{loop_columns}",
        resources.registers, resources.lds_bytes, resources.spills
    );
    Row {
        label,
        arch: *arch,
        kernel: kernel.clone(),
        spills: resources.spills > 0,
        main_loop,
        faults: compiled.faults(),
    }
}

fn missed_loop_targets(rows: &[Row]) -> Vec<String> {
    let others_each = |row: &Row| row.main_loop.as_ref().map_or(f64::MAX, MainLoop::others_each);
    let by_label: HashMap<_, _> = rows.iter().map(|row| (row.label.as_str(), row)).collect();
    let misses = |row: &&Row| {
        let is = |arch: &str, input: &str, tile: &str| {
            row.label.starts_with(&format!("{arch},macrotile_{input}_{input}_"))
                && row.label.contains(tile)
        };
        if is("gfx942", "f16", "256x256x64") {
            let exact = by_label.get(&*row.label.replace("guarded", "exact")).unwrap_or(row);
            return others_each(row) > MOST_OTHERS_EACH.min(MOST_FOR_GUARDS * others_each(exact));
        }
        let is_largest = |arch| is(arch, "f16", "128x128") || is(arch, "f32", "128x128");
        ["gfx906", "gfx1030"].into_iter().any(is_largest)
            && row
                .main_loop
                .as_ref()
                .is_none_or(|it| it.arithmetic_share() < LEAST_ARITHMETIC_SHARE)
    };
    let describe = |row: &Row| format!("{} has {:.3} others each", row.label, others_each(row));
    rows.iter().filter(misses).map(describe).collect()
}

/// Holds the grouped twins of gfx942's largest f16 tile to its exact-fit dense kernel.
fn missed_group_targets(rows: &[Row]) -> Vec<String> {
    let miss = |row: &Row| {
        let is_largest =
            row.label.starts_with("gfx942,macrotile_f16_f16_") && row.label.contains("256x256x64");
        let grouped = row.kernel.solution().filter(|_| is_largest)?;
        let exact = Parameters { guarded: Some(false), ..grouped.parameters };
        let dense = Solution::new(row.arch, grouped.family.with_grouping(Grouping::None), &exact);
        let dense =
            [(row.arch, Kernel::Gemm(dense.expect("a grouped tile has a dense twin").into()))];
        let dense = survey(&dense, |compiled| compiled.listing.main_loop()).remove(0);
        let [own, dense] =
            [&row.main_loop, &dense].map(|trip| trip.as_ref().map_or(0, MainLoop::instructions));
        let text = format!("{} has {own} instructions in its main loop, for {dense}", row.label);
        if own > 0 && own as f64 <= MOST_FOR_GROUPS * dense as f64 {
            eprintln!("{text}");
            return None;
        }
        Some(format!("{text}, which misses the target"))
    };
    rows.iter().filter_map(miss).collect()
}

fn main() -> Result<ExitCode> {
    let flags = Flags::parse();
    let kernels = match flags.random {
        Some(seed) => random_tiles(seed, RANDOM_TILES),
        None => built_in_kernels(&flags)?,
    };
    let wanted = kernels.into_iter().filter(|(arch, kernel)| {
        let label = format!("{arch},{}", kernel.name());
        flags.words.iter().all(|word| label.contains(word))
    });
    println!(
        "arch,kernel,registers,lds_bytes,waves_per_simd,spills,unit,arithmetic,others_each,load_cover"
    );
    let rows = survey(&Vec::from_iter(wanted.step_by(flags.every.get())), print_row);

    let mut misses = Vec::from_iter(rows.iter().flat_map(|row| row.faults.clone()));
    let spilling = Vec::from_iter(rows.iter().filter(|row| row.spills));
    eprintln!("{} of {} kernels spill", spilling.len(), rows.len());
    let allowed = if flags.random.is_some() { MOST_SPILLING_SHARE } else { 0.0 };
    if spilling.len() as f64 > allowed * rows.len() as f64 {
        misses.extend(spilling.iter().map(|row| format!("{} spills", row.label)));
    }
    if flags.random.is_none() && !flags.gated {
        misses.extend(if flags.grouped {
            missed_group_targets(&rows)
        } else {
            missed_loop_targets(&rows)
        });
    }
    misses.iter().for_each(|miss| eprintln!("{miss}"));
    Ok(ExitCode::from(u8::from(!misses.is_empty())))
}
