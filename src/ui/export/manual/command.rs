//! Renders a clap command definition as a man page.
//!
//! A command's `after_long_help` contains prose, then the line `Examples:`, then one example per
//! line, in which two spaces separate the command line from a comment.

use std::cmp::Reverse;

use clap::{Arg, Command};

use super::roff::RoffWriter;
use super::{
    CommandGroups, ManPage, ManualTopic, format_command_page_name, format_topic_page_name,
};

/// The maximum number of topics under SEE ALSO.
const MAX_RELATED_TOPICS: usize = 3;

const EXIT_STATUSES: [(&str, &str); 5] = [
    ("0", "Success, or nothing to do."),
    ("1", "A negative result, such as a violation, a failed gate, a conflict or a veto."),
    ("2", "Invalid usage, or an invalid or missing plan, contract or policy."),
    ("3", "Waiting for the user: trust, an approval, the budget or a paused run."),
    ("128", "A fatal error: the operation or check could not be completed."),
];

pub struct CommandExample {
    pub command_line: String,
    pub comment: String,
}

pub fn parse_examples(command: &Command) -> Vec<CommandExample> {
    let parse_example = |line: &str| {
        let (command_line, comment) = line.split_once("  ").unwrap_or((line, ""));
        CommandExample {
            command_line: command_line.into(),
            comment: comment.trim_start_matches([' ', '#']).into(),
        }
    };
    let (_, examples_text) = split_after_help(command);
    examples_text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(parse_example)
        .collect()
}

pub fn list_visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
}

pub fn render_main_page(cli: &Command, groups: &CommandGroups, topics: &[ManualTopic]) -> ManPage {
    let mut roff = RoffWriter::new("git-team".into(), 1, &get_summary(cli));
    roff.write_heading("SYNOPSIS").write_bold("git team").write_text(" COMMAND [--json] [OPTIONS]");
    write_description(&mut roff, cli);
    roff.write_heading("COMMANDS");
    for (title, names) in groups {
        roff.write_request("SS").write_text(title);
        for command in names.split(' ').filter_map(|name| cli.find_subcommand(name)) {
            roff.write_request("TP 4")
                .write_reference(&format_command_page_name(command.get_name()), 1)
                .end_line();
            write_inline_text(&mut roff, &get_summary(command));
        }
    }
    roff.write_heading("TOPICS");
    for topic in topics {
        roff.write_request("TP 4")
            .write_reference(&format_topic_page_name(topic.name), 7)
            .end_line()
            .write_text(topic.get_title());
    }
    write_examples(&mut roff, cli);
    roff.write_heading("EXIT STATUS");
    for (status, meaning) in EXIT_STATUSES {
        roff.write_request("TP 6").write_bold(status).end_line().write_text(meaning);
    }
    roff.into_page()
}

pub fn render_page(command: &Command, topics: &[ManualTopic]) -> ManPage {
    let name = command.get_name();
    let mut roff = RoffWriter::new(format_command_page_name(name), 1, &get_summary(command));
    roff.write_heading("SYNOPSIS");
    let base_command = Some(command).filter(|command| !command.is_subcommand_required_set());
    for usage_command in base_command.into_iter().chain(list_visible_subcommands(command)) {
        let usage = usage_command.clone().render_usage().to_string();
        for line in usage.trim_start_matches("Usage:").lines() {
            roff.write_bold(line.trim()).write_request("br");
        }
    }
    write_description(&mut roff, command);
    if command.has_subcommands() {
        roff.write_heading("COMMANDS");
    }
    for subcommand in list_visible_subcommands(command) {
        roff.write_request("SS").write_text(subcommand.get_name()).end_line();
        let description = subcommand.get_long_about().or(subcommand.get_about());
        write_paragraphs(
            &mut roff,
            &description.map(ToString::to_string).unwrap_or_default(),
            "PP",
        );
        for argument in list_arguments(subcommand).filter(|argument| !argument.is_global_set()) {
            write_argument(&mut roff, argument);
        }
    }
    roff.write_heading("OPTIONS");
    for argument in list_arguments(command) {
        write_argument(&mut roff, argument);
    }
    write_examples(&mut roff, command);
    roff.write_heading("SEE ALSO").write_reference("git-team", 1);
    let count_mentions = |topic: &&ManualTopic| {
        let patterns = [format!("git team {name}"), format!("`{name}`"), format!("`{name} ")];
        patterns.iter().map(|pattern| topic.markdown.matches(pattern).count()).sum::<usize>()
    };
    let mut related_topics: Vec<_> =
        topics.iter().filter(|topic| count_mentions(topic) > 0).collect();
    related_topics.sort_by_key(|topic| Reverse(count_mentions(topic)));
    for topic in related_topics.iter().take(MAX_RELATED_TOPICS) {
        roff.write_text(", ").write_reference(&format_topic_page_name(topic.name), 7);
    }
    roff.into_page()
}

fn get_summary(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

/// Splits the `after_long_help` of `command` into its prose and its examples.
fn split_after_help(command: &Command) -> (String, String) {
    let text = command.get_after_long_help().map(ToString::to_string).unwrap_or_default();
    let (prose, examples) = text.split_once("Examples:\n").unwrap_or((&text, ""));
    (prose.into(), examples.into())
}

fn write_description(roff: &mut RoffWriter, command: &Command) {
    let long_about = command.get_long_about().map(ToString::to_string).unwrap_or_default();
    let details = long_about.split_once("\n\n").map_or("", |(_, details)| details);
    let text = format!("{}.\n\n{details}\n\n{}", get_summary(command), split_after_help(command).0);
    write_paragraphs(roff.write_heading("DESCRIPTION"), &text, "PP");
}

fn write_examples(roff: &mut RoffWriter, command: &Command) {
    roff.write_heading("EXAMPLES");
    for CommandExample { command_line, comment } in parse_examples(command) {
        roff.write_request("TP 4").write_bold(&command_line).end_line().write_text(&comment);
    }
}

/// Returns the visible arguments of `command`: positionals, then local options, then global
/// options.
fn list_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    let (positionals, mut flags): (Vec<_>, Vec<_>) = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
        .partition(|argument| argument.is_positional());
    flags.sort_by_key(|flag| flag.is_global_set());
    positionals.into_iter().chain(flags)
}

fn write_argument(roff: &mut RoffWriter, argument: &Arg) {
    let short_flag = argument.get_short().map(|short_flag| format!("-{short_flag}"));
    let long_flag = argument.get_long().map(|long_flag| format!("--{long_flag}"));
    roff.write_request("TP 4")
        .write_bold(&short_flag.into_iter().chain(long_flag).collect::<Vec<_>>().join(", "));
    let takes_values = argument.get_action().takes_values();
    if let Some(names) = argument.get_value_names().filter(|_| takes_values) {
        roff.write_text(if argument.is_positional() { "" } else { " " })
            .write_italic(&names.join(" "));
    }
    let help = argument.get_long_help().or(argument.get_help());
    write_paragraphs(roff.end_line(), &help.map(ToString::to_string).unwrap_or_default(), "IP");
    if !takes_values {
        return;
    }
    for value in argument.get_possible_values().iter().filter(|value| !value.is_hide_set()) {
        roff.write_request("br").write_text("  ").write_bold(value.get_name());
        if argument
            .get_default_values()
            .iter()
            .any(|default_value| default_value == value.get_name())
        {
            roff.write_text(" (the default)");
        }
        if let Some(help) = value.get_help() {
            write_inline_text(roff.write_text(": "), &help.to_string());
        }
    }
    if let ([default_value], []) =
        (argument.get_default_values(), &argument.get_possible_values()[..])
    {
        roff.end_line().write_text(&format!("[default: {}]", default_value.display()));
    }
}

fn write_paragraphs(roff: &mut RoffWriter, text: &str, separator_request: &str) {
    let paragraphs = text.split("\n\n").map(str::trim).filter(|paragraph| !paragraph.is_empty());
    for (index, paragraph) in paragraphs.enumerate() {
        if index > 0 {
            roff.write_request(separator_request);
        }
        write_inline_text(roff, paragraph);
    }
}

/// Writes `text`, with the spans between backticks in bold.
fn write_inline_text(roff: &mut RoffWriter, text: &str) {
    for (index, part) in text.split('`').enumerate() {
        if index % 2 == 0 {
            roff.write_text(part)
        } else {
            roff.write_bold(part)
        };
    }
}
