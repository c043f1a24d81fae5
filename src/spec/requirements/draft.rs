//! Renders the result of an interview as a Markdown specification that parses back to the same ids.

use crate::model::session::answer::Review;
use crate::text;

/// Renders the specification for `idea`. `decisions` contains the user's (question, answer) pairs.
pub fn render_markdown(idea: &str, review: &Review, decisions: &[(String, String)]) -> String {
    let requirements: Vec<_> = review
        .criteria
        .iter()
        .zip(1..)
        .map(|(criterion, number)| format!("REQ-{number:03}: {criterion}"))
        .collect();
    // Without the code fence, an answered question would parse as an open question, and a rejected
    // suggestion as a requirement.
    let decision_blocks = decisions.iter().map(|(question, answer)| {
        format!("```text\nQ: {}\nA: {}\n```\n", to_single_line(question), to_single_line(answer))
    });
    let sections = [
        ("Requirements", render_list(&requirements)),
        ("Decisions", decision_blocks.collect()),
        ("Assumptions", render_list(&review.assumptions)),
        ("Open questions", render_list(&review.questions)),
    ];
    let mut markdown = format!("# Specification: {}\n", to_single_line(idea));
    for (title, body) in sections.iter().filter(|(_, body)| !body.is_empty()) {
        markdown += &format!("\n## {title}\n\n{body}");
    }
    markdown
}

fn render_list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {}\n", to_single_line(item))).collect()
}

fn to_single_line(text: &str) -> String {
    text::strip_control_characters(text).split_whitespace().collect::<Vec<_>>().join(" ")
}
