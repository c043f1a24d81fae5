//! Groups the glyphs of a PDF into lines. This module runs in the decoder process.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document, MediaBox, OutputDev, OutputError, Transform};

use super::DecodedPdf;
use super::simplify::{
    expand_width_ranges, filter_text_operations, read_page_content, simplify_xobjects,
};
use crate::model::run::requirement::SourceLocation;
use crate::spec::formats::document::{DocumentError, MAX_TEXT_BYTES};
use crate::spec::formats::layout::{PageLines, TextLine};

/// The horizontal gap above which glyphs are in separate words, as a multiple of the font size.
const MIN_WORD_GAP: f64 = 0.13;
/// The horizontal gap from which glyphs are in separate table cells, as a multiple of the font
/// size.
const MIN_CELL_GAP: f64 = 0.9;

pub fn decode_pdf(bytes: &[u8]) -> Result<DecodedPdf, DocumentError> {
    let to_corrupt_error = |error: pdf_extract::Error| DocumentError::Corrupt(error.to_string());
    let mut document = Document::load_mem(bytes).map_err(|error| match error {
        pdf_extract::Error::Decryption(_) | pdf_extract::Error::InvalidPassword => {
            DocumentError::Encrypted
        }
        error => to_corrupt_error(error),
    })?;
    // `load_mem` has already decrypted a document whose password is empty.
    if document.is_encrypted() {
        return Err(DocumentError::Encrypted);
    }
    let pages = document.get_pages();
    if pages.is_empty() {
        return Err(DocumentError::Corrupt("the PDF has no pages".into()));
    }
    simplify_xobjects(&mut document);
    expand_width_ranges(&mut document);
    let mut collector = LineCollector::default();
    for (page_number, page_id) in pages {
        let build_page_error =
            || DocumentError::Corrupt(format!("page {page_number} cannot be read"));
        let raw_content = read_page_content(&document, page_id).ok_or_else(build_page_error)?;
        let content = filter_text_operations(&raw_content).ok_or_else(build_page_error)?;
        let has_image = content.operations.iter().any(|operation| operation.operator == "Do");
        let stream = pdf_extract::Stream::new(
            Default::default(),
            content.encode().map_err(to_corrupt_error)?,
        );
        let stream_id = document.add_object(stream);
        document.get_dictionary_mut(page_id).map_err(to_corrupt_error)?.set("Contents", stream_id);
        let render_page = AssertUnwindSafe(|| {
            pdf_extract::output_doc_page(&document, &mut collector, page_number)
        });
        catch_unwind(render_page).ok().and_then(Result::ok).ok_or_else(build_page_error)?;
        if collector.text_byte_count > MAX_TEXT_BYTES {
            return Err(DocumentError::text_too_large());
        }
        if has_image && collector.output.pages.last().is_some_and(PageLines::is_empty) {
            collector.output.scanned_pages.push(page_number);
        }
    }
    if collector.text_byte_count == 0 { Err(DocumentError::Scanned) } else { Ok(collector.output) }
}

#[derive(Default)]
struct LineCollector {
    output: DecodedPdf,
    page_number: u32,
    page_height: f64,
    page_lines: PageLines,
    has_pending_space: bool,
    text_byte_count: usize,
}

impl OutputDev for LineCollector {
    fn begin_page(
        &mut self,
        page_number: u32,
        media_box: &MediaBox,
        _: Option<(f64, f64, f64, f64)>,
    ) -> Result<(), OutputError> {
        self.page_number = page_number;
        self.page_height = media_box.ury;
        Ok(())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        self.output.pages.push(std::mem::take(&mut self.page_lines));
        Ok(())
    }

    fn output_character(
        &mut self,
        transform: &Transform,
        width: f64,
        spacing: f64,
        font_size: f64,
        glyph: &str,
    ) -> Result<(), OutputError> {
        // Coordinates follow the text direction, so that a rotated page gives the same lines.
        let scale = transform.m11.hypot(transform.m12);
        let cos = transform.m11 / scale;
        let sin = transform.m12 / scale;
        let left = transform.m31 * cos + transform.m32 * sin;
        let top = self.page_height + transform.m31 * sin - transform.m32 * cos;
        let glyph_size = (font_size * transform.m21.hypot(transform.m22)).abs();
        let right = left + (width * font_size + spacing.min(0.1 * font_size)) * scale;
        if glyph.chars().all(|c| c.is_whitespace() || c.is_control()) {
            self.has_pending_space |= glyph.contains(char::is_whitespace);
            return Ok(());
        }
        if !(glyph_size > 0.0 && (glyph_size + top + right).is_finite()) {
            return Ok(());
        }
        let has_pending_space = std::mem::take(&mut self.has_pending_space);
        let text = expand_ligature(glyph);
        self.text_byte_count += text.len();
        let is_adjacent = |line: &&mut TextLine| {
            let gap = left - line.right;
            let max_size = glyph_size.max(line.font_size);
            (top - line.top).abs() < 0.55 * max_size
                && (-max_size..MIN_CELL_GAP * max_size).contains(&gap)
        };
        match self.page_lines.last_mut().filter(is_adjacent) {
            Some(line) => {
                if line.font_size < 0.85 * glyph_size
                    && line.text.bytes().all(|byte| byte.is_ascii_digit())
                {
                    // Drop the superscript number at the start of a footnote.
                    line.text.clear();
                } else if has_pending_space || left - line.right > MIN_WORD_GAP * glyph_size {
                    line.text.push(' ');
                }
                // The line may start with a bullet, whose size and position differ from the text's.
                if line.text.len() < 5 {
                    line.font_size = glyph_size;
                    line.top = top;
                }
                line.text += text;
                line.right = right;
            }
            None => {
                let location = SourceLocation::Page(self.page_number);
                self.page_lines.push(TextLine {
                    text: text.into(),
                    left,
                    right,
                    top,
                    font_size: glyph_size,
                    location,
                });
            }
        }
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}

fn expand_ligature(glyph: &str) -> &str {
    match glyph {
        "ﬀ" => "ff",
        "ﬁ" => "fi",
        "ﬂ" => "fl",
        "ﬃ" => "ffi",
        "ﬄ" => "ffl",
        text => text,
    }
}
