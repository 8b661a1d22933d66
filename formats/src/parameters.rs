//! The runtime's vocabulary, as YAML spells it.

use macrotile_runtime::{
    Arch, DType, Grouping, InstructionChoice, MainLoop, Parameters, Quantisation, Trans,
};

use crate::{
    source::Parsed,
    yaml::{FromNode, Node, from_node},
};

from_node! {
    Arch => |node| node.word(),
    DType => |node| node.word(),
    Trans => |node| node.word(),
    Grouping => |node| node.word(),
    Quantisation => |node| node.word(),
    InstructionChoice => |node| node.word(),
    MainLoop => |node| match node.as_text().map(str::to_ascii_lowercase).as_deref() {
        Some("staged") => Ok(MainLoop::Staged),
        Some("tma") => Ok(MainLoop::Tma),
        Some("thin") => Ok(MainLoop::Thin),
        _ => Err(node.expected("staged, tma or thin")),
    },
}

/// One field of [`Parameters`].
pub struct Key {
    pub name: &'static str,
    /// The values that a node forks into.
    pub choices: for<'n, 'a> fn(&'n Node<'a>) -> &'n [Node<'a>],
    /// Sets the field to one value.
    pub set: fn(&mut Parameters, &Node) -> Parsed<()>,
}

/// A list forks, unless it is one value of a type that is written as a list.
fn choices<'n, 'a, T: FromNode>(node: &'n Node<'a>, _field: &T) -> &'n [Node<'a>] {
    let items = node.one_or_many();
    let single = T::IS_LIST && items.first().is_none_or(|first| first.as_list().is_none());
    if single { std::slice::from_ref(node) } else { items }
}

macro_rules! keys {
    ($($field:ident)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($field)),*];
        pub const KEYS: &[Key] = &[$(Key {
            name: stringify!($field),
            choices: |node| choices(node, &Parameters::default().$field),
            set: |parameters, node| {
                parameters.$field = node.read().map_err(|fault| fault.of(stringify!($field)))?;
                Ok(())
            },
        }),*];
        // A field that is missing from the list below fails to compile here.
        const _: fn(Parameters) = |Parameters { $($field: _),* }| {};
    };
}

keys! {
    macro_tile main_loop instruction waves vector_width stages swizzle guarded occupancy cluster
    cluster_k swap_operands register_transpose slices prefetch tile_order split_k stream_k
    multiples min_size max_size optional
}
