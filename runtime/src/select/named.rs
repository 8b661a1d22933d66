//! Costs as they are stored: by name, so that the model can gain and lose terms.

use std::{array, collections::BTreeMap, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{
        Error, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::select::{
    model::{Costs, Work},
    regime::{Regime, RegimeCosts},
};

const REGIMES: usize = Regime::ALL.len();
/// Costs for only this many regimes serve the odd ones too.
const USUAL_REGIMES: usize = REGIMES / 2;

/// Logic of format 2 has a list of these, without their names, for each regime.
const FORMAT_2_TERMS: [&str; 26] = [
    "worker_iterations",
    "worker_tiles",
    "iterations",
    "tiles",
    "mean_iterations",
    "input_megabytes",
    "output_megabytes",
    "cache_megabytes",
    "launch",
    "crowding",
    "exposed_tiles",
    "misaligned_tiles",
    "misaligned_iterations",
    "transposed_iterations",
    "loaded_iterations",
    "straddling_megabytes",
    "uncached_megabytes",
    "repack",
    "repacked_megabytes",
    "transposed_megabytes",
    "reduction",
    "partial_megabytes",
    "slices",
    "filling",
    "straddle",
    "reduction_without_repack",
];

/// Fitted costs by the names of their terms. A term that is missing keeps its modelled cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NamedCosts(BTreeMap<String, Cost>);

/// One term's cost in each regime. It is written with as few numbers as repeat.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cost([f32; REGIMES]);

impl NamedCosts {
    /// The costs of some terms, given by their places in [`Work::NAMES`].
    pub fn new(costs: &RegimeCosts, terms: impl IntoIterator<Item = usize>) -> Self {
        let named = |term: usize| {
            (Work::NAMES[term].to_owned(), Cost(costs.0.each_ref().map(|costs| costs.0[term])))
        };
        Self(terms.into_iter().map(named).collect())
    }

    /// Whether it has no cost.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names that are not among `terms`.
    pub fn names_outside(&self, terms: Range<usize>) -> impl Iterator<Item = &str> {
        let known = &Work::NAMES[terms];
        self.0.keys().map(String::as_str).filter(|name| !known.contains(name))
    }

    /// Replaces the cost of each of `terms` that this names.
    pub(super) fn overwrite(&self, costs: &mut RegimeCosts, terms: Range<usize>) {
        for term in terms {
            if let Some(&Cost(by_regime)) = self.0.get(Work::NAMES[term]) {
                costs.0.iter_mut().zip(by_regime).for_each(|(costs, cost)| costs.0[term] = cost);
            }
        }
    }

    /// Each cost from the last of `all` that has it.
    pub(super) fn merged<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        all.for_each(|costs| merged.0.extend(costs.0.clone()));
        merged
    }

    /// Removes the costs of `terms`, and returns them.
    pub(super) fn split_off(&mut self, terms: Range<usize>) -> Self {
        Self(Work::NAMES[terms].iter().filter_map(|&name| self.0.remove_entry(name)).collect())
    }

    /// Those that differ from the modelled ones by more than their rounding to three digits.
    pub(super) fn without_modelled(mut self, modelled: &Costs) -> Self {
        for (&name, modelled) in Work::NAMES.iter().zip(modelled.0) {
            let is_near = |cost: &f32| (cost - modelled).abs() <= 0.005 * modelled;
            if self.0.get(name).is_some_and(|cost| cost.0.iter().all(is_near)) {
                self.0.remove(name);
            }
        }
        self
    }

    /// Each cost's geometric mean over those of `all` that have it.
    pub(super) fn mean(all: &[Self]) -> Self {
        let mut mean = Self::merged(all.iter());
        for (name, cost) in &mut mean.0 {
            let given: Vec<_> = all.iter().filter_map(|costs| costs.0.get(name)).collect();
            cost.0 = array::from_fn(|regime| {
                let logarithms = given.iter().map(|cost| cost.0[regime].ln());
                (logarithms.sum::<f32>() / given.len() as f32).exp()
            });
        }
        mean
    }
}

impl<'de> Deserialize<'de> for NamedCosts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NamedCostsVisitor)
    }
}

struct NamedCostsVisitor;

impl<'de> Visitor<'de> for NamedCostsVisitor {
    type Value = NamedCosts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of costs by name")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<NamedCosts, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(NamedCosts)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, lists: A) -> Result<NamedCosts, A::Error> {
        let lists: Vec<[f32; FORMAT_2_TERMS.len()]> =
            Deserialize::deserialize(SeqAccessDeserializer::new(lists))?;
        let lists = <[_; USUAL_REGIMES]>::try_from(lists)
            .map_err(|lists| Error::invalid_length(lists.len(), &"a list for each of 3 regimes"))?;
        let named = |(term, name): (usize, &str)| {
            Ok((name.to_owned(), Cost::checked(&lists.map(|list| list[term]))?))
        };
        FORMAT_2_TERMS.into_iter().enumerate().map(named).collect::<Result<_, _>>().map(NamedCosts)
    }
}

impl Cost {
    /// The selector's lower bounds hold only if no cost is negative.
    fn checked<E: Error>(by_regime: &[f32]) -> Result<Self, E> {
        match by_regime.iter().find(|cost| !cost.is_finite() || cost.is_sign_negative()) {
            Some(cost) => Err(E::custom(format!("expected a cost of 0 or more, found {cost}"))),
            None => Ok(Self(array::from_fn(|regime| by_regime[regime % by_regime.len()]))),
        }
    }
}

impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 == [self.0[0]; REGIMES] {
            self.0[0].serialize(serializer)
        } else if self.0[..USUAL_REGIMES] == self.0[USUAL_REGIMES..] {
            self.0[..USUAL_REGIMES].serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CostVisitor)
    }
}

struct CostVisitor;

impl<'de> Visitor<'de> for CostVisitor {
    type Value = Cost;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or one for each of 3 or 6 regimes")
    }

    fn visit_f64<E: Error>(self, cost: f64) -> Result<Cost, E> {
        Cost::checked(&[cost as f32])
    }

    fn visit_u64<E: Error>(self, cost: u64) -> Result<Cost, E> {
        self.visit_f64(cost as f64)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, costs: A) -> Result<Cost, A::Error> {
        let costs = Vec::<f32>::deserialize(SeqAccessDeserializer::new(costs))?;
        match costs.len() {
            USUAL_REGIMES | REGIMES => Cost::checked(&costs),
            other => Err(Error::invalid_length(other, &self)),
        }
    }
}
