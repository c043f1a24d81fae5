//! Groups positioned lines into text blocks, for formats that have no paragraph markup.
//!
//! Distances use the format's unit: points in a PDF, and columns and lines in plain text.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::model::run::requirement::SourceLocation;
use crate::spec::requirements::text_block::{
    BlockKind, CellPosition, TextBlock, is_label, split_list_marker,
};

/// Words after which a number on the next line is a cross-reference, not a list marker.
const REFERENCE_WORDS: &[&str] =
    &["section", "clause", "figure", "table", "step", "version", "rfc"];

/// The lines of a page, in reading order.
pub type PageLines = Vec<TextLine>;

/// A run of adjacent words at one vertical position. A table row has one per cell.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TextLine {
    pub text: String,
    pub left: f64,
    pub right: f64,
    /// The vertical position, which increases down the page.
    pub top: f64,
    pub font_size: f64,
    pub location: SourceLocation,
}

/// The document-wide metrics of a typeset document.
pub struct DocumentMetrics {
    body_font_size: f64,
    /// The distance between consecutive lines of a paragraph, as a multiple of the font size.
    line_spacing: f64,
    /// Every word in lowercase, to distinguish line-break hyphens from hyphens in compound words.
    vocabulary: HashSet<String>,
}

impl DocumentMetrics {
    pub fn from_pages(pages: &[PageLines]) -> Self {
        let lines = pages.iter().flatten();
        let font_sizes = lines.clone().map(|line| (line.font_size, line.text.len()));
        let wrapped_pairs = pages.iter().flat_map(|page| page.windows(2)).filter(|pair| {
            pair[1].text.starts_with(char::is_lowercase) && pair[1].top > pair[0].top + 1.0
        });
        let spacings =
            wrapped_pairs.map(|pair| ((pair[1].top - pair[0].top) / pair[1].font_size, 1));
        let words =
            lines.flat_map(|line| line.text.split(|c: char| !c.is_alphabetic() && c != '-'));
        Self {
            body_font_size: compute_weighted_mode(font_sizes).unwrap_or(1.0),
            line_spacing: compute_weighted_mode(spacings).unwrap_or(1.2),
            vocabulary: words.map(str::to_lowercase).collect(),
        }
    }

    /// Returns true if the document joins `prefix` and the start of `next_line` elsewhere, and
    /// never with a hyphen.
    fn is_line_break_hyphen(&self, prefix: &str, next_line: &str) -> bool {
        let suffix = next_line.split(|c: char| !c.is_lowercase()).next().unwrap_or_default();
        let has_word = |word: String| self.vocabulary.contains(&word.to_lowercase());
        !suffix.is_empty()
            && has_word(format!("{prefix}{suffix}"))
            && !has_word(format!("{prefix}-{suffix}"))
    }
}

/// Rounds each value to a multiple of 0.05, and returns the one with the highest total weight.
fn compute_weighted_mode(samples: impl Iterator<Item = (f64, usize)>) -> Option<f64> {
    let mut weights = BTreeMap::<i64, usize>::new();
    for (value, weight) in samples {
        *weights.entry((value * 20.0).round() as i64).or_default() += weight;
    }
    weights.into_iter().max_by_key(|(_, weight)| *weight).map(|(bucket, _)| bucket as f64 / 20.0)
}

/// A text block under construction, with its bounds on the page.
struct BlockBuilder<'a> {
    block: TextBlock,
    first_line: &'a TextLine,
    last_line: &'a TextLine,
    max_right: f64,
}

/// The position of a line relative to the previous line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineTransition {
    /// Below, at the normal line spacing.
    NextLine,
    /// Below, at up to 1.4 times the normal line spacing.
    SmallGap,
    /// Further below, or at any position that no other variant covers.
    LargeGap,
    /// To the right, at about the same vertical position.
    NextCell,
    /// At the top of the next page or column.
    PageBreak,
}

/// Groups the lines of `pages` into blocks. `metrics` is `None` for plain text.
pub fn group_lines(pages: &[PageLines], metrics: Option<&DocumentMetrics>) -> Vec<TextBlock> {
    let line_spacing = metrics.map_or(1.0, |metrics| metrics.line_spacing);
    let mut builders: Vec<BlockBuilder> = Vec::new();
    // The index of the builder that received the previous line.
    let mut current_index: usize = 0;
    for page in pages {
        for (line_index, line) in page.iter().enumerate() {
            let transition = match line_index {
                0 => LineTransition::PageBreak,
                _ => classify_transition(&page[line_index - 1], line, line_spacing),
            };
            if transition == LineTransition::PageBreak {
                // Skip footnotes, which separate the two parts of a sentence that spans pages.
                let is_body_text =
                    |builder: &BlockBuilder| builder.last_line.font_size > 0.95 * line.font_size;
                let search_start = builders.len().saturating_sub(12);
                if let Some(offset) = builders[search_start..].iter().rposition(is_body_text) {
                    current_index = search_start + offset;
                }
            }
            match builders.get_mut(current_index) {
                Some(builder) if builder.is_continued_by(line, transition) => {
                    builder.push_line(line, metrics);
                }
                _ => {
                    let mut builder = BlockBuilder::new(line, metrics);
                    let new_row = builders.len();
                    if let Some(previous_builder) = builders.last_mut() {
                        builder.block.cell =
                            previous_builder.assign_next_cell(line, transition, new_row);
                    }
                    current_index = builders.len();
                    builders.push(builder);
                }
            }
        }
    }
    builders.into_iter().map(|builder| builder.block).collect()
}

fn classify_transition(
    previous_line: &TextLine,
    line: &TextLine,
    line_spacing: f64,
) -> LineTransition {
    let vertical_offset = (line.top - previous_line.top) / line.font_size;
    if vertical_offset < -25.0 {
        LineTransition::PageBreak
    } else if vertical_offset < 0.5 || (line.left > previous_line.right && vertical_offset < 6.0) {
        if line.left > previous_line.left {
            LineTransition::NextCell
        } else {
            LineTransition::LargeGap
        }
    } else if vertical_offset < 1.15 * line_spacing {
        LineTransition::NextLine
    } else if vertical_offset < 1.4 * line_spacing {
        LineTransition::SmallGap
    } else {
        LineTransition::LargeGap
    }
}

impl<'a> BlockBuilder<'a> {
    fn new(line: &'a TextLine, metrics: Option<&DocumentMetrics>) -> Self {
        let mut block = TextBlock::from_first_line(&line.text, line.location);
        let font_scale = metrics.map_or(1.0, |metrics| line.font_size / metrics.body_font_size);
        if font_scale > 1.15 && !block.is_terminated() {
            // The section number gives the level. Without one, a larger font gives an outer level.
            let depth = block.marker.split_terminator('.').count();
            let level = if depth > 0 { depth as f64 } else { (9.0 - 4.0 * font_scale).max(1.0) };
            block.kind = BlockKind::Heading(level as u8);
        }
        Self { block, first_line: line, last_line: line, max_right: line.right }
    }

    /// Returns true if `line` belongs to this block.
    fn is_continued_by(&self, line: &TextLine, transition: LineTransition) -> bool {
        let block = &self.block;
        let last_line = self.last_line;
        if block.text().is_empty() {
            return true;
        }
        let is_pdf = matches!(line.location, SourceLocation::Page(_));
        let is_next_row = line.right < self.first_line.left
            && (transition != LineTransition::PageBreak || block.cell.is_some());
        if is_next_row && is_pdf {
            return false;
        }
        let is_same_size =
            (line.font_size - last_line.font_size).abs() < 0.12 * last_line.font_size;
        let is_unterminated = !block.is_terminated() && !is_label(block.text());
        let is_line_full = self.is_last_line_full(line);
        if let Some((marker, content)) = split_list_marker(&line.text) {
            // An apparent marker such as `4.2.` may be the wrapped end of `see Section 4.2.`
            let is_wrapped =
                transition == LineTransition::NextLine && is_unterminated && is_line_full;
            let last_word =
                block.text().rsplit([' ', '(']).next().unwrap_or_default().to_lowercase();
            let is_reference =
                REFERENCE_WORDS.contains(&last_word.trim_end_matches('s')) || content.is_empty();
            let is_in_sentence = marker.len() > 1
                && marker.is_ascii()
                && (is_reference || block.ends_mid_sentence());
            return is_wrapped && is_in_sentence && last_line.left <= line.left + 0.5;
        }
        if is_label(line.text.split(' ').next().unwrap_or_default()) && !block.ends_mid_sentence() {
            return false;
        }
        let starts_lowercase = line.text.starts_with(char::is_lowercase);
        let continues_sentence = is_unterminated && (starts_lowercase || block.ends_mid_sentence());
        let is_long_and_full = block.text().len() > 50 && is_line_full;
        match transition {
            LineTransition::NextLine => {
                let is_heading = matches!(block.kind, BlockKind::Heading(_));
                let ends_list_item = block.kind == BlockKind::ListItem
                    && line.left <= self.first_line.left
                    && !is_unterminated;
                ((continues_sentence || starts_lowercase) && (is_same_size || !is_heading))
                    || (is_same_size && !ends_list_item && is_line_full)
            }
            LineTransition::SmallGap | LineTransition::PageBreak => {
                is_same_size && (continues_sentence || (is_unterminated && is_long_and_full))
            }
            // A wide space in justified text can look like a cell boundary.
            LineTransition::NextCell => {
                continues_sentence
                    && (line.top - last_line.top).abs() < 0.5 * last_line.font_size
                    && block.text().contains(' ')
            }
            LineTransition::LargeGap => {
                let is_truncated = block.ends_mid_sentence() || is_long_and_full;
                is_unterminated && starts_lowercase && is_same_size && is_truncated && is_pdf
            }
        }
    }

    /// Returns true if the first word of `next_line` would not have fit on the last line.
    fn is_last_line_full(&self, next_line: &TextLine) -> bool {
        let char_width = (next_line.right - next_line.left) / next_line.text.chars().count() as f64;
        let word_length = next_line.text.split(' ').next().unwrap_or_default().chars().count();
        let margin = self.max_right.max(next_line.right);
        // Manual wrapping and unbreakable names make lines end before the margin.
        let tolerance = 0.2 * (margin - self.first_line.left);
        self.last_line.right + char_width * (word_length + 1) as f64 > margin - tolerance
    }

    fn push_line(&mut self, line: &'a TextLine, metrics: Option<&DocumentMetrics>) {
        if let Some(metrics) = metrics
            && let Some(prefix) = self.block.get_hyphenated_prefix()
            && metrics.is_line_break_hyphen(prefix, &line.text)
        {
            self.block.push_dehyphenated_line(&line.text, line.location);
        } else {
            self.block.push_line(&line.text, line.location);
        }
        self.last_line = line;
        self.max_right = self.max_right.max(line.right);
    }

    /// Returns the cell of `next_line` if it is to the right of this block, or below it in the same
    /// cell. In the first case, a block that has no cell becomes column 0 of `new_row`.
    fn assign_next_cell(
        &mut self,
        next_line: &TextLine,
        transition: LineTransition,
        new_row: usize,
    ) -> Option<CellPosition> {
        if transition == LineTransition::NextCell {
            let cell = *self.block.cell.get_or_insert(CellPosition { row: new_row, column: 0 });
            return Some(CellPosition { column: cell.column + 1, ..cell });
        }
        let is_below = transition != LineTransition::PageBreak
            && (next_line.left - self.first_line.left).abs() < 2.0 * next_line.font_size;
        self.block.cell.filter(|cell| cell.column > 0 && is_below)
    }
}
