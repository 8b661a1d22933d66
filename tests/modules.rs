//! No two modules import each other, nor do two folders, in any crate or in the Python package.
//! Modules name each other by real paths, since a root's re-exports would hide such a cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::Item;

const CRATE_ROOTS: [&str; 11] = [
    "runtime/src/lib.rs",
    "generator/src/lib.rs",
    "formats/src/lib.rs",
    "sweep/src/lib.rs",
    "src/lib.rs",
    "src/bin/macrotile/main.rs",
    "bindings/blas/src/lib.rs",
    "bindings/c/src/lib.rs",
    "bindings/gpublas/src/lib.rs",
    "bindings/interpose/src/lib.rs",
    "bindings/python/src/lib.rs",
];

/// A path's segments. A module's start below its crate's root.
type Segments = Vec<String>;

/// One module's use of another.
struct Import {
    from: Segments,
    to: Segments,
    /// The file and the path, for messages.
    place: String,
}

/// A crate without its unit tests.
#[derive(Default)]
struct Crate {
    /// Each module's file, and the paths in it.
    modules: BTreeMap<Segments, (PathBuf, Vec<Segments>)>,
    /// The names that the root has without a `use`, and the module that defines each.
    root_names: BTreeMap<String, Segments>,
}

impl Crate {
    /// Adds the module in `file`, whose children lie in `folder`.
    fn read(&mut self, module: Segments, file: &Path, folder: &Path) {
        let source = fs::read_to_string(file).unwrap();
        let mut paths = Vec::new();
        for item in syn::parse_file(&source).unwrap().items {
            let tokens = item.to_token_stream();
            let has = |attribute| attributes(tokens.clone()).any(|text| text == attribute);
            match &item {
                _ if has("[cfg(test)]") => {}
                Item::Mod(child) if child.content.is_none() => {
                    let name = child.ident.to_string();
                    let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
                    let file = files.map(|it| folder.join(it)).into_iter().find(|it| it.exists());
                    let folder = folder.join(&name);
                    self.read([module.clone(), vec![name]].concat(), &file.unwrap(), &folder);
                }
                // Such a macro's real path is at the root, and its body must use public paths.
                Item::Macro(definition) if has("[macro_export]") => {
                    let name = definition.ident.as_ref().unwrap().to_string();
                    self.root_names.insert(name, module.clone());
                }
                _ => {
                    let name = defined_name(&item).filter(|_| module.is_empty());
                    self.root_names.extend(name.map(|name| (name, Vec::new())));
                    paths.extend(paths_in(tokens));
                }
            }
        }
        self.modules.insert(module, (file.into(), paths));
    }

    /// The path from the root, if `path` starts with `crate`, `super`, `self` or a child's name.
    fn absolute(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        match path[0].as_str() {
            "crate" => Some(path[1..].into()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => {
                Some([&module[..module.len().checked_sub(supers)?], &path[supers..]].concat())
            }
            _ if self.modules.contains_key(&[module, &path[..1]].concat()) => {
                Some([module, path].concat())
            }
            _ => None,
        }
    }

    fn faults(root: &Path) -> BTreeSet<String> {
        let mut whole = Self::default();
        whole.read(Vec::new(), root, root.parent().unwrap());
        let (mut imports, mut faults) = (Vec::new(), BTreeSet::new());
        for (from, (file, paths)) in &whole.modules {
            for path in paths.iter().filter_map(|path| whole.absolute(from, path)) {
                let place = format!("{} uses crate::{}", file.display(), path.join("::"));
                let is_module = |length: &usize| whole.modules.contains_key(&path[..*length]);
                let to = match (1..=path.len()).rev().find(is_module) {
                    Some(length) => Some(path[..length].into()),
                    None => path.first().and_then(|name| whole.root_names.get(name)).cloned(),
                };
                match to {
                    Some(to) => imports.push(Import { from: from.clone(), to, place }),
                    None => faults.extend([format!("root re-export: {place}")]),
                }
            }
        }
        faults.extend(cycles(&imports));
        faults
    }
}

/// An item's attributes, without spaces.
fn attributes(item: TokenStream) -> impl Iterator<Item = String> {
    let leading = item.into_iter().take_while(|token| !matches!(token, TokenTree::Ident(_)));
    leading.map(|token| token.to_string().replace(' ', ""))
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// Every path of two segments or more. Reading tokens also finds those in macros' arguments.
fn paths_in(tokens: TokenStream) -> Vec<Segments> {
    let tokens = Vec::from_iter(tokens);
    let (mut rest, mut paths) = (&tokens[..], Vec::new());
    while let [first, after @ ..] = rest {
        if let TokenTree::Group(group) = first {
            paths.extend(paths_in(group.stream()));
            rest = after;
        } else {
            paths.extend(take_paths(&mut rest).into_iter().filter(|path| path.len() > 1));
        }
    }
    paths
}

/// Takes `a::b::{c, d::e}` from the front of `tokens`, or else one token.
fn take_paths(tokens: &mut &[TokenTree]) -> Vec<Segments> {
    let is =
        |token: &TokenTree, sign| matches!(token, TokenTree::Punct(it) if it.as_char() == sign);
    match tokens.split_off_first() {
        Some(TokenTree::Ident(name)) => {
            let tails = match *tokens {
                [x, y, rest @ ..] if is(x, ':') && is(y, ':') => {
                    *tokens = rest;
                    take_paths(tokens)
                }
                _ => vec![Vec::new()],
            };
            tails.into_iter().map(|tail| [vec![name.to_string()], tail].concat()).collect()
        }
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
            let list = Vec::from_iter(group.stream());
            let branches = list.split(|token| is(token, ',')).filter(|it| !it.is_empty());
            branches.flat_map(|mut branch| take_paths(&mut branch)).collect()
        }
        _ => vec![Vec::new()],
    }
}

/// The imports that lie on a cycle. Each counts where its two paths part, so it joins two files or
/// folders that lie side by side, or one of them and their parent's own file.
fn cycles(imports: &[Import]) -> BTreeSet<String> {
    let ends = |Import { from, to, .. }: &Import| {
        let shared = from.iter().zip(to).take_while(|(x, y)| x == y).count();
        [from, to].map(|path| {
            let own = path.get(shared).map_or("(own file)", String::as_str);
            path[..shared].iter().map(|folder| format!("{folder}/")).collect::<String>() + own
        })
    };
    let edges: BTreeSet<_> = imports.iter().map(ends).filter(|[from, to]| from != to).collect();
    let leads_back = |[from, to]: &&[String; 2]| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![to]);
        while let Some(node) = pending.pop() {
            let next = edges.iter().filter(|edge| edge[0] == *node).map(|edge| &edge[1]);
            pending.extend(next.filter(|&next| seen.insert(next)));
        }
        seen.contains(from)
    };
    let cyclic: BTreeSet<_> = edges.iter().filter(leads_back).collect();
    let describe = |import: &Import| {
        let [from, to] = cyclic.get(&ends(import))?;
        Some(format!("cycle through {from} -> {to}: {}", import.place))
    };
    imports.iter().filter_map(describe).collect()
}

fn python_faults(package: &Path) -> BTreeSet<String> {
    let mut imports = Vec::new();
    let files = package.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "py")) {
        let from = vec![file.file_stem().unwrap().display().to_string()];
        for line in fs::read_to_string(&file).unwrap().lines() {
            let line = line.replace(" macrotile.", " .").replace(" macrotile ", " . ");
            let words = Vec::from_iter(line.split([' ', ',']).filter(|word| !word.is_empty()));
            let names = match &words[..] {
                ["from", ".", "import", names @ ..] => names.into(),
                ["from" | "import", module, ..] => Vec::from_iter(module.strip_prefix('.')),
                _ => Vec::new(),
            };
            for name in names {
                let is_module = |ending| package.join(name).with_extension(ending).exists();
                let to = if is_module("py") || is_module("pyi") { name } else { "__init__" };
                let place = format!("{} uses {name}", file.display());
                imports.push(Import { from: from.clone(), to: vec![to.into()], place });
            }
        }
    }
    cycles(&imports)
}

#[test]
fn no_two_modules_import_each_other() {
    let mut faults = python_faults(Path::new("bindings/python/macrotile"));
    faults.extend(CRATE_ROOTS.iter().flat_map(|root| Crate::faults(Path::new(root))));
    assert!(faults.is_empty(), "\n{}", Vec::from_iter(faults).join("\n"));
}

#[test]
fn planted_cycles_and_re_exports_are_found() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("a")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("a/mod.rs", "mod x; mod y;"),
        ("a/x.rs", "use crate::{b::{self, B}}; #[cfg(test)] mod tests { use crate::a::y::Y; }"),
        ("a/y.rs", "use super::x::X;"),
        ("b.rs", "fn f() { dbg!(crate::a::y::Y); }"),
        ("c.rs", "use crate::B;"),
        ("__init__.py", "from . import one"),
        ("one.py", "def f():\n    from macrotile import g"),
    ] {
        fs::write(directory.path().join(file), text).unwrap();
    }
    let mut faults = Crate::faults(&directory.path().join("lib.rs"));
    faults.extend(python_faults(directory.path()));
    let kinds = BTreeSet::from_iter(faults.iter().map(|fault| fault.split(':').next().unwrap()));
    let expected = [
        "cycle through __init__ -> one",
        "cycle through one -> __init__",
        "cycle through a -> b",
        "cycle through b -> a",
        "root re-export",
    ];
    assert_eq!(kinds, expected.into());
}
