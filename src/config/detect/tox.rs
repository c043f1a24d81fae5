//! Reads what `tox.ini` requires of a command that runs the tests on the local Python version.

use std::sync::LazyLock;

use regex::Regex;

use super::files::ProjectFiles;

/// Returns true if `tox -e py` runs a command. If each command in `tox.ini` requires a factor, as
/// `tests: pytest` does, tox runs none and succeeds. Returns `None` if there is no `[testenv]`.
pub(super) fn has_unconditional_command(project_files: &ProjectFiles) -> Option<bool> {
    let config = project_files.read_text("tox.ini");
    let section = config
        .split("\n[")
        .find(|section| section.trim_start_matches('[').starts_with("testenv]"))?;
    let mut lines = section
        .lines()
        .skip_while(|line| line.split('=').next().map(str::trim_end) != Some("commands"));
    let first_line = lines.next().and_then(|line| line.split_once('=')).map(|(_, value)| value);
    let lines =
        first_line.into_iter().chain(lines.take_while(|line| line.starts_with([' ', '\t'])));
    let mut first_words = lines.filter_map(|line| line.split_whitespace().next());
    Some(
        first_words
            .any(|word| !word.starts_with('#') && (!word.ends_with(':') || word.starts_with('!'))),
    )
}

/// Returns the factor that selects the newest long-term release of Django, such as `django52`.
/// Without one, tox does not install Django. Such a release supports the most Python versions.
pub(super) fn find_django_factor(project_files: &ProjectFiles) -> Option<String> {
    static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m-u)^[ \t]+((?:django|dj)[0-9]\.?2):").expect("the pattern is valid")
    });
    let config = project_files.read_text("tox.ini");
    CONDITION.captures_iter(&config).map(|captures| captures[1].to_owned()).max()
}

/// Returns true if the environments use a runner that the `tox-uv` plugin provides.
pub(super) fn needs_uv_plugin(project_files: &ProjectFiles) -> bool {
    ["tox.ini", "tox.toml", "pyproject.toml"]
        .iter()
        .any(|path| project_files.read_text(path).contains("uv-venv-"))
}
