//! Converts a command of a CI job to one that runs on a developer's machine.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::config::detect::files::is_listed;
use crate::config::detect::invocation::Invocation;
use crate::config::detect::python::NOX_PYTHON_OPTION;
use crate::config::detect::statement::{parse_assignment, unquote_word};
use crate::text;
use crate::text::shell::UNKNOWN;

pub(super) type Variables = BTreeMap<String, String>;

/// The variables of a workflow or job that affect what the tests do.
pub(super) const INHERITED_VARIABLES: &str = "NODE_ENV RAILS_ENV RACK_ENV MIX_ENV APP_ENV DJANGO_SETTINGS_MODULE \
    DJANGO_CONFIGURATION NODE_OPTIONS TZ CGO_ENABLED GOEXPERIMENT PYTHONPATH SECRET_KEY";
/// The words in the names of variables that configure CI's own services, credentials or output.
/// On another machine, such an address could be the developer's own database. The last line has the
/// words of variables that select tests.
const CI_VARIABLE_WORDS: &str = "token key secret password pass user username host port url uri dsn db database* \
    pg* postgres* mysql* redis* mongo* github gh ci color path home dir cache version toxenv *python coverage cc cxx os \
    skip* only filter pattern grep exclude shard* addopts goflags";

/// Options that shard the tests, select changed packages, or depend on an earlier step.
const CI_VALUE_OPTIONS: &str =
    "--shard --splits --partition --shard-id --num-shards --base --head --since --installpkg";
const CI_FLAGS: &str = "--no-build --no-restore --affected --onlyChanged --changed --skip-pkg-install --scan \
    +stable --error-on-missing-interpreters";
/// The options of `cargo test` that `cargo nextest run` and `cargo llvm-cov` share.
const CARGO_FLAGS: &str =
    "--workspace --all --all-features --no-default-features --locked --features=* --exclude=*";
const CARGO_VALUE_OPTIONS: &str = "--features --exclude -p --package --manifest-path";

/// Returns `script` with each reference to one of `variables` replaced by its value.
pub(super) fn expand_variables(script: &str, variables: &Variables) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\$(?:\{(\w+)\}|(\w+))").expect("the pattern is valid"));
    let expand = |captures: &Captures| {
        let name = captures.get(1).or(captures.get(2)).map_or("", |name| name.as_str());
        let value = variables
            .get(name)
            .filter(|value| value.len() < 256 && !value.contains(['\n', '"', '\'', ';', '&', '|']));
        value.map_or(&captures[0], String::as_str).to_owned()
    };
    REFERENCE.replace_all(script, expand).into_owned()
}

pub(super) fn is_unresolved(word: &str) -> bool {
    word.contains(UNKNOWN)
        || (word.contains(['$', '`']) && !word.starts_with('\'') && !word.contains("$(go list"))
}

/// Returns the shell command for `words`, or `None` if it depends on a value that only CI has.
pub(super) fn format_local_command(
    words: &[String],
    job_variables: &Variables,
    step_variables: &Variables,
) -> Option<String> {
    let program_index = words.iter().position(|word| parse_assignment(word).is_none())?;
    let inline_variables = words[..program_index].iter().filter_map(|word| parse_assignment(word));
    let mut variables = step_variables.clone();
    variables.extend(inline_variables.map(|(name, value)| (name.to_owned(), unquote_word(value))));
    let is_portable = |name: &str| {
        let name_words = crate::config::detect::kind::split_name(name);
        !name_words.iter().any(|word| is_listed(CI_VARIABLE_WORDS, word))
    };
    variables.retain(|name, _| is_listed(INHERITED_VARIABLES, name) || is_portable(name));
    for (name, value) in
        job_variables.iter().filter(|(name, _)| is_listed(INHERITED_VARIABLES, name))
    {
        variables.entry(name.clone()).or_insert_with(|| value.clone());
    }
    let assignments = variables
        .iter()
        .filter(|(_, value)| {
            !value.is_empty()
                && !is_unresolved(value)
                && !value.contains("://")
                && !value.contains('\n')
        })
        .map(|(name, value)| format!("{name}={}", text::quote_argument(value)));
    let words = resolve_tox_environment(&words[program_index..]);
    let words = rewrite_for_tool(remove_ci_options(&words)?)?;
    Some(assignments.chain(words).collect::<Vec<_>>().join(" "))
}

/// Replaces a computed Python version in `tox -e $PYTHON-tests` with `py`. The other factors select
/// the commands, so they must stay.
fn resolve_tox_environment(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    let option_index = words
        .iter()
        .skip_while(|word| *word != "tox")
        .any(|word| word == "-e")
        .then(|| words.iter().rposition(|word| word == "-e"))
        .flatten();
    if let Some(name) =
        option_index.and_then(|index| words.get_mut(index + 1)).filter(|name| is_unresolved(name))
    {
        let factors = name
            .trim_end_matches('"')
            .rsplit('-')
            .take_while(|factor| factor.chars().all(char::is_alphanumeric));
        *name = factors.fold("py".to_owned(), |name, factor| format!("{name}-{factor}"));
    }
    words
}

fn remove_ci_options(words: &[String]) -> Option<Vec<String>> {
    let mut local_words: Vec<String> = Vec::new();
    let has_splits = words.iter().any(|word| word.starts_with("--splits"));
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or(word);
        let is_interpreter_option = name == "--python"
            && local_words.first().is_some_and(|program| program.starts_with("uv"));
        if is_listed(CI_VALUE_OPTIONS, name)
            || is_interpreter_option
            || (has_splits && name == "--group")
        {
            words.next_if(|_| !word.contains('='));
        } else if is_unresolved(word) {
            // An option is optional, but an operand determines what runs.
            if !word.trim_start_matches('"').starts_with('-') {
                local_words.pop_if(|option| {
                    option.starts_with('-') && option != "--" && !option.contains('=')
                })?;
            }
        } else if !is_listed(CI_FLAGS, word) && word != "\"\"" {
            local_words.push(word.clone());
        }
    }
    local_words.pop_if(|word| word == "--");
    Some(local_words)
}

fn rewrite_for_tool(mut words: Vec<String>) -> Option<Vec<String>> {
    let invocation = Invocation::parse(&words)?;
    let arguments_start = invocation.index + 1;
    let mut replace_argument = |from: &str, to: &str| {
        words[arguments_start..]
            .iter_mut()
            .filter(|word| *word == from)
            .for_each(|word| *word = to.to_owned());
    };
    match invocation.program.as_str() {
        // `install` would share the artifacts of one checkout with all others.
        "mvn" => replace_argument("install", "verify"),
        // This task also uploads the coverage report.
        "mix" => replace_argument("coveralls.github", "test"),
        _ if invocation.matches_any("nx affected,pnpm|yarn|bun nx affected") => {
            replace_argument("affected", "run-many")
        }
        // Without arguments, Rake runs the default task.
        "rake" if invocation.list_operands("").is_empty() => words.push("default".into()),
        "cargo"
            if invocation.matches_any("cargo nextest run,cargo llvm-cov|tarpaulin")
                && !invocation.has_argument("report clean show-env") =>
        {
            let mut arguments = words.split_off(arguments_start).into_iter();
            words.push("test".into());
            while let Some(word) = arguments.next() {
                if is_listed(CARGO_VALUE_OPTIONS, &word) {
                    words.extend([word, arguments.next()?]);
                } else if is_listed(CARGO_FLAGS, &word) {
                    words.push(word);
                }
            }
        }
        // Rails loads the schema of the test database by itself.
        "rails" if invocation.has_argument("test") => words.retain(|word| !word.starts_with("db:")),
        // Benchmarks run after the tests, and are not checks.
        "go" if !invocation.has_argument("-run -run=*") => {
            if let Some(index) = words.iter().position(|word| word == "-bench") {
                words.drain(index..words.len().min(index + 2));
            }
            words.retain(|word| !word.starts_with("-bench"));
        }
        // With only `--set-exit-if-changed`, the formatter still rewrites the files.
        "dart" if invocation.has_argument("format") && !invocation.has_argument("-o --output*") => {
            words.push("--output=none".into())
        }
        "tox" | "nox" => return rewrite_session_runner(words, &invocation),
        _ => {}
    }
    Some(words)
}

/// Makes tox or nox run its tests on the local Python version only.
fn rewrite_session_runner(mut words: Vec<String>, invocation: &Invocation) -> Option<Vec<String>> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:py(?:py)?)?3\.?\d+t?\b").expect("the pattern is valid")
    });
    if invocation.has_argument("--notest --install-only --list -l") {
        return None;
    }
    let name = invocation.find_option_value(&["-e", "-s", "--session", "--sessions"]);
    if invocation.wrappers.first().is_none_or(|wrapper| wrapper != "uv") {
        words.drain(..invocation.index);
    }
    words.truncate(words.len() - invocation.arguments.len());
    let arguments = if invocation.program == "tox" {
        format!(
            "-e {}",
            text::quote_argument(&VERSION.replace(name.unwrap_or("py").split(',').next()?, "py"))
        )
    } else {
        format!(
            "-s {} {NOX_PYTHON_OPTION}",
            text::quote_argument(VERSION.replace(name?, "").trim_end_matches('-'))
        )
    };
    words.extend(arguments.split(' ').map(str::to_owned));
    Some(words)
}
