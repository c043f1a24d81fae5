//! Checks each program that a shell command starts, following `cd`, `sh -c` and `eval`.
//!
//! A command that does not parse is refused as a whole. A shell would run the lines before the
//! syntax error, and may accept syntax that the parser does not.

use std::path::{Path, PathBuf};

use super::Guard;
use super::commands::{self, RefusalCategory};
use super::path_policy::{PathClass, normalize_path};
use crate::text;
use crate::text::shell::{self, Parser, ShellInput, ShellStep, SimpleCommand, UNKNOWN};

/// The maximum nesting of `sh -c`, `eval` and wrapper programs.
const MAX_SHELL_DEPTH: usize = 8;
/// The maximum number of paths in one command. Each is resolved on disk.
const MAX_PATH_COUNT: usize = 500;
const MAX_PATH_BYTES: usize = 4096;

/// Returns the reason to refuse `command`, which starts in `directory`, as an error.
pub fn check_command(guard: &Guard, command: &str, directory: PathBuf) -> Result<(), String> {
    let home_directory =
        guard.path_policy.home.as_deref().and_then(Path::to_str).unwrap_or(UNKNOWN);
    let mut checker = CommandChecker {
        guard,
        parser: Parser::new(home_directory),
        home_directory,
        directory: Some(directory),
        path_count: 0,
        uses_temp_directory: command.contains("TMP") || command.contains("mktemp"),
    };
    checker.check_code(command, 0)
}

struct CommandChecker<'a> {
    guard: &'a Guard,
    parser: Parser,
    home_directory: &'a str,
    /// The working directory, or `None` after a `cd` to a path that is only known at run time.
    directory: Option<PathBuf>,
    path_count: usize,
    /// If true, an unknown working directory is assumed to be a temporary one.
    uses_temp_directory: bool,
}

impl CommandChecker<'_> {
    fn check_code(&mut self, code: &str, depth: usize) -> Result<(), String> {
        let steps = self.parser.parse(code).map_err(|error| {
            let cause = shell::format_placeholders(&error.to_string());
            let subject =
                if depth == 0 { "command" } else { "code passed to a shell or to `eval`" };
            format!(
                "the {subject} cannot be checked: {cause}. Correct or simplify it, in bash syntax"
            )
        })?;
        let mut outer_directories = Vec::new();
        for step in &steps {
            match step {
                ShellStep::EnterSubshell => outer_directories.push(self.directory.clone()),
                ShellStep::ExitSubshell => self.directory = outer_directories.pop().flatten(),
                ShellStep::Command(command) => self.check_words(command, &command.words, depth)?,
            }
        }
        Ok(())
    }

    /// Checks `words`, which are those of `command` or the ones after a wrapper program in it.
    fn check_words(
        &mut self,
        command: &SimpleCommand,
        words: &[String],
        depth: usize,
    ) -> Result<(), String> {
        if depth > MAX_SHELL_DEPTH {
            return Err(format!(
                "the command nests shells over {MAX_SHELL_DEPTH} deep. Simplify it"
            ));
        }
        let invocation = shell::strip_wrappers(words);
        let wrapper_words = &words[..words.len() - invocation.len()];
        if wrapper_words.array_windows().any(commands::is_command_lookup) {
            return Ok(());
        }
        if commands::changes_confinement_variable(&command.assignments, wrapper_words, invocation) {
            return Err(RefusalCategory::UserDecision
                .format_refusal(&[&command.assignments[..], words].concat()));
        }
        let Some((program, arguments)) = invocation.split_first() else { return Ok(()) };
        match program.rsplit('/').next().unwrap_or(program) {
            "eval" => self.check_code(&arguments.join(" "), depth + 1),
            "env" | "xargs" | "nohup" | "setsid" | "stdbuf" | "timeout" => {
                self.check_words(command, arguments, depth + 1)
            }
            program if shell::is_shell(program) => {
                let code = match shell::classify_shell_input(arguments) {
                    ShellInput::Code(code) => code,
                    ShellInput::Stdin => command.stdin_text.as_deref().unwrap_or_default(),
                    ShellInput::File => return Ok(()),
                };
                let outer_directory = self.directory.clone();
                self.check_code(code, depth + 1)?;
                self.directory = outer_directory;
                Ok(())
            }
            program => self.check_program(program, arguments),
        }
    }

    fn check_program(&mut self, program: &str, arguments: &[String]) -> Result<(), String> {
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
        let has_argument = |argument: &str| arguments.iter().any(|word| word == argument);
        let category = match program {
            "cd" | "pushd" => {
                self.count_path()?;
                let path = operands.next().map_or(self.home_directory, String::as_str);
                self.directory = self.make_absolute(path).filter(|_| !has_argument("-"));
                None
            }
            "popd" => {
                self.directory = None;
                None
            }
            "rm" | "shred" | "unlink" => {
                return operands.try_for_each(|path| self.check_removal(path));
            }
            "find" if has_argument("-delete") => {
                let mut roots = arguments.iter().take_while(|word| !word.starts_with('-'));
                return roots.try_for_each(|root| self.check_modification(root));
            }
            // The sandbox does not restrict changes of mode or owner.
            "chmod" | "chown" | "chgrp" => {
                return operands.skip(1).try_for_each(|path| self.check_modification(path));
            }
            "git" => {
                self.count_path()?;
                let (directory, git_arguments) = commands::split_git_options(arguments);
                let is_managed = self.is_managed_repository(directory.unwrap_or("."));
                commands::classify_git_command(git_arguments, is_managed, self.guard.is_interactive)
            }
            _ => commands::classify_command(program, arguments),
        };
        match category {
            Some(category) => {
                Err(category.format_refusal(&[&[program.to_owned()], arguments].concat()))
            }
            None => Ok(()),
        }
    }

    /// Returns false if `directory` is outside the guarded repository and its worktrees. An agent
    /// may do anything to a repository that it creates in a temporary directory, as tests do.
    fn is_managed_repository(&self, directory: &str) -> bool {
        let Some(directory) = self.make_absolute(directory) else {
            return !self.uses_temp_directory;
        };
        let class = self.guard.path_policy.classify_path(&(self.guard.resolve_path)(&directory));
        matches!(class, Some(PathClass::Worktree(_) | PathClass::Forbidden))
    }

    /// Returns `word` as a normalized absolute path, or `None` if that is only known at run time.
    fn make_absolute(&self, word: &str) -> Option<PathBuf> {
        let base =
            if word.starts_with('/') { Path::new("/") } else { self.directory.as_deref()? };
        let path = normalize_path(&base.join(word));
        (!word.contains(UNKNOWN) && path.as_os_str().len() <= MAX_PATH_BYTES).then_some(path)
    }

    /// Returns the file that `word` names. A final symlink is followed only before a slash.
    fn resolve_operand(&mut self, word: &str) -> Result<Option<PathBuf>, String> {
        self.count_path()?;
        if word.is_empty() {
            return Ok(None);
        }
        let resolve = self.guard.resolve_path;
        // `x/*` is treated as `x`, since it names everything in it.
        let directory =
            word.strip_suffix('*').filter(|rest| rest.is_empty() || rest.ends_with('/'));
        let word = directory.unwrap_or(word);
        Ok(self.make_absolute(word).map(|path| match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !word.ends_with('/') => resolve(parent).join(name),
            _ => resolve(&path),
        }))
    }

    fn count_path(&mut self) -> Result<(), String> {
        self.path_count += 1;
        if self.path_count > MAX_PATH_COUNT {
            return Err(format!("the command names over {MAX_PATH_COUNT} paths. Split it"));
        }
        Ok(())
    }

    fn check_removal(&mut self, word: &str) -> Result<(), String> {
        match self.resolve_operand(word)? {
            Some(path) if self.guard.path_policy.contains_critical_directory(&path) => {
                Err(format!(
                    "removing {} would destroy work. Name the files that you mean",
                    text::escape_bytes(word.as_bytes())
                ))
            }
            path => self.check_writable(path),
        }
    }

    fn check_modification(&mut self, word: &str) -> Result<(), String> {
        let path = self.resolve_operand(word)?;
        self.check_writable(path)
    }

    fn check_writable(&self, path: Option<PathBuf>) -> Result<(), String> {
        match path.filter(|path| self.guard.classify_path(path) == PathClass::Forbidden) {
            Some(path) => Err(self.guard.format_outside_refusal(&path)),
            None => Ok(()),
        }
    }
}
