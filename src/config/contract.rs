//! Parses contract files. They have the same contract keys as a task in a plan, and a standing
//! contract also lists the branches that it applies to.

use std::path::Path;

use anyhow::Result;

use super::document::{self, KeySegment, TomlDocument, TomlNode};
use crate::model::contract::Contract;
use crate::model::contract::pattern::Pattern;
use crate::model::contract::standing::StandingContract;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::files::FileReader;
use crate::model::run::plan::validate_contract;
use crate::text;

const ERROR_CODE: ErrorCode = ErrorCode::BadContract;
const STANDING_CONTRACTS_DIRECTORY: &str = ".team/contracts";

/// Reads the contract file at `path`. If it is a standing contract, `branches` is ignored.
pub fn read_file(path: &Path) -> Result<Contract> {
    Ok(decode_with_branches(&TomlDocument::read_file(path, ERROR_CODE)?)?.0)
}

/// Parses the content of a contract file, such as a blob from a commit. `branches` is ignored.
pub fn parse_file(bytes: &[u8], file_label: &str) -> Result<Contract> {
    Ok(decode_with_branches(&TomlDocument::new(bytes, file_label, ERROR_CODE)?)?.0)
}

pub fn parse(text: &str, file_label: &str) -> Result<Contract> {
    let document = TomlDocument::new(text.as_bytes(), file_label, ERROR_CODE)?;
    decode_contract(&document, document.parse_root()?, &[])
}

/// Loads the standing contracts in `files`. An invalid one is an error, because it might apply to
/// the branch that is being checked.
pub fn load_standing_contracts(files: &dyn FileReader) -> Result<Vec<StandingContract>> {
    let create_file_type_error = |path: &str| {
        CommandError::usage(
            ERROR_CODE,
            format!("{} is not a regular file or directory", text::escape_bytes(path.as_bytes())),
        )
        .with_hint("commit the contract itself there, not a link to it")
    };
    let names = files.list_directory(STANDING_CONTRACTS_DIRECTORY)?;
    if names.is_empty() && files.exists(STANDING_CONTRACTS_DIRECTORY)? {
        return Err(create_file_type_error(STANDING_CONTRACTS_DIRECTORY).into());
    }
    let load_contract = |name: &String| {
        let path = format!("{STANDING_CONTRACTS_DIRECTORY}/{name}");
        let bytes = files.read_file(&path)?;
        let file_label = text::escape_bytes(path.as_bytes());
        let document = TomlDocument::new(
            &bytes.ok_or_else(|| create_file_type_error(&path))?,
            &file_label,
            ERROR_CODE,
        )?;
        let (contract, branches) = decode_with_branches(&document)?;
        if contract.done_when.is_some() && !branches.is_empty() {
            let message =
                "a contract with `branches` cannot have `done_when`, which would never run";
            let error = document.create_key_error(&[KeySegment::Key("done_when")], message);
            return Err(error.with_hint("make it a [[gate]] in .team/config.toml").into());
        }
        Ok(StandingContract { file: file_label, branches, contract })
    };
    names.iter().filter(|name| name.ends_with(".toml")).map(load_contract).collect()
}

pub fn to_toml(contract: &Contract) -> String {
    toml::to_string(contract).expect("a contract is a table of strings, numbers and lists")
}

/// Returns `contract` without the entry that `selector` names: `KEY` for a whole key, or `KEY=ITEM`
/// for one item in a list.
pub fn remove_entry(contract: &Contract, selector: &str) -> Result<Contract> {
    let (key, item) =
        selector.split_once('=').map_or((selector, None), |(key, item)| (key, Some(item)));
    let key = key.replace('-', "_");
    let mut table = toml::Table::try_from(contract)?;
    let removed_value = match (item, table.get_mut(&key)) {
        (None, _) => table.remove(&key),
        (Some(item), Some(toml::Value::Array(list))) => {
            let position = list.iter().position(|value| value.as_str() == Some(item));
            position.map(|index| list.remove(index))
        }
        _ => None,
    };
    if removed_value.is_none() {
        let message = format!("the contract has no {}", text::escape_bytes(selector.as_bytes()));
        return Err(CommandError::usage(ERROR_CODE, message)
            .with_hint("git team contract show")
            .into());
    }
    Ok(table.try_into()?)
}

fn decode_with_branches(document: &TomlDocument) -> Result<(Contract, Vec<Pattern>)> {
    // An empty file typically results from a failed command, and would allow every change.
    if document.text().trim().is_empty() {
        let hint = "list the paths that may change, as in: allow = [\"src/**\"]";
        return Err(document.create_error(0..0, "the contract is empty").with_hint(hint).into());
    }
    let mut root = document.parse_root()?;
    let branch_patterns =
        document::remove_key(&mut root, "branches").map(|node| document.decode_node(node, &[]));
    Ok((
        decode_contract(document, root, &["branches"])?,
        branch_patterns.transpose()?.unwrap_or_default(),
    ))
}

fn decode_contract(
    document: &TomlDocument,
    root: TomlNode,
    extra_keys: &[&str],
) -> Result<Contract> {
    let contract = document.decode_node(root, extra_keys)?;
    match validate_contract(&contract).into_iter().next() {
        Some(error) => Err(document
            .create_key_error(&[KeySegment::Key(error.key)], error.message)
            .with_hint(error.hint)
            .into()),
        None => Ok(contract),
    }
}
