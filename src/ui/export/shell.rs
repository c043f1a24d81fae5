//! The shell integration files: completion for `git team`, and the `gtcd` function.

// Every path is relative to a `share` directory.
pub const BASH_COMPLETION_PATH: &str = "bash-completion/completions/git-team";
pub const ZSH_COMPLETION_PATH: &str = "zsh/site-functions/_git-team";

const TEMPLATES: [(&str, &str); 5] = [
    (BASH_COMPLETION_PATH, include_str!("../../../hooks-templates/shell/git-team.bash")),
    (ZSH_COMPLETION_PATH, include_str!("../../../hooks-templates/shell/_git-team")),
    (
        "fish/vendor_completions.d/git-team.fish",
        include_str!("../../../hooks-templates/shell/git-team.fish"),
    ),
    (
        "fish/vendor_conf.d/git-team.fish",
        include_str!("../../../hooks-templates/shell/forward.fish"),
    ),
    ("fish/vendor_functions.d/gtcd.fish", include_str!("../../../hooks-templates/shell/gtcd.fish")),
];

/// Returns the relative path and the content of each file.
pub fn render_files() -> [(&'static str, String); 5] {
    TEMPLATES
        .map(|(path, template)| (path, template.replace("@GENERATED@", super::GENERATED_MARKER)))
}
