//! Reads a crate's modules, and which of them each one names. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, Type, UseTree, Visibility};

/// From the crate's root, which is the empty path.
pub type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` binds.
    aliases: BTreeMap<String, Vec<String>>,
    /// Its imports and the paths in its code, as they are written.
    paths: Vec<Vec<String>>,
    /// The types that it gives methods of their own.
    extended: Vec<String>,
}

#[derive(Default)]
pub struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    pub fn read(root: &Path) -> Result<Self> {
        let mut all = Self::default();
        let folder = root.parent().unwrap_or(root);
        all.read_file(root, folder, Vec::new()).map(|()| all)
    }

    pub fn modules(&self) -> impl Iterator<Item = &ModulePath> {
        self.0.keys()
    }

    /// Each module with those that define what it uses. A re-export leads on to the definition.
    pub fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let each = self.0.iter().flat_map(|(at, module)| {
            let homes = module.paths.iter().filter_map(|path| self.home(at, path));
            homes.map(|home| (at.clone(), home))
        });
        each.filter(|(from, to)| from != to).collect()
    }

    /// Each module with the types that it adds methods to, and where those are defined.
    pub fn extensions(&self) -> impl Iterator<Item = (&ModulePath, &String, ModulePath)> {
        self.0.iter().flat_map(move |(at, module)| {
            let home = move |name: &String| self.home(at, std::slice::from_ref(name));
            (module.extended.iter()).filter_map(move |name| Some((at, name, home(name)?)))
        })
    }

    /// Where `path`, as written in the module `at`, ends. `None` if it is another crate's.
    fn home(&self, at: &[String], path: &[String]) -> Option<ModulePath> {
        let mut here = at.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&here[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => here.clear(),
                "super" => drop(here.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => here = child,
                _ => {
                    let alias = self.0.get(&here)?.aliases.get(name);
                    return match alias.filter(|target| target[0] != *name) {
                        Some(target) => self.home(&here, &[target, &path[index + 1..]].concat()),
                        None => (index > 0 && alias.is_none()).then_some(here),
                    };
                }
            }
        }
        Some(here)
    }

    fn read_file(&mut self, file: &Path, folder: &Path, at: ModulePath) -> Result<()> {
        let parse = || anyhow::Ok(syn::parse_file(&std::fs::read_to_string(file)?)?);
        let items = parse().with_context(|| file.display().to_string())?.items;
        self.read_items(items, folder, at)
    }

    fn read_items(&mut self, items: Vec<Item>, folder: &Path, at: ModulePath) -> Result<()> {
        let mut module = Module::default();
        for item in items.into_iter().filter(|item| !is_for_tests(item)) {
            match item {
                // It is another crate's file, and is checked there.
                Item::Mod(child) if child.attrs.iter().any(|it| it.path().is_ident("path")) => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let (below, at) = (folder.join(&name), [&at[..], &[name]].concat());
                    let files = [below.with_extension("rs"), below.join("mod.rs")];
                    match child.content {
                        Some((_, items)) => self.read_items(items, &below, at)?,
                        None => {
                            let file = &files[usize::from(!files[0].exists())];
                            self.read_file(file, &below, at)?;
                        }
                    }
                }
                Item::Use(import) => {
                    let is_private = matches!(import.vis, Visibility::Inherited);
                    module.bind(&import.tree, Vec::new(), is_private);
                }
                item => {
                    if let Item::Impl(block) = &item
                        && let (None, Type::Path(own)) = (&block.trait_, &*block.self_ty)
                    {
                        let name = own.path.segments.last().map(|it| it.ident.to_string());
                        module.extended.extend(name);
                    }
                    module.scan(item.to_token_stream());
                }
            }
        }
        // A re-export counts as an import only if the module's own code uses it.
        (module.paths).retain(|path| path.len() > 1 || module.aliases.contains_key(&path[0]));
        self.0.insert(at, module);
        Ok(())
    }
}

impl Module {
    fn bind(&mut self, tree: &UseTree, mut path: Vec<String>, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.bind(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                let each = |tree| self.bind(tree, path.clone(), is_private);
                return group.items.iter().for_each(each);
            }
            UseTree::Glob(_) => return self.paths.push([path, vec!["*".into()]].concat()),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        // A trait is used without being named.
        if is_private && last.to_string().starts_with(char::is_uppercase) {
            self.paths.push(path.clone());
        }
        let alias = alias.or_else(|| path.last().cloned()).unwrap_or_default();
        self.aliases.insert(alias, path);
    }

    /// Goes by tokens, so that it sees into macros.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut colons, mut is_member) = (0, false);
        for token in tokens {
            match &token {
                TokenTree::Ident(name) => match self.paths.last_mut() {
                    Some(path) if colons == 2 => path.push(name.to_string()),
                    _ if is_member => self.paths.push(vec![".".into()]),
                    _ => self.paths.push(vec![name.to_string()]),
                },
                // Not a visibility such as `pub(in crate::vm)`.
                TokenTree::Group(group) if !group.stream().to_string().starts_with("in ") => {
                    self.scan(group.stream());
                }
                _ => {}
            }
            let is = |mark| matches!(&token, TokenTree::Punct(it) if it.as_char() == mark);
            colons = if is(':') { colons + 1 } else { 0 };
            is_member = is('.') && !is_member;
        }
    }
}

fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    // A rig stands in for a guest, in the tests and the fuzz targets.
    let conditions = ["cfg (test)", r#"cfg (any (test , feature = "rig"))"#];
    (attributes.iter()).any(|it| conditions.contains(&&*it.meta.to_token_stream().to_string()))
}
