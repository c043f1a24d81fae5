//! Gives a job a private Git LFS store. The LFS filter writes to the store even for `git status`,
//! and a job that could write the repository's store could replace the content of any LFS file.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::Sandbox;
use crate::sys::process::command::Command;

impl Sandbox {
    /// Configures `command` with an LFS store in `temp_directory`, which copies objects from the
    /// repository's store on demand.
    pub fn configure_private_lfs_store(
        &self,
        command: Command,
        temp_directory: &Path,
    ) -> io::Result<Command> {
        let shared_store = self.common_dir.join("lfs");
        let private_directory = temp_directory.join("git-lfs");
        if !shared_store.is_dir() {
            return Ok(command);
        }
        // Git LFS searches `../lfs` of each alternate. The alternate itself has no git objects.
        fs::create_dir_all(private_directory.join("objects"))?;
        symlink(shared_store, private_directory.join("lfs"))?;
        let quoted_store_path =
            private_directory.join("store").to_string_lossy().replace('\'', r"'\''");
        Ok(command
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", private_directory.join("objects"))
            .env("GIT_CONFIG_PARAMETERS", format!("'lfs.storage={quoted_store_path}'")))
    }
}
