//! Extracts the test and lint settings from files that also have unprotected content. For example,
//! the scripts in `package.json` are protected, but its dependencies are not.
//!
//! Settings are compared after parsing, so changes to formatting, order or comments are ignored.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use serde_json::Value;

use super::tokens::{Language, Tokens};
use crate::model::contract::pattern::fold_case;
use crate::model::contract::protection::{Protection, ProtectionReason};
use crate::model::path::RepoPath;

/// A map from the dotted name of a setting to its normalized value.
type Sections = BTreeMap<String, String>;

/// A file format that contains protected settings. Keys are dotted, and a segment that ends in `*`
/// matches by prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SettingsFormat {
    Json(&'static [&'static str]),
    Toml(&'static [&'static str]),
    SetupCfg,
    Conftest,
    Pom,
    /// Code in which a block such as `test { ... }` configures the test runner.
    TestBlocks(Language),
}

#[rustfmt::skip]
const PACKAGE_JSON_KEYS: &[&str] = &[
    "scripts", "jest", "mocha", "ava", "tap", "c8", "nyc", "eslintConfig", "eslintIgnore", "xo",
    "prettier", "stylelint", "husky", "lint-staged", "simple-git-hooks", "wireit", "nx",
];

#[rustfmt::skip]
const TSCONFIG_KEYS: &[&str] = &[
    "extends", "exclude", "compilerOptions.strict*", "compilerOptions.no*", "compilerOptions.checkJs",
    "compilerOptions.allowUn*", "compilerOptions.skipLibCheck",
];

#[rustfmt::skip]
const PYPROJECT_KEYS: &[&str] = &[
    "tool.pytest", "tool.coverage", "tool.tox", "tool.ruff", "tool.black", "tool.isort", "tool.flake8",
    "tool.pylint", "tool.bandit", "tool.mypy", "tool.pyright", "tool.basedpyright", "tool.pyrefly",
    "tool.ty", "tool.poe", "tool.taskipy", "tool.pdm.scripts", "tool.hatch.envs.*.scripts",
];

#[rustfmt::skip]
const CARGO_KEYS: &[&str] = &[
    "lints", "workspace.lints", "workspace.default-members", "package.autotests", "lib.test",
    "lib.doctest", "lib.harness", "bin.*.test", "bin.*.harness", "test.*.test", "test.*.harness",
    "test.*.required-features", "profile.test.debug-assertions", "profile.test.overflow-checks",
];

#[rustfmt::skip]
const SETUP_CFG_SECTIONS: &[&str] = &[
    "tool:pytest", "coverage:*", "tox:*", "testenv*", "flake8*", "pycodestyle", "pylint*", "isort",
    "mypy*", "aliases",
];

impl SettingsFormat {
    pub fn from_path(path: &RepoPath) -> Option<Self> {
        Some(match &fold_case(path.split_file_name().1)[..] {
            b"package.json" => Self::Json(PACKAGE_JSON_KEYS),
            b"composer.json" => Self::Json(&["scripts"]),
            b"turbo.json" | b"turbo.jsonc" => Self::Json(&["tasks", "pipeline", "extends"]),
            b"project.json" => Self::Json(&["targets"]),
            b"deno.json" | b"deno.jsonc" => Self::Json(&["tasks", "lint", "fmt", "test"]),
            b"pyproject.toml" => Self::Toml(PYPROJECT_KEYS),
            b"cargo.toml" => Self::Toml(CARGO_KEYS),
            b"setup.cfg" => Self::SetupCfg,
            b"conftest.py" => Self::Conftest,
            b"pom.xml" => Self::Pom,
            b"build.gradle" | b"build.gradle.kts" => Self::TestBlocks(Language::Java),
            name if name.starts_with(b"vite.config.") => Self::TestBlocks(Language::JavaScript),
            name if name.starts_with(b"tsconfig") && name.ends_with(b".json") => {
                Self::Json(TSCONFIG_KEYS)
            }
            _ => return None,
        })
    }

    /// Returns the formats of the protected settings in `path`, by its name and by `protections`.
    pub fn list_for_path(path: &RepoPath, protections: &[Protection]) -> Vec<Self> {
        let is_same_path = |protection: &&Protection| {
            protection.path.as_bstr().eq_ignore_ascii_case(path.as_bstr())
        };
        let is_json = path
            .as_path()
            .extension()
            .is_some_and(|extension| extension == "json" || extension == "jsonc");
        let derived_formats = protections.iter().filter(is_same_path).filter_map(|protection| {
            match &protection.reason {
                ProtectionReason::TaskKeys(keys) if is_json => Some(Self::Json(keys)),
                ProtectionReason::TaskKeys(keys) => Some(Self::Toml(keys)),
                ProtectionReason::SettingsSymlinkTarget(symlink) => Self::from_path(symlink),
                _ => None,
            }
        });
        Self::from_path(path).into_iter().chain(derived_formats).collect()
    }

    /// Returns the names of the protected sections that differ between `before` and `after`. `None`
    /// denotes an absent file.
    pub fn find_changed_sections(self, before: Option<&[u8]>, after: Option<&[u8]>) -> Vec<String> {
        let [before, after] = [before, after].map(|content| match content {
            None => Some(Sections::new()),
            Some(content) => self.extract_sections(content),
        });
        // Content that fails to parse here may still be accepted by the tool that it configures.
        let Some(after) = after else { return vec!["settings that cannot be read".into()] };
        let before = before.unwrap_or_default();
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        names.into_iter().filter(|name| before.get(*name) != after.get(*name)).cloned().collect()
    }

    fn extract_sections(self, content: &[u8]) -> Option<Sections> {
        let text = content.to_str_lossy();
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Json(keys) => Some(select_keys(&parse_jsonc(content)?, keys)),
            Self::Toml(keys) => Some(select_keys(&toml::from_str(text).ok()?, keys)),
            Self::SetupCfg => Some(extract_ini_sections(text)),
            Self::Conftest => Some(extract_pytest_hooks(content)),
            Self::Pom => extract_maven_settings(text),
            Self::TestBlocks(language) => Some(extract_test_blocks(content, language)),
        }
    }
}

/// Parses JSON that may have comments and trailing commas.
fn parse_jsonc(content: &[u8]) -> Option<Value> {
    let tokens = Tokens::new(content, Language::JavaScript);
    let token_indices = tokens.get_indices().filter(|&index| {
        tokens.get_bytes(index) != b"," || !tokens.matches_any(index + 1, &["}", "]"])
    });
    serde_json::from_slice(&bstr::concat(token_indices.map(|index| tokens.get_bytes(index)))).ok()
}

fn is_match(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

fn select_keys(document: &Value, keys: &[&str]) -> Sections {
    let mut sections = Sections::new();
    for key in keys {
        let mut matches = vec![(Vec::new(), document)];
        for segment in key.split('.') {
            let child_matches = matches.iter().flat_map(|(path, value)| {
                let matching_children =
                    list_children(value).into_iter().filter(|(name, _)| is_match(segment, name));
                matching_children.map(move |(name, child)| ([&path[..], &[name]].concat(), child))
            });
            matches = child_matches.collect();
        }
        sections.extend(matches.into_iter().map(|(path, value)| {
            let mut value = value.clone();
            value.sort_all_objects();
            (path.join("."), value.to_string())
        }));
    }
    sections
}

/// Returns the named children of `value`. Array elements are identified by their `name` field, as
/// Cargo targets are.
fn list_children(value: &Value) -> Vec<(&str, &Value)> {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, child)| (name.as_str(), child)).collect()
        }
        Value::Array(tables) => {
            tables.iter().map(|table| (table["name"].as_str().unwrap_or(""), table)).collect()
        }
        _ => Vec::new(),
    }
}

fn extract_ini_sections(text: &str) -> Sections {
    let mut sections = Sections::new();
    let mut current_section = None;
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            current_section =
                SETUP_CFG_SECTIONS.iter().any(|key| is_match(key, name)).then_some(name);
        } else if let Some(name) = current_section {
            sections.entry(name.into()).or_default().extend(line.split_whitespace());
        }
    }
    sections
}

/// Returns the hooks that control test collection and test results. Fixtures are test code, and are
/// not included.
fn extract_pytest_hooks(content: &[u8]) -> Sections {
    const PROTECTED_HOOKS: &[&str] = &[
        "collect_ignore*",
        "pytest_collect*",
        "pytest_ignore_collect",
        "pytest_pycollect*",
        "pytest_runtest*",
        "pytest_pyfunc_call",
        "pytest_sessionfinish",
        "pytest_cmdline_main",
    ];
    let tokens = Tokens::new(content, Language::Python);
    let mut sections = Sections::new();
    let mut current_hook = None;
    for (indent, line) in tokens.split_logical_lines() {
        current_hook =
            current_hook.filter(|(hook_indent, _)| indent > *hook_indent).or_else(|| {
                let name_index = line.start + usize::from(tokens.get_bytes(line.start) == b"def");
                let name = tokens.get_bytes(name_index).to_str().ok()?;
                PROTECTED_HOOKS.iter().any(|key| is_match(key, name)).then_some((indent, name))
            });
        if let Some((_, name)) = current_hook {
            sections.entry(name.into()).or_default().push_str(&tokens.join_text(line));
        }
    }
    sections
}

fn extract_maven_settings(text: &str) -> Option<Sections> {
    const PLUGINS: &[&str] = &["surefire", "failsafe", "checkstyle", "pmd", "spotbugs", "jacoco"];
    let document = roxmltree::Document::parse(text).ok()?;
    let mut sections = Sections::new();
    for node in document.descendants().filter(roxmltree::Node::is_element) {
        let tag = node.tag_name().name();
        let name = if tag == "configuration" {
            let plugin = node.ancestors().find(|ancestor| ancestor.has_tag_name("plugin"));
            let artifact_id = plugin.and_then(|plugin| {
                plugin.children().find(|child| child.has_tag_name("artifactId"))?.text()
            });
            artifact_id.filter(|id| PLUGINS.iter().any(|plugin| id.contains(plugin)))
        } else {
            let is_skip_flag =
                ["skipTests", "skipITs", "maven.test.*"].iter().any(|key| is_match(key, tag));
            is_skip_flag.then_some(tag)
        };
        if let Some(name) = name {
            let words = node.descendants().filter(|descendant| !descendant.is_comment()).map(
                |descendant| match descendant.text() {
                    Some(text) if descendant.is_text() => text.trim(),
                    _ => descendant.tag_name().name(),
                },
            );
            sections.entry(name.into()).or_default().extend(words);
        }
    }
    Some(sections)
}

fn extract_test_blocks(content: &[u8], language: Language) -> Sections {
    let tokens = Tokens::new(content, language);
    let mut settings = String::new();
    let mut index = 0;
    while index < tokens.0.len() {
        let is_test = tokens.matches_any(index, &["test", "Test", "'test'", "\"test\""]);
        let open_index =
            (index + 1..index + 5).find(|&index| !tokens.matches_any(index, &[":", ")", "(", ">"]));
        let end = match open_index.filter(|_| is_test) {
            Some(open_index) if tokens.get_bytes(open_index) == b"{" => {
                tokens.skip_token(open_index)
            }
            Some(open_index) if tokens.matches_sequence(open_index, &[".", "enabled"]) => {
                open_index + 4
            }
            _ => index,
        };
        settings.push_str(&tokens.join_text(index..end));
        index = end.max(index + 1);
    }
    Sections::from_iter((!settings.is_empty()).then(|| ("test".into(), settings)))
}
