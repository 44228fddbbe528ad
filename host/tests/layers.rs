//! Checks that the host's imports point only down its list of layers.
//!
//! The test reads tokens, so it covers `use` declarations, qualified paths and macro bodies, and
//! ignores comments and string literals.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};

/// The layers, from the highest to the lowest. `lib.rs` is above all layers. Any other top-level
/// module is a leaf, which may import only leaves.
const LAYERS: [&str; 6] = ["http", "service", "scheduler", "relay", "cluster", "store"];

/// Identifiers that may appear only in the listed top-level modules.
const RESTRICTED_IDENTIFIERS: [(&str, &[&str]); 3] =
    [("ResponseError", &["http"]), ("Problem", &["http"]), ("sqlx", &["store", "settings"])];

/// The names that one source file refers to.
#[derive(Default)]
struct SourceReferences {
    /// The items of the crate root that the file imports. `*` stands for a glob import.
    root_items: BTreeSet<String>,
    identifiers: BTreeSet<String>,
}

impl SourceReferences {
    /// Parses `source`, the text of a module that is `depth` levels below the crate root.
    fn from_source(source: &str, depth: usize) -> Self {
        let mut references = Self::default();
        references.scan_tokens(source.parse().expect("the source has valid tokens"), depth, depth);
        references
    }

    /// Scans `stream`, which is in a module at `module_depth`. Paths in `stream` are relative to a
    /// module at `base_depth`, which is lower inside the braces of `use super::{...}`.
    fn scan_tokens(&mut self, stream: TokenStream, module_depth: usize, base_depth: usize) {
        let tokens = Vec::from_iter(stream);
        // The depth of the module that the path up to the current token refers to.
        let mut path_depth = base_depth;
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Ident(name) if name == "crate" => path_depth = 0,
                TokenTree::Ident(name) if name == "super" => {
                    path_depth = path_depth.saturating_sub(1);
                }
                TokenTree::Ident(name) => {
                    self.identifiers.insert(name.to_string());
                    if path_depth == 0 {
                        self.root_items.insert(name.to_string());
                    }
                    path_depth = module_depth;
                }
                TokenTree::Punct(punct) if punct.as_char() == ':' => {}
                TokenTree::Punct(punct) => {
                    if punct.as_char() == '*' && path_depth == 0 {
                        self.root_items.insert("*".into());
                    }
                    path_depth = base_depth;
                }
                TokenTree::Group(group) => {
                    let is_inline_module = match &tokens[..index] {
                        [.., TokenTree::Ident(keyword), _name] => keyword == "mod",
                        _ => false,
                    };
                    if is_inline_module {
                        self.scan_tokens(group.stream(), module_depth + 1, module_depth + 1);
                    } else {
                        self.scan_tokens(group.stream(), module_depth, path_depth);
                    }
                    path_depth = module_depth;
                }
                TokenTree::Literal(_) => {}
            }
        }
    }
}

/// Returns the index of `module` in [`LAYERS`]. All leaves share the index after the last layer.
fn get_layer_index(module: &str) -> usize {
    LAYERS.iter().position(|layer| *layer == module).unwrap_or(LAYERS.len())
}

/// Returns a message for each forbidden reference in `source`, which is the content of the file at
/// `relative_path` in `src`. `modules` are the names of the crate's top-level modules.
fn find_violations(relative_path: &Path, source: &str, modules: &BTreeSet<String>) -> Vec<String> {
    let module = get_top_level_module(relative_path);
    let depth = relative_path.iter().count() - usize::from(relative_path.ends_with("mod.rs"));
    let references = SourceReferences::from_source(source, depth);
    let path = relative_path.display();

    let mut violations = Vec::new();
    for item in &references.root_items {
        if !modules.contains(item) {
            violations.push(format!("{path} imports `{item}` from lib.rs"));
        } else if get_layer_index(item) < get_layer_index(&module) {
            violations.push(format!("{path} imports the higher layer `{item}`"));
        }
    }
    for (identifier, allowed_modules) in RESTRICTED_IDENTIFIERS {
        if references.identifiers.contains(identifier) && !allowed_modules.contains(&&*module) {
            violations.push(format!("{path} uses `{identifier}` outside {allowed_modules:?}"));
        }
    }
    violations
}

fn get_top_level_module(relative_path: &Path) -> String {
    let first_component = relative_path.iter().next().expect("the path is not empty");
    first_component.to_string_lossy().trim_end_matches(".rs").into()
}

/// Returns the paths of all Rust files under `directory`.
fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[test]
fn imports_only_lower_layers() {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = list_source_files(&source_directory);
    let relative_paths = files.iter().map(|path| path.strip_prefix(&source_directory).unwrap());
    let relative_paths = Vec::from_iter(relative_paths.filter(|path| *path != Path::new("lib.rs")));
    let modules = BTreeSet::from_iter(relative_paths.iter().copied().map(get_top_level_module));
    for layer in LAYERS {
        assert!(modules.contains(layer), "the layer `{layer}` has no source file");
    }

    let mut violations = Vec::new();
    for path in relative_paths {
        let source = fs::read_to_string(source_directory.join(path)).unwrap();
        violations.extend(find_violations(path, &source, &modules));
    }
    assert!(violations.is_empty(), "forbidden references:\n{}", violations.join("\n"));
}

#[test]
fn detects_each_form_of_forbidden_reference() {
    let modules = BTreeSet::from_iter(LAYERS.into_iter().chain(["sync", "tasks"]).map(Into::into));
    for (path, source, expected_count) in [
        ("relay/mod.rs", "use crate::{store::{self, Store}, sync::lock, relay::Relay};", 0),
        ("relay/mod.rs", "use crate::service::Services;", 1),
        ("relay/mod.rs", "use crate::{store::{Store, Result}, http::{self}, scheduler as s};", 2),
        ("relay/mod.rs", "pub(crate) fn run() { vec![crate::scheduler::open()]; }", 1),
        ("relay/mod.rs", "use super::service;", 1),
        ("relay/mod.rs", "pub(super) fn run() {} mod tests { use super::*; }", 0),
        ("relay/daemon.rs", "use super::{service, socket::Socket};", 0),
        ("relay/daemon.rs", "use super::super::service;", 1),
        ("relay/daemon.rs", "use super::{socket, super::service};", 1),
        ("relay/daemon.rs", "/// [`crate::http`]\nconst TEXT: &str = \"crate::http\";", 0),
        ("store/mod.rs", "use crate::*;", 1),
        ("store/mod.rs", "use crate::Options;", 1),
        ("tasks.rs", "use crate::{store::Store, sync::lock};", 1),
        ("service/keys.rs", "fn load() -> Result<(), sqlx::Error> {}", 1),
    ] {
        let violations = find_violations(Path::new(path), source, &modules);
        assert_eq!(violations.len(), expected_count, "{path}: {source}: {violations:?}");
    }
}
