//! No file of a library crate imports itself by way of others, so each can be read after those that
//! it uses. A re-export counts as an import of the file that defines the item.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility};

/// From `crate`, as in `["pool", "lease"]`.
type ModulePath = Vec<String>;

struct Import {
    path: ModulePath,
    is_re_export: bool,
}

type Crate = BTreeMap<ModulePath, Vec<Import>>;

fn paths_in(tree: &UseTree, mut path: ModulePath) -> Vec<ModulePath> {
    let mut enter = |name: &syn::Ident| match &*name.to_string() {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        name => path.push(name.to_owned()),
    };
    match tree {
        UseTree::Path(it) => {
            enter(&it.ident);
            return paths_in(&it.tree, path);
        }
        UseTree::Group(it) => {
            return it
                .items
                .iter()
                .flat_map(|it| paths_in(it, path.clone()))
                .collect();
        }
        UseTree::Name(it) => enter(&it.ident),
        UseTree::Rename(it) => enter(&it.ident),
        UseTree::Glob(_) => {}
    }
    vec![path]
}

fn imports_in(module: &ModulePath, source: &str) -> Vec<Import> {
    let mut imports = Vec::new();
    for item in syn::parse_file(source).unwrap().items {
        if let Item::Use(item) = item {
            let is_re_export = !matches!(item.vis, Visibility::Inherited);
            let paths = paths_in(&item.tree, module.clone()).into_iter();
            imports.extend(paths.map(|path| Import { path, is_re_export }));
        }
    }
    imports
}

fn read(folder: &Path, module: &ModulePath, into: &mut Crate) {
    for entry in fs::read_dir(folder).unwrap() {
        let (path, mut inner) = (entry.unwrap().path(), module.clone());
        let name = path.file_stem().unwrap().to_str().unwrap();
        inner.extend((name != "mod" && name != "lib").then(|| name.to_owned()));
        if path.is_dir() {
            read(&path, &inner, into);
        } else if path.extension().is_some_and(|it| it == "rs") {
            into.insert(
                inner.clone(),
                imports_in(&inner, &fs::read_to_string(&path).unwrap()),
            );
        }
    }
}

/// The module that defines what the path names. Another crate's item stays with the importer.
fn definer(modules: &Crate, path: &[String]) -> ModulePath {
    let depth = (0..=path.len())
        .rfind(|depth| modules.contains_key(&path[..*depth]))
        .unwrap();
    let (module, rest) = path.split_at(depth);
    let passed_on =
        |it: &&Import| rest.len() == 1 && it.path.last() == rest.first() && it.path != path;
    match modules[module].iter().find(passed_on) {
        Some(import) => definer(modules, &import.path),
        None => module.to_vec(),
    }
}

/// The modules that are left after taking away, again and again, those at either end of a chain.
fn in_circles(modules: &Crate) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (module, imports) in modules {
        let used = imports
            .iter()
            .filter(|it| !it.is_re_export)
            .map(|it| definer(modules, &it.path));
        edges.extend(
            used.filter(|it| it != module)
                .map(|it| (module.clone(), it)),
        );
    }
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges
                .iter()
                .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
                .collect();
        }
    }
}

#[test]
fn the_library_crates_have_no_circle_of_imports() {
    let mut circles = BTreeMap::new();
    for name in [
        ".",
        "counter-check",
        "counter-core",
        "counter-memory",
        "counter-redis",
        "counter-sql",
    ] {
        let (mut modules, root) = (Crate::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
        read(&root.join(name).join("src"), &Vec::new(), &mut modules);
        circles.insert(name, in_circles(&modules));
    }
    assert!(circles.values().all(Vec::is_empty), "{circles:#?}");
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let files = [
        ("", "pub use a::A;"),
        ("a", "use crate::b::B; use std::fs;"),
        ("b", "use crate::A;"),
        ("c", "use super::A;"),
    ];
    let module = |(name, source): (&str, _)| {
        let path = Vec::from_iter(name.split_terminator('/').map(String::from));
        (path.clone(), imports_in(&path, source))
    };
    assert_eq!(
        in_circles(&Crate::from(files.map(module))),
        ["a -> b", "b -> a"]
    );
}
