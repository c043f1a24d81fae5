//! Interactive prompts. Callers prompt only if stdin and stderr are terminals.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::Result;

use super::output::{self, BOLD, StyledLine};
use crate::sys::cancel::CancelToken;
use crate::sys::terminal;

pub fn is_interactive() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// Rings the terminal's bell.
pub fn ring_bell() {
    if stderr().is_terminal() {
        let _ = stderr().write_all(b"\x07");
    }
}

/// Prompts until the input is a prefix of one of `choices`, and returns that choice or `None` at EOF.
pub fn prompt_choice<'a>(
    question: &str,
    choices: &[&'a str],
    cancel: &CancelToken,
) -> Result<Option<&'a str>> {
    loop {
        let Some(input) = prompt_line(&format!("{question} [{}]", choices.join("/")), cancel)?
        else {
            return Ok(None);
        };
        let matching_choice =
            choices.iter().find(|choice| choice.starts_with(&input.to_lowercase()));
        if let Some(choice) = matching_choice.filter(|_| !input.is_empty()) {
            return Ok(Some(choice));
        }
    }
}

/// Prompts for each of `questions` and returns the answers. Stops early at EOF.
pub fn prompt_answers(questions: &[String], cancel: &CancelToken) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for question in questions {
        output::print_info(format!("\n{question}"));
        let Some(answer) = prompt_line("Your answer, or Enter for the recommended one:", cancel)?
        else {
            break;
        };
        answers.push(if answer.is_empty() { "As recommended.".into() } else { answer });
    }
    output::print_info("");
    Ok(answers)
}

/// Prints `question` and returns one trimmed line of input, or `None` at EOF.
pub fn prompt_line(question: &str, cancel: &CancelToken) -> Result<Option<String>> {
    output::print_prompt(StyledLine::styled(BOLD, question).append(" "));
    Ok(terminal::read_line(cancel)?.map(|line| line.trim().to_owned()))
}
