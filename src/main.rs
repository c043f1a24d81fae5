//! The `git-team` binary, which git runs for `git team`.

fn main() -> std::process::ExitCode {
    git_team::run_cli()
}
