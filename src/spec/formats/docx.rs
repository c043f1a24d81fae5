//! Parses the body of a DOCX file into text blocks, with all tracked changes accepted.
//!
//! Only the document and styles parts are decompressed. The size limit applies to the decompressed
//! bytes, because the size in the archive header may be false.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::document::{DocumentError, MAX_TEXT_BYTES};
use crate::model::run::requirement::SourceLocation;
use crate::spec::requirements::text_block::{
    BlockKind, CellPosition, TextBlock, split_list_marker,
};

const MAX_PART_BYTES: u64 = 64 << 20;
const MAX_XML_DEPTH: usize = 1000;

pub fn parse(bytes: &[u8]) -> Result<Vec<TextBlock>, DocumentError> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(to_corrupt_error)?;
    // Word for the web uses `document2.xml`.
    let part_names = ["word/document.xml", "word/document2.xml"];
    let Some(name) = part_names.into_iter().find(|name| archive.index_for_name(name).is_some())
    else {
        return Err(DocumentError::Unsupported("an archive with no Word document in it".into()));
    };
    let mut body = BodyParser::default();
    if archive.index_for_name("word/styles.xml").is_some() {
        body.styles = parse_styles(&read_part(&mut archive, "word/styles.xml")?)?;
    }
    walk_xml(&read_part(&mut archive, name)?, |event| body.handle_event(event))?;
    match body.blocks.iter().map(|block| block.text().len()).sum() {
        0 if body.has_image => Err(DocumentError::Scanned),
        0..=MAX_TEXT_BYTES => Ok(body.blocks),
        _ => Err(DocumentError::text_too_large()),
    }
}

fn to_corrupt_error(error: impl ToString) -> DocumentError {
    DocumentError::Corrupt(error.to_string())
}

fn read_part(archive: &mut ZipArchive<Cursor<&[u8]>>, name: &str) -> Result<String, DocumentError> {
    let mut xml = Vec::new();
    let entry = archive.by_name(name).map_err(to_corrupt_error)?;
    let declared_size = entry.size();
    if declared_size <= MAX_PART_BYTES {
        entry.take(MAX_PART_BYTES + 1).read_to_end(&mut xml).map_err(to_corrupt_error)?;
    }
    if declared_size > MAX_PART_BYTES || xml.len() as u64 > MAX_PART_BYTES {
        let limit_mib = MAX_PART_BYTES >> 20;
        return Err(DocumentError::TooLarge(format!(
            "unpacks to more than the limit of {limit_mib} MiB"
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&xml).0.into_owned())
}

enum XmlEvent<'a> {
    Open(&'a str, &'a BytesStart<'a>),
    Close(&'a str),
    Text(&'a str),
}

/// Calls `on_event` for each tag and text node in `xml`. Skips the elements that are not part of
/// the current text: fallback copies of text boxes, sources of moved text, and superseded
/// formatting.
fn walk_xml(xml: &str, mut on_event: impl FnMut(XmlEvent)) -> Result<(), DocumentError> {
    const SKIPPED_ELEMENTS: &[&str] = &["Fallback", "moveFrom", "pPrChange", "rPrChange"];
    let mut reader = quick_xml::Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut depth = 0;
    loop {
        match reader.read_event().map_err(to_corrupt_error)? {
            Event::Start(tag) if SKIPPED_ELEMENTS.contains(&tag.local_name().as_ref()) => {
                reader.read_to_end(tag.name()).map_err(to_corrupt_error)?;
            }
            Event::Start(_) if depth == MAX_XML_DEPTH => {
                return Err(DocumentError::TooLarge(format!(
                    "nests deeper than the limit of {MAX_XML_DEPTH}"
                )));
            }
            Event::Start(tag) => {
                depth += 1;
                on_event(XmlEvent::Open(tag.local_name().as_ref(), &tag));
            }
            Event::End(tag) => {
                depth -= 1;
                on_event(XmlEvent::Close(tag.local_name().as_ref()));
            }
            Event::Text(text) => on_event(XmlEvent::Text(&text)),
            Event::CData(text) => on_event(XmlEvent::Text(&text)),
            Event::GeneralRef(name) => {
                let entity = format!("&{};", &*name);
                let text = quick_xml::escape::unescape(&entity).map_err(to_corrupt_error)?;
                on_event(XmlEvent::Text(&text));
            }
            Event::Eof if depth > 0 => return Err(to_corrupt_error("its XML is truncated")),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn get_attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let mut attributes = tag.attributes().flatten();
    let attribute = attributes.find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(attribute.value.into_owned())
}

/// Returns `kind` as modified by the paragraph or style property `name`, whose element is `tag`.
fn apply_property(kind: BlockKind, name: &str, tag: &BytesStart) -> BlockKind {
    let parse_value = || get_attribute(tag, "val")?.parse::<u8>().ok();
    match name {
        "outlineLvl" => parse_value()
            .filter(|level| *level < 9)
            .map_or(kind, |level| BlockKind::Heading(level + 1)),
        "numId" if kind == BlockKind::Paragraph && parse_value() != Some(0) => BlockKind::ListItem,
        _ => kind,
    }
}

/// Returns the block kind for each style id. Table-of-contents styles map to `None`.
fn parse_styles(xml: &str) -> Result<HashMap<String, Option<BlockKind>>, DocumentError> {
    let mut styles = HashMap::new();
    let mut style_id = String::new();
    walk_xml(xml, |event| match event {
        XmlEvent::Open("style", tag) => {
            style_id = get_attribute(tag, "styleId").unwrap_or_default()
        }
        // Word localizes style ids, but not built-in style names.
        XmlEvent::Open("name", tag) => {
            let name = get_attribute(tag, "val").unwrap_or_default().to_lowercase();
            let level = name.strip_prefix("heading ").and_then(|level| level.parse().ok());
            let kind = level.map_or(BlockKind::Paragraph, BlockKind::Heading);
            styles.insert(style_id.clone(), (!name.starts_with("toc ")).then_some(kind));
        }
        XmlEvent::Open(name @ ("outlineLvl" | "numId"), tag) => {
            if let Some(Some(style_kind)) = styles.get_mut(&style_id) {
                *style_kind = apply_property(*style_kind, name, tag);
            }
        }
        _ => {}
    })?;
    Ok(styles)
}

struct Paragraph {
    number: u32,
    /// The block kind, or `None` for a table-of-contents entry, which is dropped.
    kind: Option<BlockKind>,
    text: String,
}

#[derive(Default)]
struct BodyParser {
    styles: HashMap<String, Option<BlockKind>>,
    blocks: Vec<TextBlock>,
    /// The open paragraphs. They nest because a text box contains paragraphs.
    paragraph_stack: Vec<Paragraph>,
    /// The current cell of each open table row. They nest because a cell can contain a table.
    cell_stack: Vec<CellPosition>,
    paragraph_count: u32,
    row_count: usize,
    is_in_visible_text: bool,
    /// Whether the current text run is hidden or struck through.
    is_run_hidden: bool,
    has_image: bool,
}

impl BodyParser {
    fn handle_event(&mut self, event: XmlEvent) {
        match (event, self.paragraph_stack.last_mut()) {
            (XmlEvent::Open("p", _), _) => {
                self.paragraph_count += 1;
                self.paragraph_stack.push(Paragraph {
                    number: self.paragraph_count,
                    kind: Some(BlockKind::Paragraph),
                    text: String::new(),
                });
            }
            (XmlEvent::Close("p"), _) => {
                if let Some(paragraph) = self.paragraph_stack.pop() {
                    self.push_paragraph(paragraph);
                }
            }
            (XmlEvent::Open("tr", _), _) => {
                self.row_count += 1;
                self.cell_stack.push(CellPosition { row: self.row_count, column: 0 });
            }
            (XmlEvent::Close("tc"), _) => {
                if let Some(cell) = self.cell_stack.last_mut() {
                    cell.column += 1;
                }
            }
            (XmlEvent::Close("tr"), _) => _ = self.cell_stack.pop(),
            (XmlEvent::Open("drawing" | "pict", _), _) => self.has_image = true,
            (XmlEvent::Open("r", _), _) => self.is_run_hidden = false,
            (XmlEvent::Open("vanish" | "strike" | "dstrike", tag), _) => {
                self.is_run_hidden |=
                    !matches!(get_attribute(tag, "val").as_deref(), Some("0" | "false" | "off"));
            }
            (XmlEvent::Open("t", _), _) => self.is_in_visible_text = !self.is_run_hidden,
            (XmlEvent::Close("t"), _) => self.is_in_visible_text = false,
            (XmlEvent::Text(text), Some(paragraph)) if self.is_in_visible_text => {
                paragraph.text += text
            }
            (XmlEvent::Open("tab", _), Some(paragraph)) => paragraph.text.push(' '),
            (XmlEvent::Open("br" | "cr", _), Some(paragraph)) => paragraph.text.push('\n'),
            (XmlEvent::Open("noBreakHyphen", _), Some(paragraph)) => paragraph.text.push('-'),
            (XmlEvent::Open("pStyle", tag), Some(paragraph)) => {
                let style = get_attribute(tag, "val").and_then(|id| self.styles.get(&id));
                paragraph.kind = style.copied().unwrap_or(paragraph.kind);
            }
            (XmlEvent::Open(name, tag), Some(paragraph)) => {
                paragraph.kind = paragraph.kind.map(|kind| apply_property(kind, name, tag));
            }
            _ => {}
        }
    }

    fn push_paragraph(&mut self, paragraph: Paragraph) {
        let Some(kind) = paragraph.kind else { return };
        let location = SourceLocation::Paragraph(paragraph.number);
        let first_index = self.blocks.len();
        for line in paragraph.text.lines().filter(|line| !line.trim().is_empty()) {
            match self.blocks[first_index..].last_mut() {
                Some(block) if split_list_marker(line).is_none() => block.push_line(line, location),
                _ => {
                    let mut block = TextBlock::from_first_line(line, location);
                    if kind != BlockKind::Paragraph {
                        block.kind = kind;
                    }
                    block.cell = self.cell_stack.last().copied();
                    self.blocks.push(block);
                }
            }
        }
    }
}
