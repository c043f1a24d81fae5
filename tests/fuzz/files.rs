//! Fuzzes the parsers of user-written files. Each input must parse or produce a usage error.

use std::io::{Cursor, Read, Write};

use anyhow::Result;

use super::{assert_usage_error, read_samples, run_fuzzer};
use crate::config::roles::Roles;
use crate::config::{RepoConfig, Settings, contract, plan};
use crate::model::files::FileReader;
use crate::spec::formats::document;

const SAMPLE_CONFIG: &str = r#"protected = ["deploy/**"]
land = "local"
agent = "mine"
jobs = 4
timeouts.turn = "30m"

[[gate]]
name = "unit"
run = "cargo test"
inputs = ["src/**", "Cargo.*"]
timeout = "10m"

[worktree]
copy = [".env"]
setup = "npm ci"

[sandbox]
writable = ["~/datasets"]

[agents.mine]
kind = "command"
run = "mine --yes"
"#;

const SAMPLE_CONTRACT: &str = r#"allow = ["src/api/**", "docs/{a,b}.md"]
shared = ["src/lib.rs"]
forbid = ["src/api/keys/**"]
grant = ["Makefile"]
may_remove_tests = []
max_files = 8
max_lines = 400
interfaces = """
pub fn limit(key: &str) -> Decision"""
do_not = ['add a dependency']
done_when = "cargo test api::"
"#;

#[test]
fn config_loads_or_reports_usage_error() {
    RepoConfig::parse(SAMPLE_CONFIG.as_bytes()).unwrap();
    run_fuzzer("config", &[SAMPLE_CONFIG], |input, _| match RepoConfig::parse(input) {
        Ok(repo_config) => {
            Settings::load(Some(&repo_config), &[]).map_or_else(assert_usage_error, drop)
        }
        Err(error) => assert_usage_error(error),
    });
}

#[test]
fn contract_round_trips_or_reports_usage_error() {
    contract::parse(SAMPLE_CONTRACT, "c").unwrap();
    run_fuzzer("contracts", &[SAMPLE_CONTRACT], |input, _| {
        match contract::parse_file(input, "c") {
            Ok(parsed_contract) => assert_eq!(
                contract::parse(&contract::to_toml(&parsed_contract), "c").unwrap(),
                parsed_contract
            ),
            Err(error) => assert_usage_error(error),
        }
    });
}

#[test]
fn plan_round_trips_or_reports_usage_error() {
    let mut plans = read_samples("fixtures/demo", "plan.toml");
    plans.push(
        format!("goal = 'Go'\n[[task]]\nname = 'api'\nprompt = 'Do.'\n{SAMPLE_CONTRACT}").into(),
    );
    run_fuzzer("plans", &plans, |input, _| {
        match plan::parse(&String::from_utf8_lossy(input), "p") {
            Ok(parsed_plan) => {
                assert_eq!(plan::parse(&plan::to_toml(&parsed_plan), "p").unwrap(), parsed_plan)
            }
            Err(error) => assert_usage_error(error),
        }
    });
}

/// A tree whose only file is `mine.md` in `directory`.
struct SingleFileTree<'a> {
    directory: &'a str,
    content: &'a [u8],
}

impl FileReader for SingleFileTree<'_> {
    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok((path == format!("{}/mine.md", self.directory)).then(|| self.content.to_vec()))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(format!("{}/mine.md", self.directory).starts_with(path))
    }

    fn list_directory(&self, directory: &str) -> Result<Vec<String>> {
        Ok(Vec::from_iter((directory == self.directory).then(|| "mine.md".into())))
    }
}

#[test]
fn role_loads_or_reports_usage_error() {
    let role_files = [read_samples("roles", ".md"), read_samples("roles/rules", ".md")].concat();
    // Only the front matter is parsed, so truncate each sample to 400 bytes.
    let role_files: Vec<_> =
        role_files.iter().map(|content| &content[..content.len().min(400)]).collect();
    run_fuzzer("roles", &role_files, |input, rng| {
        let directory = rng.choice([".team/roles", ".team/rules", ".claude/agents"]).unwrap();
        Roles::load(&SingleFileTree { directory, content: input })
            .map_or_else(assert_usage_error, drop);
    });
}

fn check_spec(name: &str, content: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), content).unwrap();
    document::read_spec(&directory.path().join(name))
        .map_or_else(assert_usage_error, |spec| drop(spec.format_listing()));
}

#[test]
fn text_spec_loads_or_reports_usage_error() {
    let specs =
        [read_samples("fixtures/specs", ".md"), read_samples("fixtures/specs", ".txt")].concat();
    run_fuzzer("text_specs", &specs, |input, rng| {
        check_spec(rng.choice(["spec.md", "spec.txt"]).unwrap(), input);
    });
}

/// Mutates the XML before zipping it, because a mutated archive would only fail its checksum.
#[test]
fn docx_spec_loads_or_reports_usage_error() {
    const BODY_PATH: &str = "word/document.xml";
    let docx_bytes = read_samples("fixtures/specs", ".docx").remove(0);
    let mut sample_archive = zip::ZipArchive::new(Cursor::new(docx_bytes)).unwrap();
    let mut body = Vec::new();
    sample_archive.by_name(BODY_PATH).unwrap().read_to_end(&mut body).unwrap();
    run_fuzzer("word_specs", &[body], |input, _| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let file_options = zip::write::SimpleFileOptions::default();
        archive
            .start_file(BODY_PATH, file_options.compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(input).unwrap();
        check_spec("spec.docx", archive.finish().unwrap().get_ref());
    });
}
