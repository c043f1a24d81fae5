//! A borderless table that drops optional columns to fit the terminal width.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::output::{DIM, StyledLine};
use crate::text;

const COLUMN_GAP: usize = 2;

#[derive(Debug, Clone, Default)]
pub struct TableCell {
    text: String,
    style: Style,
}

impl TableCell {
    pub fn styled(style: Style, text: impl ToString) -> Self {
        Self { text: text::escape_bytes(text.to_string().as_bytes()), style }
    }

    pub fn new(text: impl ToString) -> Self {
        Self::styled(Style::new(), text)
    }
}

pub struct Column {
    pub title: &'static str,
    pub cells: Vec<TableCell>,
    pub right_aligned: bool,
    /// The removal priority. The highest value is dropped first, and 0 is never dropped.
    pub drop_priority: u8,
}

impl Column {
    pub fn new(
        title: &'static str,
        drop_priority: u8,
        cells: impl IntoIterator<Item = TableCell>,
    ) -> Self {
        Self { title, cells: cells.into_iter().collect(), right_aligned: false, drop_priority }
    }

    pub fn align_right(self) -> Self {
        Self { right_aligned: true, ..self }
    }

    fn compute_width(&self) -> usize {
        self.cells.iter().map(|cell| cell.text.width()).fold(self.title.len(), usize::max)
    }
}

/// Returns the header line and one line per row. An optional column with only empty cells is
/// omitted, and an empty cell is rendered as a dash.
pub fn render_table(mut columns: Vec<Column>) -> Vec<StyledLine> {
    columns.retain(|column| {
        column.drop_priority == 0 || column.cells.iter().any(|cell| !cell.text.is_empty())
    });
    let terminal_width = terminal_size::terminal_size_of(std::io::stdout())
        .map_or(usize::MAX, |(width, _)| width.0.into());
    while compute_total_width(&columns) > terminal_width {
        let max_priority = columns.iter().map(|column| column.drop_priority).max().unwrap_or(0);
        if max_priority == 0 {
            break;
        }
        columns.retain(|column| column.drop_priority != max_priority);
    }
    let row_count = columns.first().map_or(0, |column| column.cells.len());
    let mut lines = vec![StyledLine::default(); row_count + 1];
    let placeholder = TableCell::styled(DIM, "-");
    for (index, column) in columns.iter().enumerate() {
        let width = column.compute_width();
        let is_last_column = index + 1 == columns.len();
        let header_cell = TableCell::styled(DIM, column.title);
        let body_cells =
            column.cells.iter().map(|cell| if cell.text.is_empty() { &placeholder } else { cell });
        for (line, cell) in lines.iter_mut().zip(std::iter::once(&header_cell).chain(body_cells)) {
            let padding = width - cell.text.width();
            let left_padding = if column.right_aligned { padding } else { 0 };
            let right_padding =
                if is_last_column { 0 } else { padding - left_padding + COLUMN_GAP };
            *line = std::mem::take(line)
                .append(" ".repeat(left_padding))
                .append(StyledLine::styled(cell.style, &cell.text))
                .append(" ".repeat(right_padding));
        }
    }
    lines
}

fn compute_total_width(columns: &[Column]) -> usize {
    let padded_width: usize =
        columns.iter().map(|column| column.compute_width() + COLUMN_GAP).sum();
    padded_width.saturating_sub(COLUMN_GAP)
}
