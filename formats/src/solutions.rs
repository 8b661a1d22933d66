//! Macrotile's own solutions files.

use std::collections::HashSet;

use macrotile_runtime::{Arch, DType, Family, Parameters, Recipe, Solution, Trans};

use crate::{
    Rejected, Solutions, limits,
    parameters::{KEYS, NAMES},
    source::{Fault, Parsed},
    yaml::{FromNode, Node},
};

const FORMAT: u32 = 1;
const FAMILY_KEYS: [&str; 3] = ["type", "output", "trans"];

/// One item of `solutions`, with its lists multiplied out.
struct Fork<'n, 'a> {
    node: &'n Node<'a>,
    families: Vec<Family>,
    combinations: Vec<Parameters>,
}

/// Reads a file, and sorts its candidates into those that make kernels and those that do not.
pub fn read(root: &Node, arch: Arch) -> Parsed<Solutions> {
    let (mut all, mut seen) = (Solutions::default(), HashSet::new());
    for Fork { node, families, combinations } in forks(root)? {
        let (rejected_before, mut makes_a_kernel) = (all.rejected.len(), false);
        for parameters in combinations {
            let mut accepted = Vec::new();
            for &family in &families {
                match Solution::new(arch, family, &parameters) {
                    Ok(_) => {
                        makes_a_kernel = true;
                        accepted.extend(seen.insert((family, parameters)).then_some(family));
                    }
                    Err(refusal) => all.rejected.push(Rejected {
                        name: describe(family, parameters.macro_tile),
                        macro_tile: Some(parameters.macro_tile),
                        line: node.get(refusal.key).unwrap_or(node).line,
                        reason: refusal.to_string(),
                    }),
                }
            }
            if !accepted.is_empty() {
                all.recipes.push(Recipe { families: accepted, parameters });
            }
        }
        if let Some(first) = all.rejected.get(rejected_before).filter(|_| !makes_a_kernel) {
            return Err(Fault::at(first.line, format!("{} ({})", first.reason, first.name)));
        }
    }
    Ok(all)
}

pub fn read_unchecked(root: &Node) -> Parsed<Vec<Recipe>> {
    let recipes = forks(root)?.into_iter().flat_map(|Fork { families, combinations, .. }| {
        let recipe = move |parameters| Recipe { families: families.clone(), parameters };
        combinations.into_iter().map(recipe)
    });
    Ok(recipes.collect())
}

/// What messages call a candidate that has no solution to name it.
pub fn describe(family: Family, [m, n, k]: [u32; 3]) -> String {
    format!("{family} {m}x{n}x{k}")
}

/// Refuses a file from a later Macrotile before its new keys can be called misspelt.
pub fn check_format(root: &Node, newest: u32) -> Parsed<()> {
    match root.optional::<u32>("format")? {
        Some(format) if !(1..=newest).contains(&format) => {
            let advice = if format > newest { ", so upgrade it" } else { "" };
            let rule = format!("it has format {format}; this Macrotile reads {newest}{advice}");
            Err(root.require("format")?.fault(rule))
        }
        _ => Ok(()),
    }
}

/// Adds the product of `factors` to a file's count of candidates.
pub fn count_candidates(
    total: &mut u64,
    factors: impl IntoIterator<Item = usize>,
    at: &Node,
) -> Parsed<()> {
    let product = factors.into_iter().fold(1u64, |product, by| product.saturating_mul(by as u64));
    *total = total.saturating_add(product);
    if *total > limits::CANDIDATES {
        let limit = limits::CANDIDATES;
        return Err(at.fault(format!("the forks make more than the limit of {limit} candidates")));
    }
    Ok(())
}

fn forks<'n, 'a>(root: &'n Node<'a>) -> Parsed<Vec<Fork<'n, 'a>>> {
    check_format(root, FORMAT)?;
    root.check_keys(&[&["solutions", "format"][..], &FAMILY_KEYS].concat())?;
    let nodes = root.require("solutions")?.list().map_err(|fault| fault.of("solutions"))?;
    if nodes.is_empty() {
        return Err(root.require("solutions")?.fault("solutions: the list is empty"));
    }
    let (known, mut total) = ([NAMES, &FAMILY_KEYS].concat(), 0);
    let shared = FamilyChoices::read(root)?;
    let fork = |node: &'n Node<'a>| {
        node.check_keys(&known)?;
        node.require("macro_tile")?;
        let families = FamilyChoices::read(node)?.families(&shared);
        let given = KEYS.iter().filter_map(|key| Some((key, node.get(key.name)?)));
        let widths = given.clone().map(|(key, value)| (key.choices)(value).len().max(1));
        count_candidates(&mut total, widths.chain([families.len()]), node)?;
        let mut combinations = vec![Parameters::default()];
        for (key, value) in given {
            let choices = (key.choices)(value);
            if choices.is_empty() {
                return Err(value.fault(format!("{}: the list is empty", key.name)));
            }
            let pairs = combinations.iter().flat_map(|&so_far| {
                choices.iter().map(move |choice| {
                    let mut parameters = so_far;
                    (key.set)(&mut parameters, choice).map(|()| parameters)
                })
            });
            combinations = pairs.collect::<Parsed<_>>()?;
        }
        Ok(Fork { node, families, combinations })
    };
    nodes.iter().map(fork).collect()
}

/// What a file or one of its solutions says about types and transposes.
struct FamilyChoices {
    inputs: Option<Vec<DType>>,
    outputs: Option<Vec<DType>>,
    trans: Option<Vec<Trans>>,
}

impl FamilyChoices {
    fn read(node: &Node) -> Parsed<Self> {
        let inputs = distinct::<DType>(node, "type")?;
        if let Some(input) = inputs.iter().flatten().find(|input| input.outputs().is_empty()) {
            return Err(node.require("type")?.fault(format!("type: {input} is only an output")));
        }
        Ok(Self { inputs, outputs: distinct(node, "output")?, trans: distinct(node, "trans")? })
    }

    /// What is left out comes from `shared`, and failing that means all.
    fn families(&self, shared: &Self) -> Vec<Family> {
        let inputs = self.inputs.as_deref().or(shared.inputs.as_deref()).unwrap_or(&DType::INPUTS);
        let outputs = self.outputs.as_deref().or(shared.outputs.as_deref());
        let layouts = self.trans.as_deref().or(shared.trans.as_deref()).unwrap_or(&Trans::LAYOUTS);
        let mut families = Vec::new();
        for &input in inputs {
            for &output in outputs.unwrap_or(input.outputs()) {
                let wanted = |layout: &Trans| layouts.iter().any(|trans| trans.layout() == *layout);
                let layouts = Trans::LAYOUTS.into_iter().filter(wanted);
                families.extend(layouts.map(|trans| Family { input, output, trans }));
            }
        }
        families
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
