//! Puts a kernel's source together. Its file in `kernels/` says what it includes; this inlines
//! those files, and generates the ones that declare the runtime's numbers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::LazyLock,
};

use include_dir::{Dir, include_dir};
use macrotile_runtime::{
    DType, Declarations, Design, Error, Footprint, Kernel, Result, Solution, Struct, Target,
    args::Fields, digest,
};
use serde_json::{Map, Value, json};
use tera::Tera;

use crate::{describe, instruction};

static KERNELS: Dir = include_dir!("$CARGO_MANIFEST_DIR/kernels");

static TEMPLATES: LazyLock<Result<Tera, String>> = LazyLock::new(|| {
    let files = KERNELS.get_dir("templates").into_iter().flat_map(Dir::files);
    let templates =
        files.filter_map(|file| Some((file.path().file_stem()?.to_str()?, file.contents_utf8()?)));
    let mut tera = Tera::new();
    tera.add_raw_templates(templates).map(|()| tera).map_err(|error| error.to_string())
});

/// A kernel's whole source, which needs no header and no macro from the command line.
pub fn render(kernel: &Kernel, target: Target) -> Result<String> {
    let (source, file) = kernel_source(kernel, target)?;
    source.finish(&describe::kernel(kernel, target), &include(file))
}

/// The files that a kernel is made of, and the one that defines its `run`.
pub(crate) fn kernel_source(kernel: &Kernel, target: Target) -> Result<(Source, &'static str)> {
    let mut source = Source::new(kernel.name(), &kernel.declarations(target), target)?;
    let file = match kernel {
        Kernel::Repack => "pass/repack.hip",
        Kernel::Slice(_) => "pass/slice.hip",
        Kernel::Reduce(_) => "pass/reduce.hip",
        Kernel::Gemm(solution) | Kernel::Fused(solution, _) => {
            if solution.arch != target.arch {
                let why = format!("{} is for {}, not {target}", solution.name, solution.arch);
                return Err(Error::NoKernel(why));
            }
            source.choose_loop(solution)?
        }
    };
    Ok((source, file))
}

/// The source of a tool's own kernel, which may include the files of `kernels/`. `body` defines
/// `run(const Args&, u8* lds)`, and knows `element` as `Element`.
pub fn render_tool<Args: Fields>(
    name: &str,
    footprint: Footprint,
    element: DType,
    body: &str,
    target: Target,
) -> Result<String> {
    let mut declarations = Declarations::new(footprint, 1, target);
    declarations.types.push(("Element", element));
    declarations.structs.push(Struct::of::<Args>());
    Source::new(name.into(), &declarations, target)?.finish(&[], body)
}

pub(crate) fn include(file: &str) -> String {
    format!("#include \"{file}\"\n")
}

/// One kernel's source in the making.
pub(crate) struct Source {
    name: String,
    target: Target,
    /// The entry point's argument struct.
    arguments: Option<&'static str>,
    /// The files that can be included and are not in `kernels/`.
    generated: HashMap<&'static str, String>,
}

impl Source {
    fn new(name: String, declarations: &Declarations, target: Target) -> Result<Self> {
        let Declarations { constants, types, structs } = declarations;
        let arguments = structs.last().map(|last| last.name);
        let mut source = Self { name, target, arguments, generated: HashMap::new() };
        source.declare("config.h", "Config", constants)?;
        let enumerators = Declarations::enumerators();
        let arguments = json!({"aliases": types, "enumerators": enumerators, "structs": structs});
        source.generate("arguments.h", "arguments", &arguments)?;
        let intrinsics = match (target.emulated, target.arch.is_amd()) {
            (true, _) => "target/emulator.h",
            (false, true) => "target/amd.h",
            (false, false) => "target/nvidia.h",
        };
        source.generated.insert("target.h", include(intrinsics));
        Ok(source)
    }

    /// Generates what a main loop includes, and returns its file.
    fn choose_loop(&mut self, solution: &Solution) -> Result<&'static str> {
        let family = solution.loop_family();
        match &solution.design {
            Design::Staged(staged) => {
                self.generate(
                    "instruction.h",
                    "instruction",
                    &instruction::staged(staged, self.target),
                )?;
                Ok("loop/staged.hip")
            }
            Design::Thin(_) => Ok("loop/thin.hip"),
            Design::Tma(_) if self.target.emulated => {
                Err(Error::NoKernel("the emulator has no TMA or wgmma".into()))
            }
            Design::Tma(tma) => {
                if !tma.tiling.mma_sync {
                    self.generate("instruction.h", "wgmma", &instruction::wgmma(tma, family))?;
                }
                let multiply = match (tma.tiling.mma_sync, family.quantisation.format().is_some()) {
                    (true, true) => "multiply/mma_packed.h",
                    (true, false) => "multiply/mma_f64.h",
                    (false, true) => "multiply/wgmma_packed.h",
                    _ if solution.is_sliced() => "multiply/wgmma_slices.h",
                    _ if tma.tiling.register_transpose => "multiply/wgmma_registers.h",
                    _ => "multiply/wgmma_shared.h",
                };
                self.generated.insert("multiply.h", include(multiply));
                Ok("loop/tma.hip")
            }
        }
    }

    fn generate(&mut self, file: &'static str, template: &str, values: &Value) -> Result<()> {
        self.generated.insert(file, self.fill(template, values)?);
        Ok(())
    }

    /// Generates a file that has some constants, and structs of constants, in a namespace.
    pub(crate) fn declare(
        &mut self,
        file: &'static str,
        namespace: &str,
        constants: &Map<String, Value>,
    ) -> Result<()> {
        let groups = constants.iter().filter_map(|(name, group)| {
            Some(json!({"name": name, "constants": scalars(group.as_object()?)}))
        });
        let values = json!({
            "namespace": namespace,
            "as_enumerators": !self.target.emulated && !self.target.arch.is_amd(),
            "constants": scalars(constants),
            "groups": Vec::from_iter(groups),
        });
        self.generate(file, "config", &values)
    }

    fn finish(&self, description: &[String], text: &str) -> Result<String> {
        self.assemble("kernel", json!({"description": description}), &[("body", text)])
    }

    /// Fills a template for a whole file. Each of `parts` is a further value: a text, with the
    /// files that it includes and that no earlier part has.
    pub(crate) fn assemble(
        &self,
        template: &str,
        mut values: Value,
        parts: &[(&str, &str)],
    ) -> Result<String> {
        let (mut seen, mut macros) = (HashSet::new(), BTreeSet::new());
        for (key, text) in parts {
            let mut body = String::new();
            self.inline(text, &mut seen, &mut body)?;
            let defined = body.lines().filter_map(|line| line.strip_prefix("#define "));
            macros
                .extend(defined.filter_map(|rest| rest.split([' ', '(']).next().map(String::from)));
            values[key] = body.into();
        }
        // With a namespace of its own and no macros left over, a kernel can share a file with others.
        let Self { name, target, arguments, .. } = self;
        let unique = digest(format!("{template} {name} {target}").as_bytes());
        values["kernel"] = json!({
            "name": name,
            "target": target,
            "arguments": arguments,
            "namespace": format!("k{}", &unique[..10]),
            "macros": macros,
        });
        self.fill(template, &values)
    }

    /// Appends each file that `text` includes and that is not yet there, and then the rest of it.
    fn inline<'b>(
        &'b self,
        text: &'b str,
        seen: &mut HashSet<&'b str>,
        body: &mut String,
    ) -> Result<()> {
        let included = |line: &'b str| line.strip_prefix("#include \"")?.strip_suffix('"');
        for file in text.lines().filter_map(included) {
            if seen.insert(file) {
                let generated = self.generated.get(file).map(String::as_str);
                let text = generated.or_else(|| KERNELS.get_file(file)?.contents_utf8());
                self.inline(
                    text.ok_or_else(|| self.failure(format!("{file} is missing")))?,
                    seen,
                    body,
                )?;
            }
        }
        for line in text.lines().filter(|&line| included(line).is_none()).chain([""]) {
            if !line.is_empty() || !body.ends_with("\n\n") {
                body.extend([line, "\n"]);
            }
        }
        Ok(())
    }

    fn fill(&self, template: &str, values: &Value) -> Result<String> {
        let tera = TEMPLATES.as_ref().map_err(|error| self.failure(error.clone()))?;
        let text =
            tera::Context::from_serialize(values).and_then(|values| tera.render(template, &values));
        text.map_err(|error| self.failure(error.to_string()))
    }

    fn failure(&self, log: String) -> Error {
        Error::Compile { kernel: self.name.clone(), log }
    }
}

/// The numbers and booleans among some constants, each with its C++ type.
fn scalars(constants: &Map<String, Value>) -> Vec<Value> {
    let declare = |(name, value): (&String, &Value)| {
        let kind = if value.is_boolean() { "bool" } else { "u32" };
        json!({"kind": kind, "name": name, "value": value.to_string()})
    };
    constants.iter().filter(|(_, value)| !value.is_object()).map(declare).collect()
}
