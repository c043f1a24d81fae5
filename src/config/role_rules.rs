//! Selects the rule files that `init` offers: general rules, and one file per detected tech stack.

use anyhow::Result;
use bstr::ByteSlice;

use crate::model::files::FileReader;

const RULES_DIRECTORY: &str = ".team/rules";
const GENERAL_RULES: &str = include_str!("../../roles/rules/general.md");

/// The name of a tech stack, its rules, and its indicators. An indicator is a path and a substring
/// that the file at that path must contain.
type TechStack = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const TECH_STACKS: &[TechStack] = &[
    ("rust", include_str!("../../roles/rules/rust.md"), &[("Cargo.toml", "")]),
    ("go", include_str!("../../roles/rules/go.md"), &[("go.mod", ""), ("go.work", "")]),
    (
        "python",
        include_str!("../../roles/rules/python.md"),
        &[("pyproject.toml", ""), ("setup.py", ""), ("requirements.txt", "")],
    ),
    (
        "typescript",
        include_str!("../../roles/rules/typescript.md"),
        &[("tsconfig.json", ""), ("package.json", "\"typescript\"")],
    ),
    (
        "vue",
        include_str!("../../roles/rules/vue.md"),
        &[("package.json", "\"vue\""), ("package.json", "\"nuxt\"")],
    ),
];

/// Returns the path and content of each rule file. Returns none if `.team/rules` already exists.
pub fn select_starter_rules(files: &dyn FileReader) -> Result<Vec<(String, &'static str)>> {
    if files.exists(RULES_DIRECTORY)? {
        return Ok(Vec::new());
    }
    let mut rule_files = vec![(format!("{RULES_DIRECTORY}/general.md"), GENERAL_RULES)];
    for (name, text, indicators) in TECH_STACKS {
        for (path, substring) in *indicators {
            if files.read_file(path)?.is_some_and(|content| content.contains_str(substring)) {
                rule_files.push((format!("{RULES_DIRECTORY}/{name}.md"), text));
                break;
            }
        }
    }
    Ok(rule_files)
}
