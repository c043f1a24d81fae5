//! Parses Markdown into text blocks. Inline markup is preserved, so the text can be found in the
//! file.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use crate::model::run::requirement::SourceLocation;
use crate::spec::requirements::text_block::{
    BlockKind, CellPosition, TextBlock, split_list_marker,
};

struct BlockCollector<'a> {
    source: &'a str,
    line_starts: Vec<usize>,
    blocks: Vec<TextBlock>,
    /// The byte range in `source` of the current block.
    pending_range: Option<Range<usize>>,
    heading_level: Option<u8>,
    list_depth: usize,
    cell: Option<CellPosition>,
}

pub fn parse(source: &str) -> Vec<TextBlock> {
    let line_starts = source.match_indices('\n').map(|(offset, _)| offset + 1).collect();
    let mut collector = BlockCollector {
        source,
        line_starts,
        blocks: Vec::new(),
        pending_range: None,
        heading_level: None,
        list_depth: 0,
        cell: None,
    };
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_FOOTNOTES;
    let mut skip_end = 0;
    for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
        if range.start < skip_end && range.end <= skip_end && !matches!(event, Event::End(_)) {
            continue;
        }
        match event {
            // Only fenced code is skipped. An indented block is more often accidental than code.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)) | Tag::Strikethrough) => {
                collector.flush_block();
                skip_end = range.end;
            }
            Event::Start(Tag::HtmlBlock) => {
                skip_end = range.end;
                collector.push_html(range);
            }
            Event::Start(Tag::Emphasis | Tag::Strong | Tag::Link { .. } | Tag::Image { .. })
            | Event::Text(_)
            | Event::Code(_)
            | Event::InlineHtml(_) => {
                let pending_range = collector.pending_range.get_or_insert(range.clone());
                pending_range.end = pending_range.end.max(range.end);
            }
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image) => {}
            Event::Start(_) | Event::End(_) => {
                collector.flush_block();
                collector.update_context(&event, range.start);
            }
            _ => {}
        }
    }
    collector.blocks
}

impl BlockCollector<'_> {
    fn update_context(&mut self, event: &Event, offset: usize) {
        match event {
            Event::Start(Tag::Heading { level, .. }) => self.heading_level = Some(*level as u8),
            Event::End(TagEnd::Heading(_)) => self.heading_level = None,
            Event::Start(Tag::Item) => self.list_depth += 1,
            Event::End(TagEnd::Item) => self.list_depth -= 1,
            Event::Start(Tag::TableHead | Tag::TableRow) => {
                self.cell = Some(CellPosition { row: offset, column: 0 });
            }
            Event::End(TagEnd::TableCell) => {
                if let Some(cell) = &mut self.cell {
                    cell.column += 1;
                }
            }
            Event::End(TagEnd::Table) => self.cell = None,
            _ => {}
        }
    }

    fn flush_block(&mut self) {
        let Some(range) = self.pending_range.take() else { return };
        let kind = match self.heading_level {
            Some(level) => BlockKind::Heading(level),
            None if self.list_depth > 0 => BlockKind::ListItem,
            None => BlockKind::Paragraph,
        };
        let first_line_number =
            self.line_starts.partition_point(|start| *start <= range.start) as u32 + 1;
        let mut block = TextBlock::new(kind);
        for (line, line_number) in self.source[range].lines().zip(first_line_number..) {
            let line = line.trim_start_matches([' ', '\t', '>']);
            let location = SourceLocation::Line(line_number);
            // Authors use `a)`, `3.1` and `•` as list markers, although Markdown does not define
            // them.
            let can_start_item = block.text().is_empty() || !block.ends_mid_sentence();
            if self.heading_level.is_none() && can_start_item && split_list_marker(line).is_some() {
                self.push_block(std::mem::replace(
                    &mut block,
                    TextBlock::from_first_line(line, location),
                ));
            } else {
                block.push_line(line, location);
            }
        }
        self.push_block(block);
    }

    fn push_block(&mut self, mut block: TextBlock) {
        block.cell = self.cell;
        self.blocks.push(block);
    }

    /// Splits the HTML in `html_range` at block-level tags, and adds the text between them. Skips
    /// comments, `<pre>` and `<script>`.
    fn push_html(&mut self, html_range: Range<usize>) {
        static SEPARATOR_REGEX: LazyLock<Regex> = LazyLock::new(|| {
            let block_tags =
                "table|thead|tbody|tr|td|th|p|div|ul|ol|li|h[1-6]|details|summary|dl|dt|dd";
            let ignored_markup = "<!--.*?(-->|$)|<pre.*?(</pre>|$)|<script.*?(</script>|$)";
            Regex::new(&format!(r"(?is){ignored_markup}|</?({block_tags})(\s[^<>]*)?>|$"))
                .expect("the pattern is valid")
        });
        self.flush_block();
        let mut text_start = html_range.start;
        for separator in SEPARATOR_REGEX.find_iter(&self.source[html_range.clone()]) {
            self.pending_range = Some(text_start..html_range.start + separator.start());
            self.flush_block();
            text_start = html_range.start + separator.end();
        }
    }
}
