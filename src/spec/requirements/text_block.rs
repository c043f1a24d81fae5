//! The format-independent form of a document: a sequence of text blocks, each of which records the
//! source location of its lines.

pub use super::patterns::{is_label, split_list_marker};
use super::sentence;
use crate::model::run::requirement::SourceLocation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    /// A heading with its level, starting at 1.
    Heading(u8),
    Paragraph,
    /// A list item, without its bullet or number.
    ListItem,
}

/// The position of a block in a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CellPosition {
    /// An arbitrary id that is equal within a row and differs between adjacent rows.
    pub row: usize,
    pub column: usize,
}

/// A heading, paragraph or list item, with whitespace collapsed to single spaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextBlock {
    pub kind: BlockKind,
    pub cell: Option<CellPosition>,
    /// The bullet or number before the text, or empty if the source has no literal one.
    pub marker: String,
    text: String,
    /// The byte offset in `text` and the source location of each line.
    line_starts: Vec<(usize, SourceLocation)>,
}

impl TextBlock {
    pub fn new(kind: BlockKind) -> Self {
        Self {
            kind,
            cell: None,
            marker: String::new(),
            text: String::new(),
            line_starts: Vec::new(),
        }
    }

    /// Creates a list item if `line` starts with a bullet or a number, and otherwise a paragraph.
    pub fn from_first_line(line: &str, location: SourceLocation) -> Self {
        let (marker, content) = split_list_marker(line).unwrap_or(("", line));
        let kind = if marker.is_empty() { BlockKind::Paragraph } else { BlockKind::ListItem };
        let mut block = Self { marker: marker.into(), ..Self::new(kind) };
        block.push_line(content, location);
        block
    }

    /// Appends `line` after a space, or without one if it continues a word that wrapped at a
    /// hyphen.
    pub fn push_line(&mut self, line: &str, location: SourceLocation) {
        let line = line.replace(['\u{ad}', '\u{200b}', '\u{feff}'], "");
        let words: Vec<_> = line.split_whitespace().collect();
        let Some(first_word) = words.first() else { return };
        let continues_word =
            self.get_hyphenated_prefix().is_some() && !matches!(*first_word, "and" | "or");
        if !self.text.is_empty() && !continues_word {
            self.text.push(' ');
        }
        self.line_starts.push((self.text.len(), location));
        self.text += &words.join(" ");
    }

    /// Returns the alphanumeric characters before the trailing hyphen, if the text has one.
    pub fn get_hyphenated_prefix(&self) -> Option<&str> {
        let word = self.text.strip_suffix('-')?.rsplit(|c: char| !c.is_alphanumeric()).next();
        word.filter(|word| !word.is_empty())
    }

    /// Appends `line` and removes the line-break hyphen that the text ended with.
    pub fn push_dehyphenated_line(&mut self, line: &str, location: SourceLocation) {
        let hyphen_offset = self.text.len() - 1;
        self.push_line(line, location);
        self.text.remove(hyphen_offset);
        if let Some((line_start, _)) = self.line_starts.last_mut() {
            *line_start = hyphen_offset.min(*line_start);
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns true if the text ends with `.`, `!`, `?` or `:`, ignoring closing delimiters.
    pub fn is_terminated(&self) -> bool {
        self.text.trim_end_matches(sentence::CLOSING_DELIMITERS).ends_with(['.', '!', '?', ':'])
    }

    /// Returns true if the last word cannot end a sentence.
    pub fn ends_mid_sentence(&self) -> bool {
        sentence::is_incomplete(&self.text)
    }

    pub(super) fn is_line_start(&self, offset: usize) -> bool {
        self.line_starts.binary_search_by_key(&offset, |(line_start, _)| *line_start).is_ok()
    }

    /// Returns the source location of the line that contains the byte at `offset`.
    ///
    /// # Panics
    /// If the block is empty.
    pub(super) fn get_location(&self, offset: usize) -> SourceLocation {
        let next_index = self.line_starts.partition_point(|(line_start, _)| *line_start <= offset);
        self.line_starts[next_index - 1].1
    }
}
