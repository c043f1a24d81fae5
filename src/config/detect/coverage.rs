//! Finds the source directories in which no gate runs tests.

use std::collections::BTreeSet;

use anyhow::Result;

use super::analysis::analyze_command;
use super::effects::Scope;
use super::files::{Repository, is_auxiliary_name, is_listed, is_within, join_path};
use super::projects::{find_owner, find_projects};
use super::statement::{WorkingDirectory, split_statements};
use super::toolchains::TOOLCHAINS;
use crate::model::files::FileReader;
use crate::model::gate::Gate;

/// Returns the directories with source files that none of `gates` tests, such as `web/ (node)`.
/// Only `paths` are considered, or the whole tree if it is `None`.
pub fn list_uncovered_directories(
    files: &dyn FileReader,
    gates: &[Gate],
    paths: Option<Vec<String>>,
) -> Result<Vec<String>> {
    let repository = &Repository::new(files);
    let paths = paths.unwrap_or_else(|| {
        let list_paths = |directory: &String| {
            repository
                .list_directory(directory)
                .iter()
                .filter_map(|name| join_path(directory, name))
                .collect::<Vec<_>>()
        };
        repository.list_source_directories().iter().flat_map(list_paths).collect()
    });
    let sources: BTreeSet<_> = paths.iter().filter_map(|path| parse_source_path(path)).collect();
    if sources.is_empty() || gates.is_empty() {
        return Ok(Vec::new());
    }
    let mut test_scopes: BTreeSet<Scope> = BTreeSet::new();
    // An unrecognized command is assumed to test everything below its working directory.
    let mut opaque_directories = Vec::new();
    for gate in gates {
        let effects = analyze_command(repository, "", &gate.run);
        let may_test = super::GateKind::from_gate(gate)
            .or(effects.get_kind())
            .is_none_or(|kind| kind.is_test());
        if effects.test_scopes.is_empty() && may_test {
            let mut directory = WorkingDirectory::new("");
            split_statements(&gate.run)
                .iter()
                .take_while(|statement| directory.apply_statement(statement))
                .count();
            opaque_directories.push(directory.current.unwrap_or_default());
        }
        test_scopes.extend(effects.test_scopes);
    }
    let projects = find_projects(repository);
    let mut uncovered = BTreeSet::new();
    for (directory, extension) in sources {
        let toolchains =
            TOOLCHAINS.iter().filter(|toolchain| is_listed(toolchain.extensions, extension));
        let scopes: Vec<Scope> =
            toolchains.map(|toolchain| (directory.to_owned(), toolchain.name)).collect();
        // The tests of one Go module do not enter a nested one. Other runners may.
        let is_tested = |scope: &Scope| {
            test_scopes.iter().any(|tested| {
                let is_same_project = find_owner(&projects, tested) == find_owner(&projects, scope);
                tested.1 == scope.1
                    && is_within(directory, &tested.0)
                    && (is_same_project || scope.1 == "python")
            })
        };
        if scopes.iter().any(is_tested)
            || opaque_directories.iter().any(|path| is_within(directory, path))
        {
            continue;
        }
        let owner = scopes
            .iter()
            .find_map(|scope| find_owner(&projects, scope))
            .map(|index| projects[index].files.directory.as_str());
        let label = owner
            .filter(|path| !path.is_empty())
            .unwrap_or(directory.split('/').next().unwrap_or(directory));
        uncovered.insert(format!(
            "{}/ ({})",
            crate::text::escape_bytes(label.as_bytes()),
            scopes[0].1
        ));
    }
    repository.finish()?;
    Ok(uncovered.into_iter().collect())
}

/// Returns the directory and the extension of `path`, if it is a source file of the product.
fn parse_source_path(path: &str) -> Option<(&str, &str)> {
    let (directory, name) = path.rsplit_once('/')?;
    let (_, extension) = name.rsplit_once('.')?;
    let is_source = TOOLCHAINS.iter().any(|toolchain| is_listed(toolchain.extensions, extension));
    (is_source && !directory.split('/').any(is_auxiliary_name)).then_some((directory, extension))
}
