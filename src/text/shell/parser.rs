//! Flattens the syntax tree of `brush-parser` into [`ShellStep`]s.
//!
//! Every word in the tree is expanded, even where its value is unused, because a word in any
//! position can contain a command substitution.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::rc::Rc;

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem, CompoundCommand, CompoundList, IoFileRedirectKind,
    IoFileRedirectTarget, IoRedirect, SeparatorOperator,
};

use super::limits::{MAX_NESTING_DEPTH, MAX_WORK_BYTES, WorkBudget};
use super::word::Quoting;
use super::{Redirection, ShellError, ShellStep, SimpleCommand, UNKNOWN, grammar, tokenizer};

/// The total size of the function bodies that are repeated at their calls. Later calls are not
/// inlined; each body is still listed at its definition.
const MAX_INLINED_BYTES: usize = 256 << 10;

/// A shell parser. All calls of [`Parser::parse`] on one instance share one work limit.
pub struct Parser {
    pub(super) home_directory: String,
    pub(super) budget: WorkBudget,
    /// Whether to recover from errors instead of returning them.
    pub(super) is_lenient: bool,
    pub(super) steps: Vec<ShellStep>,
    depth: usize,
    /// The text on the standard input of the commands that are being visited.
    stdin_text: Option<Rc<str>>,
    functions: HashMap<String, Function>,
    inlining_budget: WorkBudget,
}

struct Function {
    body: Vec<ShellStep>,
    /// The approximate memory size of `body`.
    byte_count: usize,
}

impl Parser {
    /// Creates a parser that expands `$HOME` and `~` to `home_directory`.
    pub fn new(home_directory: &str) -> Self {
        Self {
            home_directory: home_directory.to_owned(),
            budget: WorkBudget(MAX_WORK_BYTES),
            is_lenient: false,
            steps: Vec::new(),
            depth: 0,
            stdin_text: None,
            functions: HashMap::new(),
            inlining_budget: WorkBudget(MAX_INLINED_BYTES),
        }
    }

    /// Returns the steps of `source`, in bash syntax. An error anywhere fails the whole parse.
    pub fn parse(&mut self, source: &str) -> Result<Vec<ShellStep>, ShellError> {
        let result = self.parse_source(&source.replace("\r\n", "\n"));
        let steps = take(&mut self.steps);
        result.map(|()| steps)
    }

    /// Appends the steps of `source`.
    pub(super) fn parse_source(&mut self, source: &str) -> Result<(), ShellError> {
        let step_count = self.steps.len();
        let result = self.parse_program(source);
        if result.is_err() && self.is_lenient {
            self.steps.truncate(step_count);
            self.recover_commands(source);
            return Ok(());
        }
        result
    }

    fn parse_program(&mut self, source: &str) -> Result<(), ShellError> {
        let tokens = tokenizer::tokenize(source, &mut self.budget)?;
        let program = grammar::parse_program(source, &tokens, &mut self.budget)?;
        program.complete_commands.iter().try_for_each(|list| self.visit_list(list))
    }

    /// Runs `visit` one nesting level deeper.
    pub(super) fn with_nesting(
        &mut self,
        visit: impl FnOnce(&mut Self) -> Result<(), ShellError>,
    ) -> Result<(), ShellError> {
        if self.depth == MAX_NESTING_DEPTH {
            return Err(ShellError::TooDeep);
        }
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        result
    }

    /// Runs `visit` and encloses its steps in a subshell scope.
    pub(super) fn with_subshell<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.steps.push(ShellStep::EnterSubshell);
        let result = visit(self);
        self.steps.push(ShellStep::ExitSubshell);
        result
    }

    /// Runs `visit` with `stdin_text` on standard input.
    fn with_stdin<T>(
        &mut self,
        stdin_text: Option<Rc<str>>,
        visit: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer_text = replace(&mut self.stdin_text, stdin_text);
        let result = visit(self);
        self.stdin_text = outer_text;
        result
    }

    fn visit_list(&mut self, list: &CompoundList) -> Result<(), ShellError> {
        for ast::CompoundListItem(pipelines, separator) in &list.0 {
            let visit = |parser: &mut Self| {
                pipelines.iter().try_for_each(|(_, pipeline)| parser.visit_pipeline(&pipeline.seq))
            };
            match separator {
                SeparatorOperator::Async => self.with_subshell(visit)?,
                SeparatorOperator::Sequence => visit(self)?,
            }
        }
        Ok(())
    }

    fn visit_pipeline(&mut self, stages: &[ast::Command]) -> Result<(), ShellError> {
        if let [command] = stages {
            return self.visit_command(command);
        }
        let mut piped_text = self.stdin_text.clone();
        for stage in stages {
            piped_text = self.with_subshell(|parser| {
                parser.with_stdin(piped_text, |parser| parser.visit_command(stage))?;
                Ok(match parser.steps.last() {
                    Some(ShellStep::Command(command)) if copies_stdin(command) => {
                        command.stdin_text.clone()
                    }
                    _ => None,
                })
            })?;
        }
        Ok(())
    }

    fn visit_command(&mut self, command: &ast::Command) -> Result<(), ShellError> {
        match command {
            ast::Command::Simple(command) => self.visit_simple_command(command),
            ast::Command::Compound(command, redirections) => {
                self.visit_redirected_compound(command, redirections.as_ref())
            }
            ast::Command::Function(definition) => self.visit_function(definition),
        }
    }

    fn visit_function(&mut self, definition: &ast::FunctionDefinition) -> Result<(), ShellError> {
        let ast::FunctionBody(command, redirections) = &definition.body;
        let name = self.expand_word(&definition.fname.value)?;
        self.with_subshell(|parser| {
            let body_start = parser.steps.len();
            parser.visit_redirected_compound(command, redirections.as_ref())?;
            let body = &parser.steps[body_start..];
            let byte_count = body.iter().map(estimate_size).sum();
            if byte_count <= parser.inlining_budget.0 {
                parser.functions.insert(name, Function { body: body.to_vec(), byte_count });
            }
            Ok(())
        })
    }

    /// Visits `compound`. Its file redirections become a preceding command without words.
    fn visit_redirected_compound(
        &mut self,
        compound: &CompoundCommand,
        redirections: Option<&ast::RedirectList>,
    ) -> Result<(), ShellError> {
        let mut command = self.create_command();
        for redirection in redirections.iter().flat_map(|list| &list.0) {
            self.visit_redirection(redirection, &mut command)?;
        }
        let stdin_text = command.stdin_text.clone();
        if !command.redirections.is_empty() {
            self.steps.push(ShellStep::Command(command));
        }
        self.with_stdin(stdin_text, |parser| {
            parser.with_nesting(|parser| parser.visit_compound(compound))
        })
    }

    fn visit_compound(&mut self, compound: &CompoundCommand) -> Result<(), ShellError> {
        match compound {
            CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
            CompoundCommand::Subshell(subshell) => {
                self.with_subshell(|parser| parser.visit_list(&subshell.list))
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.with_subshell(|parser| parser.visit_command(&coprocess.body))
            }
            CompoundCommand::IfClause(clause) => {
                self.visit_list(&clause.condition)?;
                self.visit_list(&clause.then)?;
                for branch in clause.elses.iter().flatten() {
                    if let Some(condition) = &branch.condition {
                        self.visit_list(condition)?;
                    }
                    self.visit_list(&branch.body)?;
                }
                Ok(())
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.visit_list(&clause.0)?;
                self.visit_list(&clause.1.list)
            }
            CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    self.expand_word(&word.value)?;
                }
                self.visit_list(&clause.body.list)
            }
            CompoundCommand::CaseClause(clause) => {
                self.expand_word(&clause.value.value)?;
                for item in &clause.cases {
                    for pattern in &item.patterns {
                        self.expand_word(&pattern.value)?;
                    }
                    if let Some(list) = &item.cmd {
                        self.visit_list(list)?;
                    }
                }
                Ok(())
            }
            CompoundCommand::Arithmetic(command) => {
                self.expand_text(&command.expr.value, Quoting::Document).map(drop)
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                let expressions = [&clause.initializer, &clause.condition, &clause.updater];
                for expression in expressions.into_iter().flatten() {
                    self.expand_text(&expression.value, Quoting::Document)?;
                }
                self.visit_list(&clause.body.list)
            }
            // `grammar` rewrites every `[[ ]]` as a simple command.
            CompoundCommand::ExtendedTest(_) => {
                Err(ShellError::Syntax("`[[` is not supported in this position".into()))
            }
        }
    }

    fn visit_simple_command(&mut self, node: &ast::SimpleCommand) -> Result<(), ShellError> {
        let mut command = self.create_command();
        for item in node.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.visit_item(item, &mut command)?;
        }
        if let Some(program) = &node.word_or_name {
            // The tokenizer reads `!(command)` as an extended glob. Bash, by default, runs it.
            match program.value.strip_prefix("!(").and_then(|rest| rest.strip_suffix(')')) {
                Some(code) => self.parse_substitution(code)?,
                None => command.words.push(self.expand_word(&program.value)?),
            }
        }
        for item in node.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.visit_item(item, &mut command)?;
        }
        let function = command.words.first().and_then(|name| self.functions.get(name));
        self.steps.push(ShellStep::Command(command));
        // A function runs in the caller's directory, and its `cd` outlives the call.
        if let Some(function) = function
            && self.inlining_budget.consume_work(function.byte_count).is_ok()
        {
            self.steps.extend_from_slice(&function.body);
        }
        Ok(())
    }

    fn create_command(&self) -> SimpleCommand {
        SimpleCommand { stdin_text: self.stdin_text.clone(), ..SimpleCommand::default() }
    }

    /// Adds `item` to `command`.
    fn visit_item(
        &mut self,
        item: &CommandPrefixOrSuffixItem,
        command: &mut SimpleCommand,
    ) -> Result<(), ShellError> {
        match item {
            CommandPrefixOrSuffixItem::IoRedirect(redirection) => {
                self.visit_redirection(redirection, command)?;
            }
            CommandPrefixOrSuffixItem::AssignmentWord(_, word) if command.words.is_empty() => {
                command.assignments.push(self.expand_word(&word.value)?);
            }
            CommandPrefixOrSuffixItem::AssignmentWord(_, word)
            | CommandPrefixOrSuffixItem::Word(word) => {
                command.words.push(self.expand_word(&word.value)?);
            }
            CommandPrefixOrSuffixItem::ProcessSubstitution(_, subshell) => {
                command.words.push(self.expand_process_substitution(&subshell.list)?);
            }
        }
        Ok(())
    }

    fn expand_process_substitution(&mut self, list: &CompoundList) -> Result<String, ShellError> {
        self.with_subshell(|parser| parser.with_nesting(|parser| parser.visit_list(list)))?;
        Ok(UNKNOWN.to_owned())
    }

    /// Adds `redirection` to `command`, unless it only duplicates a file descriptor.
    fn visit_redirection(
        &mut self,
        redirection: &IoRedirect,
        command: &mut SimpleCommand,
    ) -> Result<(), ShellError> {
        match redirection {
            IoRedirect::File(descriptor, kind, target) => {
                let path = match target {
                    IoFileRedirectTarget::Filename(word) => self.expand_word(&word.value)?,
                    IoFileRedirectTarget::ProcessSubstitution(_, subshell) => {
                        self.expand_process_substitution(&subshell.list)?
                    }
                    IoFileRedirectTarget::Duplicate(word) => {
                        return self.expand_word(&word.value).map(drop);
                    }
                    IoFileRedirectTarget::Fd(_) => return Ok(()),
                };
                if matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::ReadAndWrite) {
                    let descriptor = descriptor.unwrap_or(0);
                    command.stdin_text.take_if(|_| descriptor == 0);
                    command.redirections.push(Redirection::Read { descriptor, path });
                } else {
                    let descriptor = descriptor.unwrap_or(1);
                    command.redirections.push(Redirection::Write { descriptor, path });
                }
            }
            IoRedirect::OutputAndError(word, _) => {
                let path = self.expand_word(&word.value)?;
                for descriptor in [1, 2] {
                    command
                        .redirections
                        .push(Redirection::Write { descriptor, path: path.clone() });
                }
            }
            IoRedirect::HereDocument(descriptor, document) => {
                let body = if document.requires_expansion {
                    self.expand_text(&document.doc.value, Quoting::Document)?
                } else {
                    document.doc.value.clone()
                };
                if descriptor.unwrap_or(0) == 0 {
                    command.stdin_text = Some(body.into());
                }
            }
            IoRedirect::HereString(descriptor, word) => {
                let body = self.expand_word(&word.value)?;
                if descriptor.unwrap_or(0) == 0 {
                    command.stdin_text = Some(body.into());
                }
            }
        }
        Ok(())
    }
}

/// Returns true if `command` copies its standard input to its standard output.
fn copies_stdin(command: &SimpleCommand) -> bool {
    command.words.first().is_some_and(|program| program == "cat" || program == "tee")
}

/// Returns the approximate number of bytes that a clone of `step` occupies.
fn estimate_size(step: &ShellStep) -> usize {
    let ShellStep::Command(command) = step else { return size_of::<ShellStep>() };
    let paths = command.redirections.iter().map(|redirection| match redirection {
        Redirection::Read { path, .. } | Redirection::Write { path, .. } => path,
    });
    let strings = command.assignments.iter().chain(&command.words).chain(paths);
    size_of::<ShellStep>() + strings.map(|string| size_of::<String>() + string.len()).sum::<usize>()
}
