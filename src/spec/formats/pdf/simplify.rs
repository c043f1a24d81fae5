//! Rewrites a PDF in memory to the subset of the format that `pdf_extract` handles correctly.

use pdf_extract::content::{Content, Operation};
use pdf_extract::{Document, Object};

const TEXT_OPERATORS: &[&str] = &[
    "q", "Q", "cm", "Do", "BT", "ET", "Tc", "Tw", "Tz", "TL", "Tf", "Ts", "Td", "TD", "Tm", "T*",
    "Tj", "TJ",
];

/// Returns the concatenated content streams of `page_id`, or `None` if one is missing or corrupt.
/// `pdf_extract` would skip such a stream without an error.
pub fn read_page_content(document: &Document, page_id: pdf_extract::ObjectId) -> Option<Vec<u8>> {
    let streams = document.get_page_contents(page_id).into_iter().map(|id| {
        let stream = document.get_object(id).ok()?.as_stream().ok()?;
        let content = stream.get_plain_content().ok()?;
        (!content.is_empty() || stream.content.len() < 32).then_some(content)
    });
    Some(streams.collect::<Option<Vec<_>>>()?.join(&b'\n'))
}

/// Empties image XObjects, whose pixels `pdf_extract` would parse as operators, and reduces form
/// XObjects to their text operations.
pub fn simplify_xobjects(document: &mut Document) {
    for stream in document.objects.values_mut().filter_map(|object| object.as_stream_mut().ok()) {
        let new_content = match stream.dict.get(b"Subtype").and_then(Object::as_name) {
            Ok(b"Image") => Some(Vec::new()),
            Ok(b"Form") => stream
                .get_plain_content()
                .ok()
                .and_then(|content| filter_text_operations(&content)?.encode().ok()),
            _ => None,
        };
        if let Some(content) = new_content {
            stream.set_plain_content(content);
        }
    }
}

/// Returns only the text operations in `content`, because `pdf_extract` panics on some color and
/// path operators. Expands `'` and `"`, which it does not support, to equivalent operators.
pub fn filter_text_operations(content: &[u8]) -> Option<Content> {
    let mut operations = Vec::new();
    for mut operation in Content::decode(content).ok()?.operations {
        if matches!(&*operation.operator, "'" | "\"") {
            let text_operand = operation.operands.pop()?;
            let spacings = ["Tw", "Tc"].into_iter().zip(operation.operands);
            operations.extend(spacings.map(|(name, value)| Operation::new(name, vec![value])));
            operations
                .extend([Operation::new("T*", vec![]), Operation::new("Tj", vec![text_operand])]);
        } else if TEXT_OPERATORS.contains(&&*operation.operator) {
            operations.push(operation);
        }
    }
    Some(Content { operations })
}

/// Rewrites each `first last width` range in a CID font's `W` array as a list of widths.
/// `pdf_extract` misreads such ranges, which removes the spaces between words.
pub fn expand_width_ranges(document: &mut Document) {
    let font_widths: Vec<_> = document
        .objects
        .iter()
        .filter_map(|(id, object)| Some((*id, build_width_lists(document, object)?)))
        .collect();
    for (id, widths) in font_widths {
        if let Ok(font) = document.get_dictionary_mut(id) {
            font.set("W", widths);
        }
    }
}

/// Returns the `W` array of `object` with its ranges expanded, or `None` if `object` is not a CID
/// font with a valid `W` array.
fn build_width_lists(document: &Document, object: &Object) -> Option<Vec<Object>> {
    let font = object.as_dict().ok().filter(|font| font.has(b"CIDSystemInfo"))?;
    let width_array = font.get_deref(b"W", document).ok()?.as_array().ok()?;
    let mut elements =
        width_array.iter().filter_map(|element| Some(document.dereference(element).ok()?.1));
    let mut widths = Vec::new();
    while let Some(first_glyph) = elements.next() {
        let width_list = match elements.next()? {
            Object::Integer(last_glyph) => {
                let span = last_glyph.checked_sub(first_glyph.as_i64().ok()?)?;
                let glyph_count = usize::from(u16::try_from(span).ok()?) + 1;
                vec![elements.next()?.clone(); glyph_count].into()
            }
            width_list => width_list.clone(),
        };
        widths.extend([first_glyph.clone(), width_list]);
    }
    Some(widths)
}
