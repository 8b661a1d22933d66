//! Finds and runs the compiler for a target.

mod failure;
mod found;
mod hiprtc;
mod nvrtc;
mod program;
mod rtc;

use found::Found;
use macrotile_runtime::{Code, Result, Target};
use program::Program;
use rtc::Rtc;

use crate::resources::Resources;

enum Tool {
    Program(Program),
    Rtc(Rtc),
}

/// A compiler, set up for one target.
pub struct Compiler {
    tool: Tool,
    identity: String,
    options: Vec<String>,
}

impl Compiler {
    /// The compiler for a target, or which one is missing and how to get it.
    pub fn find(target: Target) -> Result<Self> {
        let clang = || program::clang(target.arch).map(|found| Self::new(found, Tool::Program));
        match (target.emulated, target.arch.is_amd()) {
            (true, _) => Ok(Self::new(program::host()?, Tool::Program)),
            (false, true) if program::chosen("MACROTILE_CLANG").is_some() => clang(),
            (false, true) => match hiprtc::find(target.arch) {
                Ok(found) => Ok(Self::new(found, Tool::Rtc)),
                Err(why) => {
                    tracing::info!("looking for clang, because hipRTC cannot be used: {why}");
                    clang()
                }
            },
            (false, false) => {
                let rtc = nvrtc::find(target.arch)?;
                let (major, minor) = rtc.version();
                let (identity, options) =
                    (format!("nvrtc {major}.{minor}"), nvrtc::options(target.arch, (major, minor)));
                Ok(Self { tool: Tool::Rtc(rtc), identity, options })
            }
        }
    }

    fn new<T>(Found { tool, identity, options }: Found<T>, kind: fn(T) -> Tool) -> Self {
        Self { tool: kind(tool), identity, options }
    }

    /// Its name and version.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether threads can compile at once. hipRTC holds one lock throughout each call.
    pub(crate) fn is_parallel(&self) -> bool {
        !self.identity.starts_with("hiprtc")
    }

    /// Everything but the source that the compiled code depends on.
    pub(crate) fn fingerprint(&self) -> String {
        format!("{} {:?} {}", self.identity, self.options, std::env::consts::ARCH)
    }

    /// Compiles one kernel.
    pub fn compile(&self, name: &str, source: &str) -> Result<Code> {
        let bytes = match &self.tool {
            Tool::Program(program) => program.compile(name, source, &self.options)?,
            Tool::Rtc(rtc) => {
                rtc.compile(source, &self.options).map_err(|log| failure::classify(name, log))?
            }
        };
        let scratch_bytes = Resources::of(&bytes).map_or(0, |it| it.scratch_bytes);
        Ok(Code { bytes, compiler: self.identity.clone(), scratch_bytes })
    }
}
