//! Removes running headers, footers and page numbers, so that a sentence can span a page break.
//!
//! A row at the top or bottom of a page is removed if it repeats on other pages, either verbatim or
//! with a number that increases with the page index.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::layout::{PageLines, TextLine};
use crate::model::run::requirement::SourceLocation;

/// The number of rows that are checked at the top and at the bottom of each page.
const MAX_EDGE_ROWS: usize = 3;
/// Lines whose `top` values differ by less than this are in the same row.
const ROW_TOLERANCE: f64 = 0.9;

/// Removes the header and footer lines from `pages`.
pub fn strip_pages(pages: &mut [PageLines]) {
    if pages.len() < 2 {
        return;
    }
    // Each pass removes at most one row per page, so a row is removed only after all the rows
    // between it and the page edge.
    for from_top in [true, false].repeat(MAX_EDGE_ROWS) {
        let rows: Vec<_> = pages.iter().map(|page| find_edge_row(page, from_top)).collect();
        let match_flags = match_rows(&rows);

        // If most rows at one height are headers or footers, the others are too. This covers text
        // that varies, such as chapter titles.
        let mut counts_by_height = HashMap::<_, RowCounts>::new();
        for (row, is_match) in rows.iter().zip(&match_flags) {
            let counts =
                counts_by_height.entry(row.as_ref().and_then(|row| row.height)).or_default();
            counts.match_count += usize::from(*is_match);
            counts.total_count += 1;
        }
        for ((page, row), is_match) in pages.iter_mut().zip(&rows).zip(match_flags) {
            let Some(row) = row else { continue };
            let RowCounts { match_count, total_count } = counts_by_height[&row.height];
            let has_matching_height =
                row.height.is_some() && match_count >= 3 && 2 * match_count > total_count;
            if is_match || (has_matching_height && row.is_separated) {
                page.retain(|line| !row.contains(line));
            }
        }
    }
}

/// Returns, for the edge row of each page, whether its text identifies a header or footer.
fn match_rows(rows: &[Option<EdgeRow>]) -> Vec<bool> {
    let keys_by_page: Vec<_> = rows
        .iter()
        .zip(0..)
        .map(|(row, page_index)| row.as_ref().map(|row| row.build_keys(page_index)))
        .collect();
    let mut key_counts = HashMap::<_, usize>::new();
    for key in keys_by_page.iter().flatten().flatten() {
        *key_counts.entry(key).or_default() += 1;
    }
    let min_repeat_count = (rows.len() / 4).clamp(2, 4);
    rows.iter()
        .zip(&keys_by_page)
        .map(|(row, keys)| {
            let is_repeated = keys.iter().flatten().any(|key| key_counts[key] >= min_repeat_count);
            row.as_ref()
                .is_some_and(|row| row.is_separated && (row.has_standard_format() || is_repeated))
        })
        .collect()
}

#[derive(Clone, Copy, Default)]
struct RowCounts {
    match_count: usize,
    total_count: usize,
}

/// The topmost or bottommost lines of a page, which share one vertical position.
struct EdgeRow {
    text: String,
    top: f64,
    /// The rounded `top`, or `None` in plain text, where `top` is not relative to the page.
    height: Option<i64>,
    /// Whether a gap wider than normal line spacing separates the row from the body text, as it
    /// does for every header and footer.
    is_separated: bool,
}

fn find_edge_row(page: &PageLines, from_top: bool) -> Option<EdgeRow> {
    let compare_tops = |left: &&TextLine, right: &&TextLine| left.top.total_cmp(&right.top);
    let edge_line =
        if from_top { page.iter().min_by(compare_tops) } else { page.iter().max_by(compare_tops) }?;
    let height =
        matches!(edge_line.location, SourceLocation::Page(_)).then(|| edge_line.top.round() as i64);
    let mut row = EdgeRow { text: String::new(), top: edge_line.top, height, is_separated: false };
    let (row_lines, other_lines): (Vec<_>, Vec<_>) =
        page.iter().partition(|line| row.contains(line));
    let mut distances: Vec<_> =
        other_lines.iter().map(|line| (line.top - edge_line.top).abs()).collect();
    distances.push(0.0);
    distances.sort_by(f64::total_cmp);
    let gaps =
        distances.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > ROW_TOLERANCE);
    row.is_separated = other_lines.is_empty()
        || gaps.take(MAX_EDGE_ROWS).any(|gap| gap > 1.4 * edge_line.font_size);
    let words: Vec<_> = row_lines.iter().flat_map(|line| line.text.split_whitespace()).collect();
    row.text = words.join(" ");
    Some(row)
}

impl EdgeRow {
    fn contains(&self, line: &TextLine) -> bool {
        (line.top - self.top).abs() < ROW_TOLERANCE
    }

    /// Returns true if the text is a page number or the page header of an RFC.
    fn has_standard_format(&self) -> bool {
        static HEADER_FOOTER_REGEX: LazyLock<Regex> = LazyLock::new(|| {
            let page_number = r"^(- )?[0-9]{1,4}( -| ?/ ?[0-9]+)?$|(^| )Page [0-9]+( of [0-9]+)?$";
            let rfc_header = "^(RFC [0-9]+|Internet-Draft) .* [A-Z][a-z]+ [0-9]{4}$";
            Regex::new(&format!("{page_number}|{rfc_header}")).expect("the pattern is valid")
        });
        HEADER_FOOTER_REGEX.is_match(&self.text)
    }

    /// Returns keys that are equal for the same header or footer on different pages: the text, and
    /// for each number in the text, its difference from `page_index`.
    fn build_keys(&self, page_index: i64) -> HashSet<String> {
        const MAX_WORDS: usize = 40;
        let words: Vec<_> = self.text.split(' ').take(MAX_WORDS).collect();
        let mut keys = HashSet::from([format!("{:?} {}", self.height, self.text)]);
        for (index, word) in words.iter().enumerate() {
            let Ok(number) = word.split('/').next().unwrap_or(word).parse::<i32>() else {
                continue;
            };
            let ignores_context = self.height.is_some() && (index == 0 || index + 1 == words.len());
            let context =
                if ignores_context { [&[][..]; 2] } else { [&words[..index], &words[index + 1..]] };
            keys.insert(format!(
                "{:?} {context:?} {}",
                self.height,
                i64::from(number) - page_index
            ));
        }
        keys
    }
}
