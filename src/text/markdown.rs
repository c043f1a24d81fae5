//! Escapes text for a forge's Markdown, where it could otherwise mention users, close issues, load
//! images or, on GitLab, run a quick action such as `/merge`.

use crate::text;

/// Below the forge's limit of 65,536 characters, to leave room for text that users add.
const MAX_BYTES: usize = 50_000;
const START_MARKER: &str = "<!-- git team -->";
const END_MARKER: &str = "<!-- /git team -->";

/// Escapes `source` for use inside a line. The result must not start the line.
pub fn escape_inline(source: &str) -> String {
    let source =
        text::strip_control_characters(source).split_whitespace().collect::<Vec<_>>().join(" ");
    let mut markdown = String::new();
    let mut chars = source.chars().peekable();
    while let Some(character) = chars.next() {
        if "\\`*_[]<>|~&$".contains(character) {
            markdown.push('\\');
        }
        markdown.push(character);
        // An HTML comment breaks up a mention, reference or link, and is not rendered.
        let next_character = chars.peek().copied().unwrap_or(' ');
        if ("@#!".contains(character) && next_character.is_alphanumeric())
            || (character, next_character) == (':', '/')
        {
            markdown.push_str("<!-- -->");
        }
    }
    markdown
}

/// Returns `source` as an inline code span.
pub fn format_code_span(source: &str) -> String {
    let source = text::escape_bytes(source.as_bytes());
    let backticks =
        "`".repeat(source.split(|character| character != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if backticks.len() > 1 { " " } else { "" };
    format!("{backticks}{padding}{source}{padding}{backticks}")
}

/// Returns `source` as an escaped block quote.
pub fn format_block_quote(source: &str) -> String {
    source.trim().lines().map(|line| format!("> {}\n", escape_inline(line))).collect()
}

/// Truncates `document` at a line boundary to about `MAX_BYTES`.
pub fn truncate_document(document: &str) -> String {
    if document.len() <= MAX_BYTES {
        return document.to_owned();
    }
    let prefix = &document[..document.floor_char_boundary(MAX_BYTES)];
    format!(
        "{}\n\nThe rest is left out.\n",
        prefix.rsplit_once('\n').map_or("", |(lines, _)| lines)
    )
}

/// Returns `description` with its generated section replaced by `content`. Text that users wrote
/// around the section is preserved.
pub fn replace_generated_section(description: &str, content: &str) -> String {
    let (before, rest) = description.split_once(START_MARKER).unwrap_or((description, ""));
    let after = rest.rsplit_once(END_MARKER).map_or(rest, |(_, after)| after);
    let section = format!("{START_MARKER}\n{}\n{END_MARKER}", content.trim());
    [before.trim(), &section, after.trim()].join("\n\n").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_mentions_links_and_quick_actions() {
        assert_eq!(
            escape_inline("@all closes #1\n/merge"),
            "@<!-- -->all closes #<!-- -->1 /merge"
        );
        assert_eq!(escape_inline("![a](http://b)"), r"!\[a\](http:<!-- -->//b)");
        assert_eq!(format_block_quote("a\r\n/close"), "> a\n> /close\n");
        assert_eq!(format_code_span("a`\n"), r"`` a`\n ``");
        assert!(truncate_document(&"é\n".repeat(MAX_BYTES)).len() < MAX_BYTES + 30);
    }

    #[test]
    fn replacing_section_preserves_user_text() {
        let first = replace_generated_section("Mine", "one");
        let second = replace_generated_section(&format!("{first}\r\nAlso mine"), "two");
        assert_eq!(second, format!("Mine\n\n{START_MARKER}\ntwo\n{END_MARKER}\n\nAlso mine"));
        assert_eq!(replace_generated_section(&second, "two"), second);
    }
}
