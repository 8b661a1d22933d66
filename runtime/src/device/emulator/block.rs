//! Runs blocks, one fiber for each thread.
//!
//! A wave runs all the way to a barrier before the next one starts, over poisoned LDS. Successive
//! blocks and launches take lanes and waves in opposite orders, because some missing barriers
//! show in only one.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use libloading::Library;
use parking_lot::Mutex;

use crate::{
    arch::{Arch, Footprint},
    device::emulator::{
        banks::Access,
        matrix::{MatrixUnit, Registers},
        memory::Snapshot,
        state::State,
    },
    error::{Error, Result},
    instruction::Instruction,
    problem::dtype::DType,
};

const STACK_BYTES: usize = 256 << 10;

/// Mapping stacks costs more than a small launch does.
static SPARE_STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

/// Why a fiber stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    Barrier,
    WaveBarrier,
    Multiply,
    Fault,
    Exit,
}

type Fiber = Coroutine<(), Stop, ()>;
type Entry = unsafe extern "C" fn(*const Host, *const u64);

/// What a kernel sees of its block. The fields down to `touch_lds` are `Host` in `emulator.h`.
#[repr(C)]
struct Host {
    thread: Cell<u32>,
    block: Cell<u32>,
    blocks: u32,
    lds: *mut u8,
    barrier: extern "C" fn(&Host, bool),
    multiply: extern "C" fn(&Host, *const u8, *const u8, *mut u8),
    touch_global: extern "C" fn(&Host, usize, usize, usize),
    touch_lds: extern "C" fn(&Host, usize, u32, u32),

    lds_bytes: usize,
    memory: Snapshot,
    yielder: Cell<*const Yielder<(), Stop>>,
    registers: Cell<Registers>,
    fault: RefCell<String>,
    /// Each thread's main-loop LDS accesses, when bank conflicts are being counted.
    trace: Option<RefCell<Vec<Vec<Access>>>>,
}

impl Host {
    fn stop(&self, why: Stop) {
        let yielder = self.yielder.get();
        // SAFETY: this is the running fiber's own yielder: set on its entry, and again just below.
        unsafe { (*yielder).suspend(why) };
        self.yielder.set(yielder);
    }

    /// A fiber that faults is never resumed.
    fn fail(&self, what: String) {
        self.fault.replace(what);
        self.stop(Stop::Fault);
    }

    extern "C" fn barrier(&self, whole_block: bool) {
        self.stop(if whole_block { Stop::Barrier } else { Stop::WaveBarrier });
    }

    extern "C" fn multiply(&self, a: *const u8, b: *const u8, sums: *mut u8) {
        self.registers.set(Registers { a, b, sums });
        self.stop(Stop::Multiply);
    }

    extern "C" fn touch_global(&self, address: usize, bytes: usize, alignment: usize) {
        if address & (alignment - 1) != 0 {
            self.fail(format!("an access of {bytes} bytes at {address:#x} is misaligned"));
        } else if !self.memory.allows(address, bytes) {
            self.fail(format!("an access of {bytes} bytes at {address:#x} is out of bounds"));
        }
    }

    /// `kind` is 0 outside the main loop, 1 for its reads and 2 for its writes.
    extern "C" fn touch_lds(&self, address: usize, bytes: u32, kind: u32) {
        let offset = address.wrapping_sub(self.lds as usize);
        if offset.saturating_add(bytes as usize) > self.lds_bytes
            || offset & (bytes.min(16) as usize - 1) != 0
        {
            self.fail(format!(
                "an LDS access of {bytes} bytes at {offset} is out of bounds or misaligned"
            ));
        } else if let Some(trace) = self.trace.as_ref().filter(|_| kind > 0) {
            trace.borrow_mut()[self.thread.get() as usize].push(Access {
                offset: offset as u32,
                bytes,
                write: kind == 2,
            });
        }
    }
}

/// A loaded kernel.
pub(super) struct Program {
    entry: Entry,
    name: String,
    arch: Arch,
    footprint: Footprint,
    unit: Option<MatrixUnit>,
    launches: AtomicU32,
    _library: Library,
}

impl Program {
    pub(super) fn open(path: &Path, name: &str, arch: Arch, footprint: Footprint) -> Result<Self> {
        let refused =
            |error: libloading::Error| Error::Refused(format!("{name} does not load: {error:?}"));
        // SAFETY: the library is a kernel built against `emulator.h`, which fixes both symbols' types.
        let (library, entry, wanted) = unsafe {
            let library = Library::new(path.as_os_str()).map_err(refused)?;
            let entry = *library.get::<Entry>(name).map_err(refused)?;
            let wanted =
                library.get::<*const [u32; 5]>("macrotile_instruction").ok().map(|symbol| **symbol);
            (library, entry, wanted)
        };
        let unit = wanted.map(|[operand, mixed, shape @ ..]| {
            let operand = DType::INPUTS.get(operand as usize).copied();
            let mut available =
                operand.into_iter().flat_map(|operand| Instruction::available(arch, operand));
            let instruction =
                available.find(|found| found.shape == shape && Some(found.operand) == operand);
            let instruction = instruction
                .ok_or(Error::Refused(format!("{arch} lacks the instruction of {name}")));
            instruction.map(|it| MatrixUnit::new(Instruction { mixed: mixed != 0, ..it }, arch))
        });
        Ok(Self {
            entry,
            name: name.into(),
            arch,
            footprint,
            unit: unit.transpose()?,
            launches: AtomicU32::new(0),
            _library: library,
        })
    }

    /// Runs a grid on all cores.
    ///
    /// # Safety
    /// `args` must be the kernel's argument struct, naming only memory that it may use.
    pub(super) unsafe fn run(&self, blocks: u32, args: &[u64], state: &State) -> Result<()> {
        let (launch, next) = (self.launches.fetch_add(1, Ordering::Relaxed), AtomicU32::new(0));
        let work = || {
            let mut lds = vec![0u128; (self.footprint.lds_bytes as usize).div_ceil(16)];
            let host = self.host(blocks, lds.as_mut_ptr().cast(), state);
            let mut mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&block| block < blocks);
            mine.try_for_each(|block| {
                host.block.set(block);
                self.run_block(&host, args, (launch ^ block) % 2 == 1, state).map_err(|fault| {
                    next.store(blocks, Ordering::Relaxed);
                    Error::Device(format!(
                        "{}, block {block}, thread {}: {fault}",
                        self.name,
                        host.thread.get()
                    ))
                })
            })
        };
        let cores =
            if blocks > 4 { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..cores.min(16)).filter_map(spawn).collect();
            others.into_iter().fold(work(), |outcome, other| {
                outcome.and(
                    other
                        .join()
                        .unwrap_or(Err(Error::Device("an emulator thread panicked".into()))),
                )
            })
        })
    }

    fn host(&self, blocks: u32, lds: *mut u8, state: &State) -> Host {
        Host {
            thread: Cell::new(0),
            block: Cell::new(0),
            blocks,
            lds,
            barrier: Host::barrier,
            multiply: Host::multiply,
            touch_global: Host::touch_global,
            touch_lds: Host::touch_lds,
            lds_bytes: self.footprint.lds_bytes as usize,
            memory: state.memory.snapshot(),
            yielder: Cell::new(std::ptr::null()),
            registers: Cell::new(Registers { a: lds, b: lds, sums: lds }),
            fault: RefCell::default(),
            trace: state
                .banks
                .lock()
                .map(|_| RefCell::new(vec![Vec::new(); self.footprint.threads as usize])),
        }
    }

    fn run_block(
        &self,
        host: &Host,
        args: &[u64],
        backwards: bool,
        state: &State,
    ) -> Result<(), String> {
        // SAFETY: `host.lds` is this thread's own allocation of that size.
        unsafe { host.lds.write_bytes(0xff, host.lds_bytes) };
        let (entry, host_pointer, args) = (self.entry, std::ptr::from_ref(host), args.as_ptr());
        let spawn = |_| {
            let stack =
                SPARE_STACKS.lock().pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)?;
            // SAFETY: the host and the arguments outlive the fiber, which is ended below.
            Ok(Fiber::with_stack(stack, move |yielder, ()| unsafe {
                (*host_pointer).yielder.set(yielder);
                entry(host_pointer, args);
            }))
        };
        let fibers: std::io::Result<Vec<Fiber>> = (0..self.footprint.threads).map(spawn).collect();
        let mut fibers = fibers.map_err(|error| format!("no memory for a stack: {error}"))?;
        let outcome = self.run_waves(host, &mut fibers, backwards, state);
        SPARE_STACKS.lock().extend(fibers.into_iter().map(|mut fiber| {
            // SAFETY: a kernel's frames own nothing, so they need no unwinding.
            unsafe { fiber.force_reset() };
            fiber.into_stack()
        }));
        outcome
    }

    fn run_waves(
        &self,
        host: &Host,
        fibers: &mut [Fiber],
        backwards: bool,
        state: &State,
    ) -> Result<(), String> {
        let size = self.arch.wave_size() as usize;
        let waves = fibers.len() / size;
        loop {
            let mut common = None;
            for turn in 0..waves {
                let first = size * if backwards { waves - 1 - turn } else { turn };
                let stop = self.run_wave(host, first, &mut fibers[first..][..size], backwards)?;
                if *common.get_or_insert(stop) != stop {
                    return Err(
                        "deadlock: some waves wait at a barrier that others have left behind"
                            .into(),
                    );
                }
                if let Some(trace) = &host.trace {
                    let lanes = &mut trace.borrow_mut()[first..][..size];
                    state
                        .banks
                        .lock()
                        .iter_mut()
                        .for_each(|report| report.add_wave(self.arch, lanes));
                    lanes.iter_mut().for_each(Vec::clear);
                }
            }
            if common != Some(Stop::Barrier) {
                return Ok(());
            }
        }
    }

    /// Runs one wave until it reaches a block barrier or exits.
    fn run_wave(
        &self,
        host: &Host,
        first: usize,
        lanes: &mut [Fiber],
        backwards: bool,
    ) -> Result<Stop, String> {
        let mut registers = [host.registers.get(); 64];
        loop {
            let mut common = None;
            for turn in 0..lanes.len() {
                let lane = if backwards { lanes.len() - 1 - turn } else { turn };
                host.thread.set((first + lane) as u32);
                let stop = match lanes[lane].resume(()) {
                    CoroutineResult::Yield(Stop::Fault) => return Err(host.fault.take()),
                    CoroutineResult::Yield(stop) => stop,
                    CoroutineResult::Return(()) => Stop::Exit,
                };
                if *common.get_or_insert(stop) != stop {
                    return Err(format!(
                        "deadlock: this lane is at {stop:?} and others are elsewhere"
                    ));
                }
                registers[lane] = host.registers.get();
            }
            match (common, &self.unit) {
                // SAFETY: the kernel declared this instruction, and every lane is suspended in it.
                (Some(Stop::Multiply), Some(unit)) => unsafe {
                    unit.multiply(&registers[..lanes.len()])?
                },
                (Some(Stop::WaveBarrier), _) => {}
                (stop, _) => return Ok(stop.unwrap_or(Stop::Exit)),
            }
        }
    }
}
