//! The modelled costs, beside the tiles that won rocBLAS's tuning on gfx942.

use std::{fs, sync::Arc};

use macrotile::{Arch, DType, Problem, Solution, Split, Trans};

use crate::selector;

fn pick(selector: &macrotile::Selector, sizes: [u64; 3]) -> Arc<Solution> {
    let problem = Problem::new(DType::F16, Default::default(), sizes);
    selector.select(&problem, u64::MAX).unwrap().0.candidate.solution.clone()
}

#[test]
fn the_tile_follows_the_shape_on_every_architecture() {
    for arch in Arch::SHIPPED.into_iter().filter(|arch| arch.is_amd()) {
        let selector = selector(arch);
        let [large, odd, skinny, deep] =
            [[8192, 8192, 8192], [8191, 8191, 8191], [16384, 16, 4096], [64, 64, 65536]]
                .map(|sizes| pick(&selector, sizes));
        assert!(large.tile[0] * large.tile[1] >= 128 * 128, "{}", large.name);
        assert!(odd.tile[0] * odd.tile[1] >= 128 * 128, "{}", odd.name);
        assert_eq!(skinny.tile[1], 16, "{}", skinny.name);
        assert_eq!(deep.split, Split::Stream, "{}", deep.name);
    }
}

#[test]
#[ignore = "reads ../shared"]
fn picks_are_near_the_shared_tensile_picks() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/tensile/gfx942-picks.csv");
    let (text, selector) = (fs::read_to_string(path).unwrap(), selector(Arch::GFX942));
    let (mut rows, mut agreeing) = (0, [0; 4]);
    // The model was fitted to the other half of the rows.
    for line in text.lines().skip(2).step_by(2) {
        let row: Vec<u64> = line.split(',').skip(3).take(8).map(|x| x.parse().unwrap()).collect();
        let [m, n, k, _, tile_m, tile_n, _, split_k] = row[..] else { panic!("{line}") };
        let ours = pick(&selector, [m, n, k]);
        let ratio = |x: u64, y: u64| x.max(y) as f64 / x.min(y) as f64;
        let [our_m, our_n, _] = ours.tile.map(u64::from);
        let tests = [
            (our_m, our_n) == (tile_m, tile_n),
            ratio(our_m * our_n, tile_m * tile_n) <= 2.0,
            ratio(our_m, tile_m).max(ratio(our_n, tile_n)) <= 2.0,
            (ours.split != Split::None) == (split_k > 1),
        ];
        rows += 1;
        agreeing.iter_mut().zip(tests).for_each(|(count, agrees)| *count += u32::from(agrees));
    }
    let [same, area, sides, split] = agreeing.map(|count| 100 * count / rows);
    println!(
        "Of {rows} sizes: the same m x n tile {same}%, area within 2x {area}%, \
         both sides within 2x {sides}%, the same choice to divide k or not {split}%"
    );
    assert!(same >= 40 && area >= 80 && sides >= 80 && split >= 90);
}

#[test]
fn a_large_problem_of_a_family_without_tiles_gets_the_matrix_units() {
    let selector = selector(Arch::GFX942);
    let pick = |sizes| {
        let problem = Problem::new(DType::F8E4M3, Trans::default(), sizes);
        selector.select(&problem, u64::MAX).unwrap().0.candidate.solution.clone()
    };
    assert!(pick([4096, 2048, 4096]).is_edge_kernel());
    assert!(pick([1, 1, 1 << 22]).is_thin());
}
