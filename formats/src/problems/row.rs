//! One row of a problem list.

use std::str::FromStr;

use csv::StringRecord;
use macrotile_runtime::{
    Axis, Batching, BiasVector, Complex64, DType, Error, Gating, Groups, Matrix, Op, Problem, Trans,
};

use super::header::Header;
use crate::{
    source::{quote, rule_of},
    table::{unquoted, whole_number},
    workload::{Workload, with_layouts},
};

/// What makes a spreadsheet take a cell for a formula.
pub const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Columns that mean nothing without another.
const DETAILS: [(&str, &str); 5] = [
    ("bias_type", "bias"),
    ("ld_gate", "gate"),
    ("stride_gate", "gate"),
    ("ld_aux", "aux"),
    ("stride_aux", "aux"),
];

/// Columns that mean nothing without groups, besides their sizes.
const GROUP_COLUMNS: [&str; 4] = ["gather", "stride_bias", "stride_scale_a", "stride_scale_b"];

pub struct Row<'a> {
    pub header: &'a Header,
    pub cells: &'a StringRecord,
    pub decimal_comma: bool,
}

impl Row<'_> {
    pub fn workload(&self) -> Result<Workload, String> {
        let [m, n, k, batch] = self.shape()?;
        let input_b = self.word("type_b")?;
        let input = self.word("type")?.or(input_b).unwrap_or(DType::F32);
        let mut problem = Problem::new(input, self.trans()?, [m, n, k]).with_batch(batch);
        problem.b.dtype = input_b.unwrap_or(input);
        if let Some(packing) = self.choice("packing", None)? {
            problem = problem.with_packing(packing);
        }
        problem.output = self.word("output")?.unwrap_or(problem.output);
        problem.batching = self.word("batching")?.unwrap_or(problem.batching);
        let group_sizes = self.group_sizes()?;
        if !group_sizes.is_empty() && problem.groups().is_some() {
            problem.batch = self.whole("batch")?.unwrap_or(group_sizes.len() as u64);
        }
        let problem = self.with_group_details(self.with_epilogue(problem)?)?;
        let (mut lds, mut strides) = ([None; 6], [None; 6]);
        for matrix in problem.matrices() {
            lds[matrix as usize] = self.whole(matrix.ld_name())?;
            strides[matrix as usize] = self.whole(matrix.stride_name())?;
        }
        let workload = Workload::new(with_layouts(problem, &lds, &strides)).with_scalars(
            self.scalar("alpha", input)?.unwrap_or(1.0.into()),
            self.scalar("beta", input)?.unwrap_or(0.0.into()),
        );
        workload.problem.validate().map_err(|error| error.to_string())?;
        let workload = workload.with_group_sizes(group_sizes).map_err(|error| error.to_string())?;
        let group = self.cells_of("group").next().map_or("", |(_, cell)| cell);
        if ["total", "totals", "sum"].contains(&&*group.to_lowercase())
            && self.cells_of("type").next().is_none()
        {
            return Err("a row of totals is not a problem; delete it, or give it a type".into());
        }
        let unescaped = group.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS));
        Ok(Workload {
            group: unescaped.unwrap_or(group).into(),
            count: self.whole("count")?.unwrap_or(1),
            ..workload
        })
    }

    /// Gives a tight problem the row's epilogue and scales.
    pub fn with_epilogue(&self, problem: Problem) -> Result<Problem, String> {
        for (detail, part) in DETAILS {
            if self.cells_of(detail).next().is_some() && !self.header.has(part) {
                return Err(format!("{detail} is given, but there is no column {part}"));
            }
        }
        let gating = self.choice("gate", Some(Gating::Separate))?;
        let mut problem = problem.with_gating(gating.unwrap_or_default());
        if let Some(axis) = self.choice("bias", Some(Axis::Row))? {
            let dtype = self.word("bias_type")?.unwrap_or(problem.output);
            problem.epilogue.bias = Some(BiasVector { axis, dtype });
        }
        problem.epilogue.activation = self.choice("activation", None)?.unwrap_or_default();
        problem.epilogue.aux = self.is_on("aux")?.then_some(problem.d);
        problem.a.scaling = self.choice("scale_a", None)?.unwrap_or_default();
        problem.b.scaling = self.choice("scale_b", None)?.unwrap_or_default();
        Ok(problem)
    }

    /// Gives any groups the row's indices, and the strides of their vectors.
    fn with_group_details(&self, problem: Problem) -> Result<Problem, String> {
        let [gather_from, bias, scale_a, scale_b] =
            GROUP_COLUMNS.map(|column| self.parse(column, narrow_number));
        let given @ [gather_from, bias, scale_a, scale_b] =
            [gather_from?, bias?, scale_a?, scale_b?];
        let scatter = self.is_on("scatter")?;
        let Some(&usual) = problem.with_vectors_per_group().groups() else {
            let stray = GROUP_COLUMNS
                .into_iter()
                .zip(given)
                .find(|(_, cell)| cell.is_some_and(|it| it > 0));
            return match stray.map(|(column, _)| column).or(scatter.then_some("scatter")) {
                Some(column) => Err(format!("{column} is given, but batching names no groups")),
                None => Ok(problem),
            };
        };
        let groups = Groups {
            cut: usual.cut,
            gather_from: gather_from.filter(|&columns| columns > 0),
            scatter,
            bias_stride: bias.unwrap_or(usual.bias_stride),
            scale_strides: [
                scale_a.unwrap_or(usual.scale_strides[0]),
                scale_b.unwrap_or(usual.scale_strides[1]),
            ],
        };
        let grouped = Problem { batching: Batching::Grouped(groups), ..problem };
        Ok(grouped.with_ld(Matrix::B, problem.b.layout.ld))
    }

    fn group_sizes(&self) -> Result<Vec<u32>, String> {
        let sizes = |text: &str| text.split_whitespace().map(narrow_number).collect();
        Ok(self.parse("group_sizes", sizes)?.unwrap_or_default())
    }

    fn is_on(&self, column: &str) -> Result<bool, String> {
        let answer = self.parse(column, |text| {
            switch(text).ok_or_else(|| format!("{} is neither true nor false", quote(text)))
        })?;
        Ok(answer == Some(true))
    }

    /// A part of the epilogue that may be switched off, or if one kind is `usual`, simply on.
    fn choice<T: FromStr<Err = Error> + PartialEq + Copy>(
        &self,
        column: &str,
        usual: Option<T>,
    ) -> Result<Option<T>, String> {
        let choice = |text: &str| match (switch(text), usual) {
            (Some(false), _) => Ok(None),
            (Some(true), Some(_)) => Ok(usual),
            _ => text.parse().map(Some).map_err(rule_of),
        };
        Ok(self.parse(column, choice)?.flatten())
    }

    /// m, n, k and the batch, once the row is known to have its cells.
    pub fn shape(&self) -> Result<[u64; 4], String> {
        let (cells, width) = (self.cells.len(), self.header.width);
        if cells < width || self.cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(format!("the row has {cells} cells, and the header has {width}"));
        }
        let size = |name| self.whole(name)?.ok_or_else(|| format!("{name} is empty"));
        Ok([size("m")?, size("n")?, size("k")?, self.whole("batch")?.unwrap_or(1)])
    }

    fn trans(&self) -> Result<Trans, String> {
        let pair: Option<Trans> = self.word("trans")?;
        let op = |column, of_pair: fn(Trans) -> Op| match (self.word(column)?, pair) {
            (Some(own), Some(pair)) if own != of_pair(pair) => {
                Err(format!("trans is {pair}, but {column} is {own}"))
            }
            (own, pair) => Ok(own.or(pair.map(of_pair)).unwrap_or_default()),
        };
        Ok(Trans(op("trans_a", |pair| pair.0)?, op("trans_b", |pair| pair.1)?))
    }

    /// The cells that give a column and are not empty, each with its name in the header.
    fn cells_of(&self, column: &str) -> impl Iterator<Item = (&str, &str)> {
        let places = self.header.places.get(column).into_iter().flatten();
        let named = |&place: &usize| Some((&self.header.names[place], self.cells.get(place)?));
        places.filter_map(named).filter(|(_, cell)| !unquoted(cell).is_empty())
    }

    fn parse<T: PartialEq>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let parse = |cell| parse(unquoted(cell)).map_err(|rule| format!("{column}: {rule}"));
        let mut cells = self.cells_of(column);
        let Some((name, cell)) = cells.next() else { return Ok(None) };
        let value = parse(cell)?;
        for (other_name, other) in cells {
            if parse(other)? != value {
                let (cell, other) = (quote(cell), quote(other));
                return Err(format!("{name} is {cell}, but {other_name} is {other}"));
            }
        }
        Ok(Some(value))
    }

    pub fn word<T: FromStr<Err = Error> + PartialEq>(
        &self,
        column: &str,
    ) -> Result<Option<T>, String> {
        self.parse(column, |text| text.parse().map_err(rule_of))
    }

    fn whole(&self, column: &str) -> Result<Option<u64>, String> {
        self.parse(column, whole_number)
    }

    fn scalar(&self, column: &str, input: DType) -> Result<Option<Complex64>, String> {
        self.parse(column, |text| {
            let plain = if self.decimal_comma { text.replace(',', ".") } else { text.into() };
            let number = plain.replace('\u{2212}', "-").parse::<Complex64>().ok();
            match number.filter(|number| number.is_finite()) {
                Some(number) if number.im == 0.0 || input.is_complex() => Ok(number),
                Some(_) => Err(format!("{} is complex, and {input} is not", quote(text))),
                None => Err(format!("{} is not a finite number such as -0.5", quote(text))),
            }
        })
    }
}

fn narrow_number(text: &str) -> Result<u32, String> {
    whole_number(text)?.try_into().map_err(|_| format!("{} is 2^32 or more", quote(text)))
}

/// Reads yes or no, as people, spreadsheets and pandas write them.
fn switch(text: &str) -> Option<bool> {
    match (&*text.to_ascii_lowercase(), whole_number(text)) {
        ("true" | "yes", _) | (_, Ok(1)) => Some(true),
        ("false" | "no" | "none", _) | (_, Ok(0)) => Some(false),
        _ => None,
    }
}
