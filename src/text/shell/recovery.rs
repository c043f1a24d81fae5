//! Finds the commands in text that does not parse, such as one line of a multi-line recipe.
//!
//! Recovery prefers reporting a command that never runs to omitting one that does. It loses
//! subshell scopes, and leaves assignments among a command's words.

use std::mem::take;

use brush_parser::Token;

use super::grammar::RESERVED_WORDS;
use super::limits::WorkBudget;
use super::word::is_name_character;
use super::{Parser, Redirection, ShellError, ShellStep, SimpleCommand, UNKNOWN, tokenizer};

/// The work that is added to the limit for each byte of source, so that long scripts are parsed.
const WORK_PER_SOURCE_BYTE: usize = 8;

/// Returns the steps of `source`, recovering from every syntax error and exceeded limit. `$HOME`
/// and `~` expand to `home_directory`.
pub fn parse_lenient(source: &str, home_directory: &str) -> Vec<ShellStep> {
    let mut parser = Parser::new(home_directory);
    parser.is_lenient = true;
    parser.budget = WorkBudget(parser.budget.0 + WORK_PER_SOURCE_BYTE * source.len());
    parser.parse(source).unwrap_or_default()
}

impl Parser {
    /// Appends the commands of `source`, which does not parse: from its tokens if it tokenizes,
    /// otherwise line by line, and for a single line from its punctuation.
    pub(super) fn recover_commands(&mut self, source: &str) {
        let step_count = self.steps.len();
        if self.split_at_operators(source).is_ok() {
            return;
        }
        self.steps.truncate(step_count);
        if source.contains('\n') {
            for line in source.replace("\\\n", "").lines() {
                // A lenient parser returns no errors.
                let _ = self.parse_source(line);
            }
        } else {
            self.split_at_punctuation(source);
        }
    }

    /// Appends one command for each run of tokens between control operators.
    fn split_at_operators(&mut self, source: &str) -> Result<(), ShellError> {
        let tokens = tokenizer::tokenize(source, &mut self.budget)?;
        let mut tokens = tokens.iter().peekable();
        let mut command = SimpleCommand::default();
        while let Some(token) = tokens.next() {
            let mut next_word =
                || tokens.next_if(|token| matches!(token, Token::Word(..))).map(Token::to_str);
            match token {
                Token::Word(word, _) => command.words.push(self.expand_word(word)?),
                Token::Operator(operator, _) if operator == "<<" || operator == "<<-" => {
                    let [_, body, _] = [next_word(), next_word(), next_word()];
                    command.stdin_text = body.map(Into::into);
                }
                Token::Operator(operator, _) if operator.contains(['<', '>']) => {
                    command.words.pop_if(|descriptor| descriptor.parse::<u8>().is_ok());
                    let path = self.expand_word(next_word().unwrap_or_default())?;
                    if operator == "<" {
                        command.redirections.push(Redirection::Read { descriptor: 0, path });
                    }
                }
                Token::Operator(..) => self.push_recovered_command(take(&mut command)),
            }
        }
        self.push_recovered_command(command);
        Ok(())
    }

    /// Appends one command for each part of `line` between control characters, ignoring quoting.
    fn split_at_punctuation(&mut self, line: &str) {
        for part in line.replace(['\'', '"'], "").split([';', '&', '|', '(', ')', '`']) {
            let words = part.split([' ', '\t', '<', '>']).filter(|word| !word.is_empty());
            let words = words.map(replace_variable_prefix).collect();
            self.push_recovered_command(SimpleCommand { words, ..SimpleCommand::default() });
        }
    }

    /// Appends `command` without its leading reserved words, unless no word remains.
    fn push_recovered_command(&mut self, mut command: SimpleCommand) {
        let is_reserved = |word: &String| RESERVED_WORDS.contains(&word.as_str());
        if let Some(program_index) = command.words.iter().position(|word| !is_reserved(word)) {
            command.words.drain(..program_index);
            self.steps.push(ShellStep::Command(command));
        }
    }
}

/// Replaces the start of `word`, up to the end of its last variable, with [`UNKNOWN`].
fn replace_variable_prefix(word: &str) -> String {
    let Some((_, variable)) = word.rsplit_once('$') else { return word.to_owned() };
    let suffix = match variable.split_once('}') {
        Some((_, suffix)) => suffix,
        None => variable.trim_start_matches(is_name_character),
    };
    format!("{UNKNOWN}{suffix}")
}
