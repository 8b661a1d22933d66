//! `macrotile devices`.

use std::io::{self, Write};

use anyhow::Result;
use macrotile::{Arch, Device, DeviceId, Store, Target, generator::Compiler};

pub fn run() -> Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "Devices")?;
    for (vendor, ids) in ["hip", "cuda"].into_iter().zip(Device::gpus()) {
        match ids {
            Ok(ids) if ids.is_empty() => writeln!(out, "  {vendor:<17} the driver sees no device")?,
            Ok(ids) => ids.into_iter().try_for_each(|id| describe(&mut out, id))?,
            Err(missing) => writeln!(out, "  {vendor:<17} {missing}")?,
        }
    }
    for arch in Arch::SHIPPED {
        describe(&mut out, DeviceId::Emulator(arch))?;
    }
    writeln!(out, "Compilers")?;
    let emulator = Target { arch: Arch::GFX942, emulated: true };
    let real = Arch::SHIPPED.map(|arch| Target { arch, emulated: false });
    for target in real.into_iter().chain([emulator]) {
        let name = if target.emulated { "emulator".into() } else { target.to_string() };
        match Compiler::find(target) {
            Ok(compiler) => writeln!(out, "  {name:<17} {}", compiler.identity())?,
            Err(missing) => writeln!(out, "  {name:<17} missing: {missing}")?,
        }
    }
    match Store::cache() {
        Some(cache) => writeln!(out, "Cache\n  {}", cache.path("").display())?,
        None => writeln!(out, "Cache\n  none; set MACROTILE_CACHE to keep compiled kernels")?,
    }
    Ok(())
}

fn describe(out: &mut impl Write, id: DeviceId) -> io::Result<()> {
    let name = id.to_string();
    let device = match Device::open(id) {
        Ok(device) => device,
        Err(error) => return writeln!(out, "  {name:<17} {error}"),
    };
    let (info, limits) = (device.info(), device.info().limits);
    writeln!(
        out,
        "  {name:<17} {} ({}, {}): {} compute units, {} threads and {} KiB of LDS a block{}",
        info.name,
        info.target.arch,
        info.driver,
        limits.compute_units,
        limits.threads,
        limits.lds_bytes / 1024,
        if limits.tma { ", TMA" } else { "" },
    )
}
