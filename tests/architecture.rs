//! Holds the imports in `src/` to the tables in `docs/architecture.md`. Code under `#[cfg(test)]` is exempt.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const PAGE: &str = include_str!("../docs/architecture.md");

/// What the code of one module uses.
#[derive(Default)]
struct Module {
    /// Such as `["plan", "decide"]`.
    path: Vec<String>,
    /// The paths that it names and that begin with `crate` or `super`, each from the crate's root.
    imports: Vec<Vec<String>>,
    /// The fields and methods that follow a dot.
    fields: Vec<String>,
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| token.to_string().replace(' ', "") == text)
}

fn braces(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

/// The paths that `tokens` begin with, after `prefix`. There are several for `a::{b, c}`.
fn paths(mut prefix: Vec<String>, tokens: &[TokenTree]) -> Vec<Vec<String>> {
    let Some(first) = tokens.first() else { return Vec::new() };
    if let Some(list) = braces(first) {
        let list = Vec::from_iter(list);
        let entries = list.split(|token| is(Some(token), ","));
        return entries.flat_map(|entry| paths(prefix.clone(), entry)).collect();
    }
    match &*first.to_string() {
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        "self" => {}
        name => prefix.push(name.into()),
    }
    if is(tokens.get(1), ":") && is(tokens.get(2), ":") { paths(prefix, &tokens[3..]) } else { vec![prefix] }
}

impl Module {
    /// The module at `path`, followed by all modules inside it. `read` gives the source of each.
    fn tree(path: Vec<String>, source: TokenStream, read: &impl Fn(&[String]) -> String) -> Vec<Self> {
        let (mut module, mut inner) = (Self { path, ..Self::default() }, Vec::new());
        module.scan(source, &mut |path, body| {
            let body = body.unwrap_or_else(|| read(&path).parse().unwrap());
            inner.extend(Self::tree(path, body, read));
        });
        inner.insert(0, module);
        inner
    }

    fn scan(&mut self, source: TokenStream, on_module: &mut dyn FnMut(Vec<String>, Option<TokenStream>)) {
        let (tokens, mut at) = (Vec::from_iter(source), 0);
        while let Some(token) = tokens.get(at) {
            let (before, after) = (at.checked_sub(1).map(|at| &tokens[at]), tokens.get(at + 1));
            match token {
                TokenTree::Punct(_) if is(Some(token), "#") && is(after, "[cfg(test)]") => {
                    let ends_item = |token: &TokenTree| is(Some(token), ";") || braces(token).is_some();
                    at += tokens[at..].iter().position(ends_item).unwrap_or(tokens.len());
                }
                TokenTree::Ident(word) if word == "mod" => {
                    let path = [&self.path[..], &[tokens[at + 1].to_string()]].concat();
                    on_module(path, braces(&tokens[at + 2]));
                    at += 2;
                }
                TokenTree::Ident(word) if (word == "crate" || word == "super") && !is(before, ":") => {
                    self.imports.extend(paths(self.path.clone(), &tokens[at..]));
                }
                TokenTree::Ident(word) if is(before, ".") => self.fields.push(word.to_string()),
                TokenTree::Group(group) => self.scan(group.stream(), on_module),
                _ => {}
            }
            at += 1;
        }
    }

    fn name(&self) -> String {
        self.path.join("::")
    }
}

fn crate_of(root: &str, read: impl Fn(&[String]) -> String) -> Vec<Module> {
    Module::tree(Vec::new(), root.parse().unwrap(), &read)
}

fn our_crate() -> Vec<Module> {
    crate_of(include_str!("../src/lib.rs"), |path| {
        let place = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path.join("/"));
        fs::read_to_string(place.with_extension("rs"))
            .or_else(|_| fs::read_to_string(place.join("mod.rs")))
            .unwrap()
    })
}

/// A row of a table: a module or stage, and those that it may import.
struct Row {
    name: String,
    may_import: Vec<String>,
}

/// The rows of the table whose first column is headed `heading`.
fn table(heading: &str) -> Vec<Row> {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |")));
    let cells = lines.skip(2).take_while(|line| line.starts_with('|')).map(|line| {
        let cells = Vec::from_iter(line.trim_matches('|').split('|').map(str::trim));
        (cells[0].trim_matches('`').to_owned(), cells[2])
    });
    let (names, imports): (Vec<String>, Vec<&str>) = cells.unzip();
    assert!(!names.is_empty(), "docs/architecture.md has no table of {heading}s");
    let row = |(index, imports): (usize, &str)| {
        // What follows a semicolon is a remark.
        let may_import = match imports.split(';').next().unwrap() {
            "Anything" => names.clone(),
            "All of the above" => names[..index].to_vec(),
            list => list.split('`').skip(1).step_by(2).map(Into::into).collect(),
        };
        Row { name: names[index].clone(), may_import }
    };
    imports.into_iter().enumerate().map(row).collect()
}

fn module_faults(modules: &[Module]) -> Vec<String> {
    let (rows, mut faults) = (table("Module"), Vec::new());
    for module in modules {
        let Some(top) = module.path.first() else { continue };
        let Some(row) = rows.iter().find(|row| row.name == *top) else {
            faults.push(format!("{top} has no row"));
            continue;
        };
        let imported = module.imports.iter().filter_map(|path| path.first());
        let forbidden = imported.filter(|name| *name != top && !row.may_import.contains(name));
        faults.extend(forbidden.map(|name| format!("{} imports {name}", module.name())));
    }
    faults
}

#[test]
fn each_module_imports_only_what_its_row_allows() {
    let modules = our_crate();
    for row in table("Module") {
        assert!(modules.iter().any(|module| module.name() == row.name), "there is no module {}", row.name);
    }
    assert_eq!(module_faults(&modules), [""; 0]);
}

#[test]
fn a_forbidden_import_is_found_however_it_is_written() {
    let faults = |source| module_faults(&crate_of(source, |_| "use crate::cli;".into()));
    for (source, fault) in [
        ("mod plan { use crate::{model::Host, bmc::{Bmc, Access}}; }", "plan imports bmc"),
        ("mod plan { fn now() { format!(\"{}\", crate::clock::Clock::real()); } }", "plan imports clock"),
        ("mod model { mod host { use super::super::observe as seen; } }", "model::host imports observe"),
        ("mod mock { #[cfg(test)] mod tests {} use crate::bmc; }", "mock imports bmc"),
        ("mod controller { mod file; }", "controller::file imports cli"),
        ("mod api { use crate::*; }", "api imports *"),
        ("mod extra {}", "extra has no row"),
    ] {
        assert_eq!(faults(source).first().map(String::as_str), Some(fault), "{source}");
    }
    let allowed = "mod plan { /** [`crate::bmc`] */ pub(crate) use crate::model; #[cfg(test)] mod file; }";
    assert_eq!(faults(allowed), [""; 0]);
}

/// These stages get what the planner has assessed, and no raw observation.
const WITHOUT_OBSERVATIONS: [&str; 5] = ["limits", "action", "decide", "sync", "explain"];
/// It reports failed writes, which only the snapshot knows of.
const MAY_OBSERVE: &str = "plan::explain::warnings";
/// These stages decide, so they must not read the fields of a status that only explain.
const DECIDING: [&str; 3] = ["limits", "action", "decide"];
const EXPLAINING_FIELDS: [&str; 2] = ["waiting", "state"];

fn stage_faults(modules: &[Module]) -> Vec<String> {
    let (rows, mut faults) = (table("Stage"), Vec::new());
    let position = |name: &str| rows.iter().position(|row| row.name == name);
    for module in modules {
        let [top, stage, ..] = &module.path[..] else { continue };
        if top != "plan" {
            continue;
        }
        let (name, own) = (module.name(), position(stage));
        if own.is_none() && module.path.len() > 2 {
            faults.push(format!("{stage} has no row"));
        }
        let may_import = |other: &String| match (own, position(other)) {
            (_, None) => other != "*",
            (Some(own), Some(at)) => at == own || (at < own && rows[own].may_import.contains(other)),
            (None, Some(_)) => false,
        };
        let may_observe = name == MAY_OBSERVE || !WITHOUT_OBSERVATIONS.contains(&stage.as_str());
        for import in &module.imports {
            match &import[..] {
                [top, other, ..] if top == "plan" && !may_import(other) => {
                    faults.push(format!("{name} imports {other}"))
                }
                [top, ..] if top == "observe" && !may_observe => {
                    faults.push(format!("{name} imports observe"))
                }
                _ => {}
            }
        }
        if DECIDING.contains(&stage.as_str()) {
            let read = module.fields.iter().filter(|field| EXPLAINING_FIELDS.contains(&field.as_str()));
            faults.extend(read.map(|field| format!("{name} reads .{field}")));
        }
    }
    faults
}

#[test]
fn each_stage_of_the_planner_imports_only_earlier_ones() {
    let modules = our_crate();
    for row in table("Stage") {
        let name = format!("plan::{}", row.name);
        assert!(modules.iter().any(|module| module.name() == name), "there is no module {name}");
    }
    assert_eq!(stage_faults(&modules), [""; 0]);
}

#[test]
fn each_rule_for_the_stages_can_fail() {
    let faults = |plan| stage_faults(&crate_of(&format!("mod plan {{ {plan} }}"), |_| String::new()));
    for (source, fault) in [
        ("mod assess { use crate::plan::decide::Repair; }", "plan::assess imports decide"),
        (
            "mod limits { mod rate { use super::super::{time, action}; } }",
            "plan::limits::rate imports action",
        ),
        ("mod limits { use super::*; }", "plan::limits imports *"),
        ("mod time { use super::assess::Host; }", "plan::time imports assess"),
        ("mod explain { use crate::{model, observe::Seen}; }", "plan::explain imports observe"),
        ("mod decide { fn f() { status.waiting.is_empty(); } }", "plan::decide reads .waiting"),
        ("mod action { fn f() { host.status.state; } }", "plan::action reads .state"),
        ("mod extra { mod file; }", "extra has no row"),
    ] {
        assert_eq!(faults(source), [fault], "{source}");
    }
    let allowed =
        "use self::decide; mod decide { use super::{assess, time}; } mod polling { use crate::observe; }";
    assert_eq!(faults(allowed), [""; 0]);
}
