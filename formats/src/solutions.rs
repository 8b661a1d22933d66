//! Macrotile's own solutions files.

use macrotile_runtime::{
    Arch, DType, Family, Grouping, Parameters, Quantisation, Recipe, Solution, Trans,
};

use crate::{
    found::Solutions,
    gather::{Gathered, combinations, describe},
    parameters::{KEYS, NAMES},
    source::{Fault, Parsed},
    yaml::{FromNode, Node},
};

const FORMAT: u32 = 1;
const FAMILY_KEYS: [&str; 6] = ["type", "output", "trans", "grouping", "mixed", "quantisation"];

/// One item of `solutions`, with its lists multiplied out.
struct Fork<'n, 'a> {
    node: &'n Node<'a>,
    families: Vec<Family>,
    combinations: Vec<Parameters>,
}

/// Reads a file, and sorts its candidates into those that make kernels and those that do not.
pub fn read(root: &Node, arch: Arch) -> Parsed<Solutions> {
    let mut found = Gathered::default();
    for Fork { node, families, combinations } in forks(root, &mut found)? {
        let (mut first_fault, mut makes_a_kernel) = (None, false);
        for parameters in combinations {
            for &family in &families {
                let Err(refusal) = Solution::new(arch, family, &parameters) else {
                    found.add_candidate(family, parameters);
                    makes_a_kernel = true;
                    continue;
                };
                let (line, tile) =
                    (node.get(refusal.key).unwrap_or(node).line, parameters.macro_tile);
                first_fault.get_or_insert_with(|| {
                    Fault::at(line, format!("{refusal} ({})", describe(family, tile)))
                });
                found.reject_candidate(family, tile, line, refusal);
            }
        }
        if let Some(fault) = first_fault.filter(|_| !makes_a_kernel) {
            return Err(fault);
        }
    }
    Ok(Solutions { extends_builtin: extends_builtin(root)?, ..found.finish() })
}

fn extends_builtin(root: &Node) -> Parsed<bool> {
    match root.get("extends") {
        None => Ok(false),
        Some(base) if base.as_text().is_some_and(|it| it.eq_ignore_ascii_case("builtin")) => {
            Ok(true)
        }
        Some(base) => Err(base.expected("builtin").of("extends")),
    }
}

pub fn read_unchecked(root: &Node) -> Parsed<Vec<Recipe>> {
    let recipes = forks(root, &mut Gathered::default())?.into_iter().flat_map(
        |Fork { families, combinations, .. }| {
            let recipe = move |parameters| Recipe { families: families.clone(), parameters };
            combinations.into_iter().map(recipe)
        },
    );
    Ok(recipes.collect())
}

/// Refuses a file from a later Macrotile before its new keys can be called misspelt.
pub fn check_format(root: &Node, newest: u32) -> Parsed<()> {
    match root.optional::<u32>("format")? {
        Some(format) if !(1..=newest).contains(&format) => {
            let advice = if format > newest { ", so upgrade it" } else { "" };
            let rule =
                format!("it has format {format}; this Macrotile reads up to {newest}{advice}");
            Err(root.require("format")?.fault(rule))
        }
        _ => Ok(()),
    }
}

fn forks<'n, 'a>(root: &'n Node<'a>, found: &mut Gathered) -> Parsed<Vec<Fork<'n, 'a>>> {
    check_format(root, FORMAT)?;
    root.check_keys(&[&["solutions", "format", "extends"][..], &FAMILY_KEYS].concat())?;
    let nodes = root.require("solutions")?.list().map_err(|fault| fault.of("solutions"))?;
    if nodes.is_empty() {
        return Err(root.require("solutions")?.fault("solutions: the list is empty"));
    }
    let known = [NAMES, &FAMILY_KEYS].concat();
    let shared = FamilyChoices::read(root)?;
    let fork = |node: &'n Node<'a>| {
        node.check_keys(&known)?;
        node.require("macro_tile")?;
        let families = FamilyChoices::read(node)?.families(&shared);
        let mut axes = Vec::new();
        for (key, value) in KEYS.iter().filter_map(|key| Some((key, node.get(key.name)?))) {
            match (key.choices)(value) {
                [] => return Err(value.fault(format!("{}: the list is empty", key.name))),
                choices => axes.push((key, choices)),
            }
        }
        // Reversed, so that the tile varies slowest.
        axes.reverse();
        let widths: Vec<_> = axes.iter().map(|(_, choices)| choices.len()).collect();
        found.allow_candidates(&[&widths[..], &[families.len()]].concat(), node.line)?;
        let combinations = combinations(&widths).map(|picks| {
            let mut parameters = Parameters::default();
            for ((key, choices), pick) in axes.iter().zip(picks) {
                (key.set)(&mut parameters, &choices[pick])?;
            }
            Ok(parameters)
        });
        Ok(Fork { node, families, combinations: combinations.collect::<Parsed<_>>()? })
    };
    nodes.iter().map(fork).collect()
}

/// What a file or one of its solutions says about types, transposes, groups and quantisation.
struct FamilyChoices {
    inputs: Option<Vec<DType>>,
    /// Empty for each type's default.
    outputs: Option<Outputs>,
    trans: Option<Vec<Trans>>,
    groupings: Option<Vec<Grouping>>,
    mixed: Option<Vec<bool>>,
    quantisations: Option<Vec<Quantisation>>,
}

/// The output types that go with each input type.
enum Outputs {
    Default,
    All,
    Listed(Vec<DType>),
}

impl FamilyChoices {
    fn read(node: &Node) -> Parsed<Self> {
        let inputs = distinct::<DType>(node, "type")?;
        if let Some(input) = inputs.iter().flatten().find(|input| input.outputs().is_empty()) {
            return Err(node.require("type")?.fault(format!("type: {input} is only an output")));
        }
        let outputs = match node.get("output").and_then(Node::as_text) {
            Some("default") => Some(Outputs::Default),
            Some("all") => Some(Outputs::All),
            _ => distinct(node, "output")?.map(Outputs::Listed),
        };
        Ok(Self {
            inputs,
            outputs,
            trans: distinct(node, "trans")?,
            groupings: distinct(node, "grouping")?,
            mixed: distinct(node, "mixed")?,
            quantisations: distinct(node, "quantisation")?,
        })
    }

    /// What is left out comes from `shared`, and failing that means all, or else none.
    fn families(&self, shared: &Self) -> Vec<Family> {
        let inputs = self.inputs.as_deref().or(shared.inputs.as_deref()).unwrap_or(&DType::INPUTS);
        let outputs = self.outputs.as_ref().or(shared.outputs.as_ref()).unwrap_or(&Outputs::All);
        let layouts = self.trans.as_deref().or(shared.trans.as_deref()).unwrap_or(&Trans::LAYOUTS);
        let mut families = Vec::new();
        for &input in inputs {
            let default = [input.default_output()];
            let listed = match outputs {
                Outputs::Default => &default,
                Outputs::All => input.outputs(),
                Outputs::Listed(listed) => listed,
            };
            for &output in listed {
                let wanted = |layout: &Trans| layouts.iter().any(|trans| trans.layout() == *layout);
                let layouts = Trans::LAYOUTS.into_iter().filter(wanted);
                families
                    .extend(layouts.map(|trans| Family { output, ..Family::new(input, trans) }));
            }
        }
        let groupings = self.groupings.as_deref().or(shared.groupings.as_deref());
        let grouped = |family: Family| {
            groupings.unwrap_or(&[Grouping::None]).iter().map(move |&it| family.with_grouping(it))
        };
        let mixes = self.mixed.as_deref().or(shared.mixed.as_deref()).unwrap_or(&[false]);
        let mixed = |family: Family| mixes.iter().map(move |&mixed| Family { mixed, ..family });
        let kinds = self.quantisations.as_deref().or(shared.quantisations.as_deref());
        let quantised = |family: Family| {
            kinds
                .unwrap_or(&[Quantisation::None])
                .iter()
                .map(move |&it| family.with_quantisation(it))
        };
        families.into_iter().flat_map(grouped).flat_map(mixed).flat_map(quantised).collect()
    }
}

/// A key's one value or several, without repeats.
fn distinct<T: FromNode + PartialEq>(node: &Node, key: &str) -> Parsed<Option<Vec<T>>> {
    let Some(given) = node.get(key) else { return Ok(None) };
    let mut values = Vec::new();
    for item in given.one_or_many() {
        let value = item.read().map_err(|fault| fault.of(key))?;
        if !values.contains(&value) {
            values.push(value);
        }
    }
    if values.is_empty() {
        return Err(given.fault(format!("{key}: the list is empty")));
    }
    Ok(Some(values))
}
