//! Launches the editor that `git var GIT_EDITOR` selects.

use std::path::Path;

use anyhow::Result;

use super::Repo;
use super::binary::run_git;
use crate::model::error::{CommandError, ErrorCode};
use crate::sys::process::command::Command;

impl Repo {
    /// Opens `path` in the editor and waits for it to exit. Fails on a non-zero exit code.
    pub fn edit_file(&self, path: &Path) -> Result<()> {
        let editor = run_git(self.binary.build_command()?.args(["var", "GIT_EDITOR"]))?;
        if Command::shell(&format!("{editor} \"$@\""))
            .arg(&editor)
            .arg(path)
            .run_interactive()?
            .success()
        {
            return Ok(());
        }
        let error = CommandError::waiting(ErrorCode::Editor, format!("the editor {editor} failed"));
        Err(error.with_hint("set GIT_EDITOR or core.editor, and try again").into())
    }
}
