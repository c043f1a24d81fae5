//! Settings files that may also contain passwords. Their tools need them, so a
//! job gets a copy without the passwords. A backend that cannot replace a file makes it unreadable.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

use regex::bytes::{Captures, Regex};

use super::credentials::resolve_locations;
use super::rules::is_under_any;
use super::{JobRules, RegistryAccess, Sandbox};
use crate::sys::env;
use crate::sys::process::command::Command;

const PIP_LOCATIONS: &str = "$PIP_CONFIG_FILE $CONFIG/pip/pip.conf ~/.pip/pip.conf";
const UV_LOCATIONS: &str = "$UV_CONFIG_FILE $CONFIG/uv/uv.toml";

/// The locations of the files, each with the access that a job needs to read the originals.
const SETTINGS_LOCATIONS: [(&str, RegistryAccess); 4] = [
    (
        "~/.m2/settings.xml $GRADLE_USER_HOME/gradle.properties ~/.gradle/gradle.properties",
        RegistryAccess::JvmBuildTools,
    ),
    (PIP_LOCATIONS, RegistryAccess::All),
    (UV_LOCATIONS, RegistryAccess::All),
    ("~/.yarnrc.yml", RegistryAccess::All),
];

/// Matches the text before a secret, and the secret: in XML, in a `key = value` line, in
/// a YAML flow mapping, or in a URL.
static SECRET_PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let key = r"[\w.-]*(?:password|passphrase|token|secret|authident|gpr\.key|(?:api|secret|signing)[._-]?key)";
    [
        format!(r"(<(?:{key}|value)>\s*)((?:<!\[CDATA\[.*?\]\]>|[^<])+)"),
        format!(r#"^((?:\xef\xbb\xbf)?[ \t]*"?{key}"?(?:[ \t]*[=:][ \t]*|[ \t]+))((?:[>|][+-]?\r?\n)?(?:\\\r?\n|[^\r\n])+)"#),
        format!(r#"([{{,][ \t]*"?{key}"?[ \t]*:[ \t]*)([^,}}\r\n]+)"#),
        r"(://[^\s/:@]*:)([^\s/]+@)".to_owned(),
    ]
    .map(|pattern| Regex::new(&format!("(?im-u){pattern}")).expect("the pattern is valid"))
});

impl Sandbox {
    /// Returns each settings file that has a secret to withhold, with its redacted content.
    pub(super) fn list_redacted_settings(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let groups = SETTINGS_LOCATIONS.iter().filter(|(_, access)| self.registry_access < *access);
        let paths = groups.flat_map(|(locations, _)| resolve_locations(locations));
        let redact_file = |path: PathBuf| {
            let content = fs::read(&path).ok()?;
            let redacted_content = redact_secrets(&content);
            (redacted_content != content).then_some((path, redacted_content))
        };
        paths
            .filter(|path| path.is_file() && !is_under_any(path, &self.readable_paths))
            .filter_map(redact_file)
            .collect()
    }

    /// Writes the redacted copies to the job's temp directory, and adds them to `rules`. pip and uv
    /// are pointed at theirs, because they would skip an unreadable file and use the public index.
    pub(super) fn configure_redacted_settings(
        &self,
        mut command: Command,
        rules: &mut JobRules,
    ) -> io::Result<Command> {
        // The files are listed by descending priority, and the last assignment to a variable applies.
        for (path, content) in self.list_redacted_settings().into_iter().rev() {
            let copy_path = rules.get_redacted_copy_path(rules.redacted_files.len());
            fs::write(&copy_path, &content)?;
            let is_at = |locations| resolve_locations(locations).any(|location| location == path);
            // pip ignores the user's files if the variable is set.
            let has_pip_variable = env::get_var("PIP_CONFIG_FILE").is_some();
            if is_at(if has_pip_variable { "$PIP_CONFIG_FILE" } else { PIP_LOCATIONS }) {
                command = command.env("PIP_CONFIG_FILE", copy_path);
            } else if is_at("$UV_CONFIG_FILE") {
                command = command.env("UV_CONFIG_FILE", copy_path);
            } else if is_at(UV_LOCATIONS) {
                // `UV_CONFIG_FILE` would also replace the project's settings, and a system file does not.
                let directory = rules.get_temp_directory().join(".config");
                fs::create_dir_all(directory.join("uv"))?;
                fs::write(directory.join("uv/uv.toml"), content)?;
                let mut directories = directory.into_os_string();
                directories.push(":");
                directories.push(env::get_var("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into()));
                command = command.env("XDG_CONFIG_DIRS", directories);
            }
            rules.redacted_files.push(path);
        }
        Ok(command)
    }
}

/// Replaces each secret with a placeholder, because a build script may require its key to exist.
fn redact_secrets(content: &[u8]) -> Vec<u8> {
    let redact_match = |captures: &Captures| {
        let value = String::from_utf8_lossy(&captures[2]);
        let value = value.trim().trim_start_matches(['"', '\'']);
        if value.is_empty() || value.starts_with("${") || ["true", "false"].contains(&value) {
            return captures[0].to_vec();
        }
        let is_url = captures[1].starts_with(b"://");
        [&captures[1], if is_url { b"redacted@".as_slice() } else { b"redacted" }].concat()
    };
    SECRET_PATTERNS.iter().fold(content.to_vec(), |content, pattern| {
        pattern.replace_all(&content, redact_match).into_owned()
    })
}
