//! Runs the grammar of `brush-parser` on tokens, after bounding its recursion and backtracking.
//!
//! One linear pass tracks the open constructs. It also rewrites tokens so that the grammar cannot
//! nest deeper than the pass measured: a reserved word that the pass treats as an ordinary word
//! gets the prefix `''`, which keeps its value and makes it ordinary for the grammar too.

use std::iter::Peekable;
use std::slice::Iter;

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token, parse_tokens};

use super::ShellError;
use super::limits::{MAX_NESTING_DEPTH, WorkBudget, catch_parser_panic};
use crate::text;

#[rustfmt::skip]
pub const RESERVED_WORDS: &[&str] = &[
    "!", "{", "}", "[[", "]]", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "select", "then", "until", "while",
];

/// Parses `tokens`, which are the tokens of `source`.
pub fn parse_program(
    source: &str,
    tokens: &[Token],
    budget: &mut WorkBudget,
) -> Result<Program, ShellError> {
    let mut normalizer = Normalizer {
        input: tokens.iter().peekable(),
        output: Vec::with_capacity(tokens.len()),
        open_constructs: Vec::new(),
        position: Position::Command,
        cost: 0,
    };
    normalizer.normalize_tokens()?;
    budget.consume_work(normalizer.cost)?;
    let result = catch_parser_panic(|| parse_tokens(&normalizer.output, &ParserOptions::default()));
    result?.map_err(|error| {
        let line = match &error {
            brush_parser::ParseError::ParsingNear(position) => {
                source.lines().nth(position.line.saturating_sub(1))
            }
            _ => source.trim_end().lines().next_back(),
        };
        ShellError::Syntax(format!(
            "{error}, in `{}`",
            text::truncate_to_line(line.unwrap_or(""), 60)
        ))
    })
}

/// The syntactic role of the next word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// The start of a command or a `case` pattern, where reserved words are recognized.
    Command,
    /// The word after `case`, `coproc`, `for` or `function`.
    Name,
    Argument,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Construct {
    Parentheses,
    ProcessSubstitution,
    Array,
    Case,
    /// Any other compound command, with the reserved word that closes it.
    Block(&'static str),
    /// `coproc`, which has no closing word and so stays open.
    Coprocess,
}

struct Normalizer<'a> {
    input: Peekable<Iter<'a, Token>>,
    output: Vec<Token>,
    open_constructs: Vec<Construct>,
    position: Position,
    /// The estimated cost of parsing `output`, in the unit of [`WorkBudget`].
    cost: usize,
}

impl Normalizer<'_> {
    fn normalize_tokens(&mut self) -> Result<(), ShellError> {
        while let Some(token) = self.input.next() {
            let is_in_array = self.open_constructs.last() == Some(&Construct::Array);
            self.position = match (token, self.position) {
                (Token::Operator(..), _) => self.normalize_operator(token),
                (_, Position::Command) if !is_in_array => self.normalize_first_word(token)?,
                (_, Position::Name) => {
                    self.emit_ordinary_word(token);
                    Position::Command
                }
                _ => {
                    self.emit_ordinary_word(token);
                    Position::Argument
                }
            };
            if self.open_constructs.len() > MAX_NESTING_DEPTH {
                return Err(ShellError::TooDeep);
            }
        }
        Ok(())
    }

    /// Emits the operator `token` and returns the position after it.
    fn normalize_operator(&mut self, token: &Token) -> Position {
        let construct = match self.output.last() {
            Some(Token::Operator(previous, _)) if previous == "<" || previous == ">" => {
                Construct::ProcessSubstitution
            }
            Some(Token::Word(previous, _)) if previous.ends_with('=') => Construct::Array,
            _ => Construct::Parentheses,
        };
        self.emit(token.clone());
        match token.to_str() {
            "(" => self.open_constructs.push(construct),
            ")" => match self.open_constructs.last() {
                Some(Construct::Parentheses) => drop(self.open_constructs.pop()),
                Some(Construct::ProcessSubstitution | Construct::Array) => {
                    self.open_constructs.pop();
                    return Position::Argument;
                }
                // The end of a `case` pattern.
                _ => {}
            },
            "<<" | "<<-" => {
                // The opening delimiter, the body and the closing delimiter must stay verbatim.
                let words = self.input.clone().take(3);
                if words.filter(|token| matches!(token, Token::Word(..))).count() == 3 {
                    self.output.extend(self.input.by_ref().take(3).cloned());
                }
                return Position::Argument;
            }
            operator if operator.contains(['<', '>']) => return Position::Argument,
            _ => {}
        }
        Position::Command
    }

    /// Emits `token`, a word in command position, and returns the position after it.
    fn normalize_first_word(&mut self, token: &Token) -> Result<Position, ShellError> {
        let next_token = self.input.peek().copied();
        let next_text = next_token.map_or("", Token::to_str);
        let precedes_command = matches!(next_token, Some(Token::Word(..))) || next_text == "(";
        let mut position = Position::Command;
        match (token.to_str(), self.open_constructs.last()) {
            (word, Some(Construct::Block(closer))) if word == *closer => {
                self.open_constructs.pop();
                self.emit(token.clone());
            }
            ("esac", Some(Construct::Case)) => {
                self.open_constructs.pop();
                self.emit(token.clone());
                self.emit_word("}", token);
            }
            // A `case` pattern, or a command without arguments.
            _ if next_text == ")" || next_text == "|" => self.emit_ordinary_word(token),
            ("!" | "then" | "elif" | "else" | "do", _) | ("in", Some(Construct::Case)) => {
                self.emit(token.clone());
            }
            // `time` has no effect on what runs.
            ("time", _) if precedes_command => {
                self.input.next_if(|option| option.to_str() == "-p");
            }
            ("{", _) => self.open_construct(Construct::Block("}"), token),
            ("if", _) => self.open_construct(Construct::Block("fi"), token),
            ("while" | "until", _) => self.open_construct(Construct::Block("done"), token),
            // The grammar lacks `select`, which has the syntax of `for`.
            ("for" | "select", _) => {
                self.open_constructs.push(Construct::Block("done"));
                self.emit_word("for", token);
                position = Position::Name;
            }
            // Without the braces, the grammar would read `esac)` as one more pattern.
            ("case", _) => {
                self.emit_word("{", token);
                self.open_construct(Construct::Case, token);
                position = Position::Name;
            }
            ("coproc", _) => {
                self.open_construct(Construct::Coprocess, token);
                if self.input.clone().nth(1).is_some_and(|body| body.to_str() == "{") {
                    position = Position::Name;
                }
            }
            ("function", _) => {
                self.emit(token.clone());
                position = Position::Name;
            }
            ("[[", _) => self.normalize_conditional(token)?,
            // Outside its construct, a closing word is a syntax error for the grammar to report.
            ("}" | "fi" | "done" | "esac", None) => self.emit(token.clone()),
            _ => {
                self.emit_ordinary_word(token);
                position = Position::Argument;
            }
        }
        Ok(position)
    }

    /// Emits the `[[ ... ]]` that starts at `opener` as a simple command in braces, without its
    /// operators. The grammar would recurse once for each operator.
    fn normalize_conditional(&mut self, opener: &Token) -> Result<(), ShellError> {
        self.emit_word("{", opener);
        self.emit_ordinary_word(opener);
        while let Some(token) = self.input.next() {
            match token {
                Token::Word(word, location) if word == "]]" => {
                    self.emit(Token::Operator(";".into(), location.clone()));
                    self.emit_word("}", token);
                    return Ok(());
                }
                Token::Word(..) => self.emit_ordinary_word(token),
                Token::Operator(operator, _) => {
                    let next_text = self.input.peek().map(|next_token| next_token.to_str());
                    if matches!((operator.as_str(), next_text), ("<" | ">", Some("("))) {
                        let description = "process substitution inside `[[ ]]` is not supported";
                        return Err(ShellError::Syntax(description.into()));
                    }
                }
            }
        }
        Err(ShellError::Syntax("`[[` has no closing `]]`".into()))
    }

    fn open_construct(&mut self, construct: Construct, token: &Token) {
        self.open_constructs.push(construct);
        self.emit(token.clone());
    }

    /// Emits `token` so that the grammar reads it neither as a reserved word nor as an assignment
    /// to an array element, whose subscript it would parse with unbounded recursion.
    fn emit_ordinary_word(&mut self, token: &Token) {
        let word = token.to_str();
        let after_name = word.trim_start_matches(super::word::is_name_character);
        let has_subscript = after_name.len() < word.len() && after_name.starts_with('[');
        if has_subscript || RESERVED_WORDS.contains(&word) {
            self.emit_word(&format!("''{word}"), token);
        } else if !self.is_descriptor_variable(token) {
            self.emit(token.clone());
        }
    }

    /// Returns true if `token` is the `{name}` of `{name}>file`, which the grammar lacks.
    fn is_descriptor_variable(&mut self, token: &Token) -> bool {
        let name = token.to_str().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        name.is_some_and(super::word::is_name)
            && self.input.peek().is_some_and(|next_token| {
                next_token.to_str().starts_with(['<', '>'])
                    && next_token.location().start.byte_offset == token.location().end.byte_offset
            })
    }

    /// Emits `word` with the source location of `origin`.
    fn emit_word(&mut self, word: &str, origin: &Token) {
        self.emit(Token::Word(word.into(), origin.location().clone()));
    }

    /// Appends `token` to the output. The grammar can parse the content of each enclosing `case` or
    /// pair of parentheses twice, so each of them doubles the token's cost.
    fn emit(&mut self, token: Token) {
        let constructs = self.open_constructs.iter();
        let exponent = constructs.filter(|open| !matches!(open, Construct::Block(_))).count();
        let repetitions = 2_usize.saturating_pow(exponent as u32);
        let token_cost = 2 + token.to_str().len() / 16;
        self.cost = self.cost.saturating_add(token_cost.saturating_mul(repetitions));
        self.output.push(token);
    }
}
