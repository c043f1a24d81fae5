//! Records the files of the task runner that a command calls, and queues the commands in them.

use anyhow::Result;

use super::runners::{TaskFiles, TaskFormat, list_matching_runners};
use super::task_commands::list_task_commands;
use super::{CodeContext, ScriptFinder, find_option_value, join_path};

impl ScriptFinder<'_> {
    /// Visits the task runner that the first of `words` names, if it is one.
    pub(super) fn visit_task_runner(
        &mut self,
        words: &[String],
        context: &CodeContext,
    ) -> Result<()> {
        let Some((program, arguments)) = words.split_first() else { return Ok(()) };
        for runner in list_matching_runners(program, arguments) {
            let directory = match find_option_value(arguments, runner.directory_options) {
                Some(directory) => self.resolve_word(directory, context)?.unwrap_or_default(),
                None => context.working_directory.clone(),
            };
            let named_file =
                find_option_value(arguments, runner.file_options).zip(runner.files.first());
            let default_files = (runner.files.iter())
                .flat_map(|files| files.paths.iter().map(move |name| (*name, files)));
            for (name, files) in default_files.chain(named_file) {
                if let Some(path) = join_path(&directory, name) {
                    self.visit_task_file(path, files, arguments, &directory)?;
                }
            }
        }
        Ok(())
    }

    fn visit_task_file(
        &mut self,
        path: String,
        files: &TaskFiles,
        arguments: &[String],
        directory: &str,
    ) -> Result<()> {
        let path = self.resolve_symlinks(path)?;
        if !files.protected_keys.is_empty() {
            self.task_keys.insert((path.clone(), files.protected_keys));
        } else {
            self.record_directory(&path, files.format, directory)?;
        }
        let text = self.read_text(&path)?.unwrap_or_default();
        for command in list_task_commands(&text, files.format, arguments) {
            self.queue_code(&command, directory, directory);
        }
        Ok(())
    }

    /// Records `path` and every file under it. Tasks run in `working_directory`.
    fn record_directory(
        &mut self,
        path: &str,
        format: TaskFormat,
        working_directory: &str,
    ) -> Result<()> {
        let context = CodeContext {
            working_directory: working_directory.into(),
            script_directory: String::new(),
        };
        let mut pending_paths = vec![path.to_owned()];
        while let Some(path) = pending_paths.pop() {
            let path = self.resolve_symlinks(path)?;
            if path.is_empty() || self.script_paths.contains(&path) {
                continue;
            }
            if matches!(format, TaskFormat::ScriptDirectory) {
                self.record_script(&path, &context)?;
            }
            let names = self.files.list_directory(&path)?;
            pending_paths.extend(names.iter().map(|name| format!("{path}/{name}")));
            self.script_paths.insert(path);
        }
        Ok(())
    }
}
