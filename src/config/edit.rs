//! Edits config files. An edit preserves comments and formatting, and never produces a file that
//! fails validation.

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

use super::detect::Detection;
use super::document::TomlDocument;
use super::layers::{ERROR_CODE, PersonalConfig};
use super::project::{POLICY_PATH, RepoConfig};
use crate::model::error::CommandError;
use crate::text;

/// The content of one config file.
pub enum ConfigSource<'a> {
    Policy(&'a [u8]),
    Personal { label: &'a str, bytes: &'a [u8] },
}

impl ConfigSource<'_> {
    /// Returns the file content with the dotted `key` set to `values`. A gate is addressed by its
    /// name, as in `gate.unit.run`.
    pub fn set_key(&self, key: &str, values: &[String]) -> Result<String, CommandError> {
        let mut errors = Vec::new();
        // Command-line arguments are untyped, so use the first type that is valid for `key`.
        for candidate in list_candidate_values(values) {
            let mut document = self.parse_document()?;
            let (table, leaf_key) = resolve_parent_table(&mut document, key)?;
            set_value(table, leaf_key, candidate);
            match self.render_document(&document) {
                Ok(text) => return Ok(text),
                Err(error) => errors.push(error),
            }
        }
        let best_error_index = errors.iter().position(|error| !error.message.contains(" must be "));
        Err(errors.swap_remove(best_error_index.unwrap_or(0)))
    }

    /// Returns the file content without `key`, which may also name a whole gate or agent. Returns
    /// `None` if `key` is not set.
    pub fn unset_key(&self, key: &str) -> Result<Option<String>, CommandError> {
        let mut document = self.parse_document()?;
        let gates = document.get_mut("gate").and_then(Item::as_array_of_tables_mut);
        let removed_gate = gates.zip(key.strip_prefix("gate.")).and_then(|(gates, name)| {
            let index = gates.iter().position(|gate| has_name(gate, name))?;
            Some(gates.remove(index))
        });
        if removed_gate.is_none() {
            let Ok((table, leaf_key)) = resolve_parent_table(&mut document, key) else {
                return Ok(None);
            };
            if table.remove(leaf_key).is_none() {
                return Ok(None);
            }
        }
        self.render_document(&document).map(Some)
    }

    fn get_label_and_bytes(&self) -> (&str, &[u8]) {
        match *self {
            Self::Policy(bytes) => (POLICY_PATH, bytes),
            Self::Personal { label, bytes } => (label, bytes),
        }
    }

    fn parse_document(&self) -> Result<DocumentMut, CommandError> {
        let (label, bytes) = self.get_label_and_bytes();
        let document = TomlDocument::new(bytes, label, ERROR_CODE)?;
        document.parse_root()?;
        document
            .text()
            .parse()
            .map_err(|error| CommandError::usage(ERROR_CODE, format!("{label}: {error}")))
    }

    fn validate_content(&self, bytes: &[u8]) -> Result<(), CommandError> {
        match self {
            Self::Policy(_) => RepoConfig::parse(bytes).map(drop),
            Self::Personal { label, .. } => {
                PersonalConfig::from_document(&TomlDocument::new(bytes, label, ERROR_CODE)?)
                    .map(drop)
            }
        }
    }

    fn render_document(&self, document: &DocumentMut) -> Result<String, CommandError> {
        let text = document.to_string();
        let (label, original_bytes) = self.get_label_and_bytes();
        self.validate_content(text.as_bytes()).map_err(|error| {
            // If the edit caused the error, its line does not exist on disk, so omit the location.
            let message_suffix = error
                .message
                .strip_prefix(label)
                .filter(|_| self.validate_content(original_bytes).is_ok());
            match message_suffix.and_then(|rest| rest.split_once(": ")) {
                Some((_, message)) => CommandError { message: message.to_owned(), ..error.clone() },
                None => error,
            }
        })?;
        let is_crlf = memchr::memmem::find(original_bytes, b"\r\n").is_some();
        Ok(if is_crlf { text.replace('\n', "\r\n") } else { text })
    }
}

fn list_candidate_values(values: &[String]) -> Vec<Value> {
    let list = Value::Array(Array::from_iter(values));
    let [value] = values else { return vec![list] };
    let literal = value.parse::<Value>().ok().filter(|literal| !literal.is_str());
    literal.into_iter().chain([value.into(), list]).collect()
}

fn set_value(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(existing_value) => {
            *value.decor_mut() = existing_value.decor().clone();
            *existing_value = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}

fn has_name(gate: &Table, name: &str) -> bool {
    gate.get("name").and_then(Item::as_str) == Some(name)
}

/// Returns the table that contains the dotted `key`, and the last segment of `key`. Creates
/// missing tables.
fn resolve_parent_table<'f, 'k>(
    document: &'f mut DocumentMut,
    key: &'k str,
) -> Result<(&'f mut dyn TableLike, &'k str), CommandError> {
    let create_key_error = || {
        CommandError::usage(
            ERROR_CODE,
            format!("cannot set `{}`", text::escape_bytes(key.as_bytes())),
        )
        .with_hint("git team config lists the keys; gate keys have the form gate.unit.run")
    };
    let Some((path, leaf_key)) = key.rsplit_once('.') else {
        return Ok((document.as_table_mut(), key));
    };
    if path == "gate" || path.starts_with("gate.") {
        let name = path.strip_prefix("gate.").ok_or_else(create_key_error)?;
        let gates = document.entry("gate").or_insert_with(|| ArrayOfTables::new().into());
        let gates = gates.as_array_of_tables_mut().ok_or_else(create_key_error)?;
        if !gates.iter().any(|gate| has_name(gate, name)) {
            gates.push(Table::from_iter([("name", name)]));
        }
        let gate = gates.iter_mut().find(|gate| has_name(gate, name));
        return Ok((gate.ok_or_else(create_key_error)?, leaf_key));
    }
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for segment in path.split('.') {
        let mut implicit_table = Table::new();
        implicit_table.set_implicit(true);
        let child = table.entry(segment).or_insert(implicit_table.into());
        table = child.as_table_like_mut().ok_or_else(create_key_error)?;
    }
    // A new agent is invalid with only `run` or only `kind`, so set both in one edit.
    if path.starts_with("agents.") && leaf_key == "run" && table.is_empty() {
        table.insert("kind", toml_edit::value("command"));
    }
    Ok((table, leaf_key))
}

impl Detection {
    /// Renders the detected setup and gates as a config file. Excluded gates are written as
    /// comments.
    pub fn to_toml(&self) -> String {
        let mut text = String::from(
            "# How work lands in this repository. An edit applies once it is committed.\n\
             # `git team config` lists every key.\n",
        );
        if self.no_gates {
            text += "\n# There is nothing to run, so contracts alone decide.\nno_gates = true\n";
        }
        if self.setup.is_some() || !self.copied_files.is_empty() {
            text += "\n[worktree]\n";
        }
        if let Some(setup) = &self.setup {
            text += &format!("setup = {}\n", Value::from(setup));
        }
        if !self.copied_files.is_empty() {
            let patterns = self.copied_files.iter().map(|pattern| pattern.as_str());
            text += &format!("copy = {}\n", Array::from_iter(patterns));
        }
        if !self.allowed_hosts.is_empty() {
            let hosts = self.allowed_hosts.iter().map(ToString::to_string);
            text += &format!("\n[sandbox]\nnetwork = {}\n", Array::from_iter(hosts));
        }
        let format_gate = |name: &str, command: &str| {
            format!("[[gate]]\nname = {}\nrun = {}\n", Value::from(name), Value::from(command))
        };
        for gate in &self.gates {
            text += &format!("\n{}", format_gate(&gate.name, &gate.run));
        }
        for (gate, reason) in &self.excluded_gates {
            text += &format!("\n# Excluded because it {reason}:\n");
            text.extend(
                format_gate(&gate.name, &gate.run).lines().map(|line| format!("# {line}\n")),
            );
        }
        text
    }
}
