//! The manual, the schemas and the README are consistent with the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use git_team::ui::export::manual::{self, ManualTopic, TOPICS};
use regex::Regex;
use serde_json::{Value, json};

use crate::support::env::TestEnv;

const REGENERATE_HINT: &str = "run: cargo run -- manual man";

fn resolve_source_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the contents of the README and of each topic, keyed by path.
fn read_documents() -> BTreeMap<String, String> {
    let names =
        fs::read_dir(resolve_source_path("man")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths =
        names.map(|name| format!("man/{}", name.display())).filter(|path| path.ends_with(".md"));
    let read_document =
        |path: String| (path.clone(), fs::read_to_string(resolve_source_path(&path)).unwrap());
    paths.chain(["README.md".to_owned()]).map(read_document).collect()
}

/// Returns the arguments of each `git team` command in the shell text `line`.
fn extract_commands(line: &str) -> Vec<Vec<String>> {
    let command_regex = Regex::new(r#"git team( (?:'[^']*'|"[^"]*"|[^'"|&;<>()#`\n])*)"#).unwrap();
    let split_arguments = |captures: regex::Captures| shlex::split(&captures[1]).unwrap();
    command_regex.captures_iter(line).map(split_arguments).collect()
}

fn parse_arguments(arguments: &[String]) -> Result<(), clap::Error> {
    let arguments = ["git-team"].into_iter().chain(arguments.iter().map(String::as_str));
    match git_team::build_cli().try_get_matches_from(arguments) {
        Err(error) if error.use_stderr() => Err(error),
        _ => Ok(()),
    }
}

#[test]
fn generated_files_are_up_to_date() {
    let env = TestEnv::new();
    env.get_main_checkout()
        .build_command("cp")
        .arg("-R")
        .arg(resolve_source_path("man"))
        .arg(".")
        .status()
        .unwrap();
    assert_eq!(env.run_team("manual man").assert_success().stdout, "", "{REGENERATE_HINT}");

    env.run_team("manual .").assert_exit_code(2).assert_stderr_contains("git team help");

    env.get_main_checkout().write_file("man/extra.md", "# Extra\n");
    fs::remove_file(env.repo.join("man/gates.md")).unwrap();
    let output = env
        .run_team("manual man")
        .assert_success()
        .assert_stdout_contains("Create man/man7/gitteam-extra.7");
    output
        .assert_stdout_contains("Remove man/man7/gitteam-gates.7")
        .assert_stdout_contains("Update man/topics.rs");
}

#[test]
fn every_command_has_examples_that_parse() {
    let cli = git_team::build_cli();
    for command in cli.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = command.get_name();
        let examples = manual::parse_examples(command);
        let example_commands: Vec<_> =
            examples.iter().flat_map(|example| extract_commands(&example.command_line)).collect();
        assert!(
            example_commands.iter().any(|arguments| arguments[0] == name),
            "{name} needs `Examples:` in its help"
        );
        for arguments in example_commands {
            parse_arguments(&arguments).unwrap_or_else(|error| panic!("{arguments:?}: {error}"));
        }
    }
}

/// clap silently drops a command's long description if its enum variant also has a doc comment.
#[test]
fn help_includes_every_long_description() {
    let cli = git_team::build_cli();
    let long_descriptions = cli
        .get_subcommands()
        .filter_map(|subcommand| Some(subcommand.get_long_about()?.to_string()));
    let help_text = long_descriptions.collect::<String>();
    let doc_comment_pattern = r"///\n/// (.+)\n(?:///.*\n)*#\[derive\(.*clap::Args";
    let description_regex =
        Regex::new(&format!(r#"{doc_comment_pattern}|const ABOUT: &str = "\\\n(.+)"#)).unwrap();
    let files = fs::read_dir(resolve_source_path("src/cli/commands"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let source_code: String = files.flat_map(fs::read_to_string).collect();
    let lines: Vec<_> = description_regex
        .captures_iter(&source_code)
        .map(|captures| captures.extract::<1>().1[0])
        .collect();
    assert!(lines.len() > 5, "{lines:?}");
    for line in lines {
        assert!(help_text.contains(line), "no command's help contains: {line}");
    }
}

#[test]
fn every_option_has_help_text() {
    let mut commands = vec![git_team::build_cli()];
    while let Some(command) = commands.pop() {
        // An argument with enumerated values needs no help text.
        let free_form_arguments =
            command.get_arguments().filter(|argument| argument.get_possible_values().is_empty());
        for option in free_form_arguments.filter(|argument| !argument.is_hide_set()) {
            assert!(option.get_help().is_some(), "{} {}", command.get_name(), option.get_id());
        }
        commands.extend(command.get_subcommands().cloned());
    }
}

/// Commands in code blocks must be complete. Inline code may omit arguments, and any command may
/// use uppercase placeholders.
#[test]
fn documented_commands_parse() {
    use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
    let mut command_count = 0;
    let mut failures = Vec::new();
    for (path, text) in read_documents() {
        let mut is_shell = false;
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            let (code, must_be_complete) = match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    is_shell = &*language == "sh";
                    continue;
                }
                Event::End(TagEnd::CodeBlock) => {
                    is_shell = false;
                    continue;
                }
                Event::Text(code) if is_shell => (code.replace("\\\n", ""), true),
                Event::Text(code) if code.contains("$ git team") => (
                    code.lines()
                        .filter(|line| line.starts_with("$ "))
                        .collect::<Vec<_>>()
                        .join("\n"),
                    true,
                ),
                Event::Code(code) => (code.to_string(), false),
                _ => continue,
            };
            for arguments in extract_commands(&code) {
                command_count += 1;
                let Err(error) = parse_arguments(&arguments) else { continue };
                let is_incomplete = matches!(
                    error.kind(),
                    ErrorKind::MissingRequiredArgument
                        | ErrorKind::MissingSubcommand
                        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
                ) || error.to_string().contains("a value is required");
                let is_placeholder = |argument: &String| {
                    argument
                        .chars()
                        .all(|character| character.is_uppercase() || "[.]".contains(character))
                        && error.to_string().contains(&format!("'{argument}'"))
                };
                if !arguments.iter().any(is_placeholder) && (must_be_complete || !is_incomplete) {
                    failures.push(format!("{path}: git team {}\n{error}", arguments.join(" ")));
                }
            }
        }
    }
    assert!(command_count > 100, "only {command_count} commands were found");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn readme_lists_all_pages_and_commands_and_links_resolve() {
    let documents = read_documents();
    let readme = &documents["README.md"];
    for path in documents.keys().filter(|path| *path != "README.md") {
        assert!(readme.contains(&format!("]({path}) |")), "add {path} to the README's table");
    }
    for command in
        git_team::build_cli().get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
    {
        let name = command.get_name();
        assert!(readme.contains(&format!("`{name}`")), "add {name} to the README's commands");
    }
    let link_regex = Regex::new(r"\]\(([\w./-]+)(#[\w-]+)?\)").unwrap();
    for (path, text) in &documents {
        for captures in link_regex.captures_iter(text) {
            assert!(
                resolve_source_path(path).with_file_name(&captures[1]).exists(),
                "{path}: {}",
                &captures[0]
            );
        }
    }
}

#[test]
fn roff_output_escapes_control_characters() {
    let markdown = "# Odd\n\n.so /etc/motd\n'br café\n\n```\n.TH \\fB --flag\n```\n\n\
        | Key | Is | Has |\n|---|---|---|\n| `a` | [b](gates.md#x) | |\n";
    let pages =
        manual::render_pages(git_team::build_cli(), &[], &[ManualTopic { name: "odd", markdown }]);
    let roff = &pages.last().unwrap().roff;
    for expected_line in [
        r"\&.so /etc/motd",
        r"\(aqbr caf\[u00E9]",
        r"\&.TH \efB \-\-flag",
        r"\fIIs\fR: \fRb (see \fBgitteam\-gates\fR(7))",
    ] {
        assert!(
            roff.lines().any(|line| line == expected_line),
            "{expected_line} is not in:\n{roff}"
        );
    }
}

#[test]
fn help_shows_commands_and_topics_outside_repository() {
    let env = TestEnv::new();
    let non_repository = env.get_directory(&env.root);
    non_repository
        .run_team("help")
        .assert_success()
        .assert_stdout_contains("Everyday")
        .assert_stdout_contains("tutorial");
    non_repository
        .run_team("help merge")
        .assert_success()
        .assert_stdout_contains("the batch is bisected")
        .assert_stdout_contains("--strategy");
    non_repository
        .run_team("help start")
        .assert_success()
        .assert_stdout_contains("One agent builds the goal");
    non_repository
        .run_team("help hooks")
        .assert_success()
        .assert_stdout_contains("Usage: git team hooks");
    non_repository
        .run_team("help --topic hooks")
        .assert_success()
        .assert_stdout_contains("# Git hooks");
    non_repository
        .run_team("help tutoral")
        .assert_exit_code(2)
        .assert_stderr_contains("git team help tutorial");
    assert_eq!(
        non_repository.run_team("help --json").assert_success().parse_json()["topics"]
            .as_array()
            .unwrap()
            .len(),
        TOPICS.len()
    );
}

/// Appends each table of `schema` to `tables`, as the TOML headers that open it and its subschema.
/// `path` is the dotted key of `schema`, and `headers` has the header lines that lead to it.
fn collect_tables(schema: &Value, path: &str, headers: &str, tables: &mut Vec<(String, Value)>) {
    if schema["items"]["properties"].is_object() {
        let array_headers = format!("{}[[{path}]]\n", strip_last_header(headers));
        return collect_tables(&schema["items"], path, &array_headers, tables);
    }
    let properties = schema["properties"].as_object();
    if properties.is_some() {
        tables.push((headers.to_owned(), schema.clone()));
    }
    let named_schemas =
        properties.into_iter().flatten().map(|(key, subschema)| (key.as_str(), subschema));
    for (key, subschema) in named_schemas.chain([("any", &schema["additionalProperties"])]) {
        if subschema.is_object() {
            let child_path = format!("{path}.{key}").trim_start_matches('.').to_owned();
            collect_tables(subschema, &child_path, &format!("{headers}[{child_path}]\n"), tables);
        }
    }
}

/// Returns `headers` without its last line.
fn strip_last_header(headers: &str) -> &str {
    &headers[..headers.trim_end().rfind('\n').map_or(0, |offset| offset + 1)]
}

/// A parser's error hint for an unknown key lists the valid keys. That list is the test oracle.
#[test]
fn schema_keys_match_parser_keys() {
    let env = TestEnv::with_policy("no_gates = true");
    let get_error_hint = |kind: &str, text: &str| {
        let error = match kind {
            "plan" => git_team::config::plan::parse(text, "f").unwrap_err(),
            "contract" => git_team::config::contract::parse_file(text.as_bytes(), "f").unwrap_err(),
            "config" => git_team::config::RepoConfig::parse(text.as_bytes()).unwrap_err().into(),
            _ => {
                env.get_directory(env.root.join("home"))
                    .write_file(".config/git-team/config.toml", text);
                return env.run_team("config --json").assert_exit_code(2).parse_json()["error"]["hint"]
                    .clone();
            }
        };
        json!(git_team::model::error::CommandError::from_error(&error).hint)
    };
    let mut table_count = 0;
    for kind in ["config", "plan", "contract", "personal"] {
        let schema = env.run_team(&format!("config schema {kind}")).assert_success().parse_json();
        let mut tables = Vec::new();
        collect_tables(&schema, "", "", &mut tables);
        for (headers, table) in tables {
            let hint = get_error_hint(kind, &format!("{headers}{} = 'x'\n", "z".repeat(80)));
            let key_list = hint.as_str().and_then(|text| text.strip_prefix("use one of: "));
            let hint_keys =
                key_list.unwrap_or_else(|| panic!("{kind} {headers}: {hint}")).split(", ");
            // The hint lists settings by their full dotted keys, which include the table name.
            let table_name = headers.lines().last().unwrap_or("").trim_matches(['[', ']']);
            let has_dotted_keys = hint_keys.clone().any(|key| key.contains('.'));
            let strip_table_name = |key: &str| {
                if has_dotted_keys {
                    Some(key.strip_prefix(table_name)?.strip_prefix('.')?.to_owned())
                } else {
                    Some(key.to_owned())
                }
            };
            let mut parser_keys: BTreeSet<_> = hint_keys.filter_map(strip_table_name).collect();
            if (kind, table_name) == ("config", "notify") {
                // A repository may not set `notify.command`, so its schema omits the key.
                assert!(parser_keys.remove("command"), "the hint does not list notify.command");
            }
            // Only the approval of a scaffolder's gates writes this key, so no schema offers it.
            parser_keys.remove("approved");
            // Likewise, only a builder's need for an unowned file writes this key.
            parser_keys.remove("extended");
            let schema_keys: BTreeSet<_> =
                table["properties"].as_object().unwrap().keys().cloned().collect();
            assert_eq!(schema_keys, parser_keys, "{kind} {headers}");
            table_count += 1;
        }
    }
    assert!(table_count > 15, "only {table_count} tables were compared");
}
