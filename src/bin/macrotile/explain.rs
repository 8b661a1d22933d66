//! `macrotile explain`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use macrotile::{Activation, DType, Error, Trans, WeightFormat};

use crate::progress::say;

#[derive(Args)]
pub struct Flags {
    /// A solution's name, a kernel's symbol as a profiler shows it, or a kernel's file
    name: String,
}

/// The parts that a name can have after its types, and what each means. A `#` stands for a number.
const PARTS: &[(&str, &str)] = &[
    ("#x#x#", "macro_tile: a block covers # rows and # columns of D, and # of k at a time"),
    ("tma", "main_loop: Hopper's, which loads by TMA"),
    ("thin", "main_loop: the thin one, where that tile is a single thread's"),
    ("ifma", "instruction: the staged loop, on fused multiply-adds"),
    ("i#x#x#", "instruction: the staged loop, on the #x#x# matrix instruction"),
    ("w#x#", "waves: # along m and # along n multiply"),
    ("w#", "waves: # in a block"),
    ("c#x#", "cluster: # by # blocks share their loads"),
    ("ck#", "cluster_k: # blocks take turns along k, and add their sums in shared memory"),
    ("v#x#", "vector_width: a global load takes # of A's elements, or # of B's"),
    ("v#", "vector_width: a thread takes # consecutive elements at a time"),
    ("s#", "stages: LDS holds # of the tiles along k at once"),
    ("o#", "occupancy: at least # of its blocks fit on a compute unit"),
    ("rt", "register_transpose: one operand is transposed in registers, and needs no repack"),
    ("linear", "swizzle: off, so LDS addresses are not permuted"),
    ("exact", "guarded: false, so m, n and k must be multiples of the tile"),
    ("guarded", "guarded: true, so tiles may overhang the matrices"),
    ("any", "the edge kernel, which takes any size, stride and alignment"),
    ("sliced", "it multiplies bf16 slices of the factors, and adds their products"),
    ("mixed", "B is the other 8-bit float: e5m2 with e4m3, or the reverse"),
    ("blocks", "quantisation: A and B have a scale for each block of k"),
    ("gated", "half of the tile's rows are a gate's"),
    ("interleaved", "the gate's rows alternate with A's"),
    ("groupsm", "grouping: m is cut into groups, each with its own B"),
    ("groupsn", "grouping: n is cut into groups, each with its own A"),
    ("groupsk", "grouping: k is cut into groups, each with its own D"),
    ("gathered", "grouping: n is cut into groups, and B's columns are taken by index"),
    ("split#", "split_k: each tile's k is cut into # slices, which a reduction adds"),
    ("stream", "stream_k: the last, partial wave of tiles is shared among all blocks"),
    ("prefetch#", "prefetch: # tiles go into the cache while the previous kernel runs"),
    ("bandn#", "tile_order: blocks walk bands # tiles wide along n"),
    ("bandm#", "tile_order: blocks walk bands # tiles wide along m"),
    ("of#x#x#", "multiples: m, n and k must be multiples of #, # and #"),
    ("min#x#x#", "min_size: m, n and k must be at least #, # and #"),
    ("max#x#x#", "max_size: m, n and k must be at most #, # and #"),
    ("vectors", "a bias by columns, and scales by rows or columns, are compiled in"),
    ("aux", "the store of aux, the activation's argument, is compiled in"),
];

pub fn run(flags: &Flags) -> Result<()> {
    let lines = explain(&flags.name).map_err(|rule| Error::argument("name", rule))?;
    let width = lines.iter().map(|(part, _)| part.len()).max().unwrap_or(0);
    for (part, meaning) in lines {
        say!("{part:width$}  {meaning}")?;
    }
    Ok(())
}

/// Each part of a name, with its meaning.
fn explain(given: &str) -> Result<Vec<(String, String)>, String> {
    let file = Path::new(given).file_name().and_then(|file| file.to_str()).unwrap_or(given);
    let stem = file.split('.').next().unwrap_or(file);
    let name = stem.strip_prefix("macrotile_").unwrap_or(stem);
    let whole = |meaning: &str| Ok(vec![(name.to_owned(), meaning.to_owned())]);
    if name == "repack" {
        return whole("copies A or B into workspace, aligned or transposed as the main loop needs");
    } else if name.starts_with("slice_") {
        return whole("cuts A and B into the bf16 slices that a sliced kernel multiplies");
    } else if name.starts_with("reduce_") {
        return whole("adds the partial sums of split_k or stream_k, and applies the epilogue");
    }
    let no_name =
        || format!("{given:?} is no kernel's name, which starts as in f16_f32_TN_64x64x32");
    let parts = Vec::from_iter(name.split('_'));
    let (&[input, output, trans], mut rest) = parts.split_first_chunk().ok_or_else(no_name)?;
    let is_type = |text: &str| text.parse::<DType>().is_ok();
    if !is_type(input) || !is_type(output) || trans.parse::<Trans>().is_err() {
        return Err(no_name());
    }
    let mut lines = vec![
        (input.into(), "type: that of A and B".into()),
        (output.into(), "output: the type of C and D".into()),
        (trans.into(), "trans: the operations on A and B, which are column-major".into()),
    ];
    while let [first, ..] = rest {
        // The name of an activation or a format may have an underscore of its own.
        let known = |count| {
            let part = rest.get(..count)?.join("_");
            Some((count, meaning(&part)?, part))
        };
        let (count, meaning, part) = known(2)
            .or_else(|| known(1))
            .ok_or_else(|| format!("no kernel's name has the part {first:?}"))?;
        lines.push((part, meaning));
        rest = &rest[count..];
    }
    Ok(lines)
}

fn meaning(part: &str) -> Option<String> {
    if let Ok(activation) = part.parse::<Activation>() {
        return Some(format!("the activation {activation} is compiled in"));
    }
    if let Ok(format) = part.parse::<WeightFormat>() {
        return Some(format!("quantisation: A is packed as {format}"));
    }
    let is_digit = |letter: char| letter.is_ascii_digit();
    let mut pattern = Vec::from_iter(part.replace(is_digit, "#").chars());
    pattern.dedup_by(|x, y| *x == '#' && *y == '#');
    let (_, text) = PARTS.iter().find(|(known, _)| known.chars().eq(pattern.iter().copied()))?;
    let numbers = part.split(|letter| !is_digit(letter)).filter(|number| !number.is_empty());
    Some(numbers.fold((*text).to_owned(), |text, number| text.replacen('#', number, 1)))
}

#[cfg(test)]
mod tests {
    use macrotile::{Arch, Family, Fusion, Kernel, Selector};

    use super::*;

    #[test]
    fn every_built_in_name_is_explained() {
        let fusion = Fusion { activation: Activation::GeluErf, aux: true, vectors: true };
        for arch in Arch::SHIPPED {
            let catalog = macrotile::builtin_catalog(arch).unwrap();
            let selector = Selector::new(arch, arch.limits(), catalog);
            let families = Family::all().flat_map(Family::variants);
            for candidate in families.flat_map(|family| selector.candidates(family)) {
                let solution = &candidate.solution;
                let kernels = [Kernel::Fused(solution.clone(), fusion), Kernel::reduce(solution)];
                for name in [solution.name.clone(), kernels[0].name(), kernels[1].name()] {
                    let lines = explain(&name).expect(&name);
                    assert!(lines.iter().all(|(_, meaning)| !meaning.contains('#')), "{name}");
                }
            }
        }
    }
}
