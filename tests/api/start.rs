//! Compiling ahead of need, and the cache's limit.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use macrotile::{
    Arch, Catalog, Code, Context, DType, Device, DeviceId, Family, Parameters, Problem, Recipe,
    Store, Trans, digest, generator::Jit,
};

/// With a tile for up to 16 columns, one for more, and one that no problem here picks.
fn context(cache: &Path, threads: usize) -> Context {
    let recipe = |tile_n, least_n, most_n, least_m| Recipe {
        families: vec![Family::new(DType::F32, Trans::default())],
        parameters: Parameters {
            min_size: Some([least_m, least_n, 0]),
            max_size: Some([1 << 20, most_n, 1 << 20]),
            guarded: Some(true),
            ..Parameters::tile([16, tile_n, 8])
        },
    };
    let recipes = vec![recipe(16, 0, 16, 0), recipe(32, 17, 1 << 20, 0), recipe(48, 0, 99, 500)];
    let device = Device::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
    let jit = Jit::new(Some(Store::new(cache))).with_background_threads(threads);
    Context::new(device, Catalog { recipes, logic: Vec::new() }, Arc::new(jit), None)
}

fn layer(tokens: u64) -> Problem {
    Problem::new(DType::F32, Trans::default(), [64, tokens, 64])
}

fn files(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The tiles whose kernels are in a cache.
fn tiles(cache: &Path) -> Vec<String> {
    let records = files(cache).into_iter().filter(|name| name.ends_with(".json"));
    records.map(|name| name.split('_').nth(4).unwrap().into()).collect()
}

#[test]
fn a_first_use_compiles_the_layers_other_kernels_and_no_more() {
    let cache = tempfile::tempdir().unwrap();
    let context = context(cache.path(), 1);
    assert_eq!(context.plan(&layer(1), u64::MAX).unwrap().solution().tile, [16, 16, 8]);
    let start = Instant::now();
    while tiles(cache.path()).len() < 2 {
        assert!(start.elapsed() < Duration::from_secs(300), "nothing else was compiled");
        thread::sleep(Duration::from_millis(20));
    }
    let written = |name| fs::metadata(cache.path().join(name)).unwrap().modified().unwrap();
    let times = || Vec::from_iter(files(cache.path()).into_iter().map(written));
    let before = times();
    assert_eq!(context.plan(&layer(100), u64::MAX).unwrap().solution().tile, [16, 32, 8]);
    assert_eq!(times(), before);
    assert_eq!(tiles(cache.path()), ["16x16x8", "16x32x8"]);
}

#[test]
fn warming_up_leaves_nothing_to_compile() {
    let cache = tempfile::tempdir().unwrap();
    let context = context(cache.path(), 0);
    context.warm_up(&[layer(1), layer(100), layer(0), layer(200)]).unwrap();
    assert_eq!(tiles(cache.path()), ["16x16x8", "16x32x8"]);
    fs::remove_dir_all(cache.path()).unwrap();
    context.plan(&layer(7), u64::MAX).unwrap();
    context.plan(&layer(70), u64::MAX).unwrap();
    assert!(!cache.path().exists());
    assert!(context.warm_up(&[Problem { m: u64::MAX, ..layer(1) }]).is_err());
}

#[test]
fn a_full_cache_drops_its_least_recently_used_entries_and_nothing_else() {
    // With its record, an entry takes 16 KiB.
    const LIMIT: u64 = 160 << 10;
    let cache = tempfile::tempdir().unwrap();
    let store = Store::new(cache.path()).with_limit(LIMIT);
    let code = Code { bytes: vec![1; 12 << 10], compiler: "none".into(), scratch_bytes: 0 };
    let name = |index: u8| format!("kernel.{}.hsaco", digest(&[index]));
    let make_old = |file: &str, days: u8| {
        let time = SystemTime::now() - Duration::from_secs(86_400 * u64::from(days));
        File::open(store.path(file)).unwrap().set_modified(time).unwrap();
    };
    let others = ["notes.txt", "libmine.1.so", "macrotile_repack.gfx942.hsaco"];
    for other in others {
        fs::write(store.path(other), vec![0; LIMIT as usize]).unwrap();
        make_old(other, 200);
    }
    for index in 0..30 {
        store.cache_code(&name(index), &code).unwrap();
        make_old(&name(index), 100 - index);
        make_old(&(name(index) + ".json"), 100 - index);
        assert_eq!(store.get(&name(0)).unwrap(), code);
        assert!(files(cache.path()).len() <= others.len() + 2 * 10);
    }
    let kept = Vec::from_iter((0..30).filter(|&index| store.path(&name(index)).exists()));
    assert!(kept.len() >= 8 && kept[1] as usize == 31 - kept.len(), "{kept:?}");
    assert_eq!(files(cache.path()).len(), others.len() + 2 * kept.len());
    assert!(others.iter().all(|other| store.path(other).exists()));
}
