//! Parses plain text into text blocks, including underlined headings and ASCII tables.

use std::mem;

use super::headers_footers;
use super::layout::{self, PageLines, TextLine};
use crate::model::run::requirement::SourceLocation;
use crate::spec::requirements::text_block::{BlockKind, CellPosition, TextBlock};

pub fn parse(text: &str) -> Vec<TextBlock> {
    let mut pages = split_pages(text);
    headers_footers::strip_pages(&mut pages);

    let mut blocks = Vec::new();
    // The lines since the last heading, rule or table row, by page.
    let mut pending_pages = vec![PageLines::new()];
    let mut table = TableParser::default();
    for page in pages {
        for line in page {
            let is_rule = line.text.len() > 2 && line.text.chars().all(|c| "-=~+|: ".contains(c));
            let pending_lines = pending_pages.last_mut().expect("`pending_pages` is never empty");
            let is_underline = is_rule && !line.text.contains(['+', '|']);
            let title_line = pending_lines.pop_if(|previous_line| {
                is_underline
                    && previous_line.top + 1.0 == line.top
                    && previous_line.text.len() <= line.text.len() + 8
            });
            let hash_count = line.text.bytes().take_while(|byte| *byte == b'#').count();
            let is_heading =
                (1..=6).contains(&hash_count) && line.text[hash_count..].starts_with(' ');
            // A wrapped line of a paragraph may start with a `|name|`, and is not a table row.
            let follows_paragraph = pending_lines
                .last()
                .is_some_and(|previous_line| previous_line.top + 1.0 == line.top);
            let is_unpadded_row =
                line.text.starts_with('|') && line.text.ends_with('|') && !follows_paragraph;
            let is_row = line.text.starts_with("| ") || is_unpadded_row;
            if !is_rule && !is_heading && !is_row {
                table.flush_row(&mut blocks);
                pending_lines.push(line);
                continue;
            }
            let paragraph_pages = mem::replace(&mut pending_pages, vec![PageLines::new()]);
            blocks.extend(layout::group_lines(&paragraph_pages, None));
            if is_rule || is_heading {
                table.flush_row(&mut blocks);
            }
            if let Some(title_line) = title_line {
                let level = if line.text.starts_with('=') { 1 } else { 2 };
                blocks.push(build_heading(level, &title_line.text, title_line.location));
            } else if is_heading {
                blocks.push(build_heading(
                    hash_count as u8,
                    &line.text[hash_count..],
                    line.location,
                ));
            } else if !is_rule {
                table.push_line(&line, &mut blocks);
            }
        }
        pending_pages.push(PageLines::new());
    }
    table.flush_row(&mut blocks);
    blocks.extend(layout::group_lines(&pending_pages, None));
    blocks
}

/// Splits `text` at form feeds and RFC page footers. Omits blank lines and empty pages.
fn split_pages(text: &str) -> Vec<PageLines> {
    let mut pages = vec![PageLines::new()];
    for (line, line_number) in text.lines().zip(1..) {
        if line.contains('\x0c') {
            pages.push(PageLines::new());
        }
        let line = line.replace('\x0c', "");
        let content = line.trim();
        let is_rfc_footer = content.ends_with(']')
            && content.rsplit_once("[Page ").is_some_and(|(_, suffix)| suffix.len() < 7);
        if is_rfc_footer {
            // The footer also ends the page, because an editor may have removed the form feeds.
            pages.push(PageLines::new());
        } else if !content.is_empty() {
            let right = line.trim_end().chars().count() as f64;
            let left = right - content.chars().count() as f64;
            pages.last_mut().expect("`pages` is never empty").push(TextLine {
                text: content.into(),
                left,
                right,
                top: line_number.into(),
                font_size: 1.0,
                location: SourceLocation::Line(line_number),
            });
        }
    }
    pages.retain(|page| !page.is_empty());
    pages
}

fn build_heading(level: u8, title: &str, location: SourceLocation) -> TextBlock {
    let mut heading = TextBlock::new(BlockKind::Heading(level));
    heading.push_line(title, location);
    heading
}

/// A parser for tables delimited by `|`. A line continues the current row if its first cell is
/// empty or starts in lowercase.
#[derive(Default)]
struct TableParser {
    row_cells: Vec<TextBlock>,
}

impl TableParser {
    /// Adds `line` to the current row. If it starts a new row, first flushes the old one to
    /// `blocks`.
    fn push_line(&mut self, line: &TextLine, blocks: &mut Vec<TextBlock>) {
        let cell_texts: Vec<_> = line.text[1..].split_terminator('|').map(str::trim).collect();
        let starts_row = cell_texts.len() > 1
            && !cell_texts[0].is_empty()
            && !cell_texts[0].starts_with(char::is_lowercase);
        if starts_row || cell_texts.len() != self.row_cells.len() {
            self.flush_row(blocks);
            self.row_cells = vec![TextBlock::new(BlockKind::Paragraph); cell_texts.len()];
        }
        for (cell, text) in self.row_cells.iter_mut().zip(cell_texts) {
            cell.push_line(text, line.location);
        }
    }

    fn flush_row(&mut self, blocks: &mut Vec<TextBlock>) {
        // Row ids count down, so that they cannot collide with those from `layout::group_lines`.
        let row = usize::MAX - blocks.len();
        for (column, mut block) in self.row_cells.drain(..).enumerate() {
            block.cell = Some(CellPosition { row, column });
            blocks.push(block);
        }
    }
}
