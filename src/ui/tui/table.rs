//! The strand table, with one row per strand. Optional columns are dropped until the last column,
//! the current action, has its minimum width.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_width::UnicodeWidthStr;

use super::style::{self, ACCENT, BOLD, DIM, ERROR, PLAIN, WARNING};
use crate::report::cells::{self, Emphasis, StatusCell};
use crate::report::dashboard::{ActivityState, StrandRow};

const COLUMN_GAP: usize = 2;
const LEFT_MARGIN: usize = 2;
const MAX_COLUMN_WIDTH: usize = 32;
const MIN_ACTION_WIDTH: usize = 18;
/// The time since a strand's last activity is displayed from this value on.
const MIN_ELAPSED_SECONDS: i64 = 5;

type Cell = (String, Style);

struct Column {
    title: &'static str,
    /// The removal priority. The highest value is dropped first, and 0 is never dropped.
    drop_priority: u8,
    cells: Vec<Cell>,
    width: usize,
}

impl Column {
    fn render_cell(&self, text: &str, style: Style) -> Span<'static> {
        let text = style::truncate_text(text, self.width);
        let padding = " ".repeat(self.width + COLUMN_GAP - text.width());
        Span::styled(text + &padding, style)
    }
}

/// Draws `rows`, scrolled so that `selected_index` is visible. `now` is Unix time in seconds.
pub fn draw_table(
    frame: &mut Frame,
    area: Rect,
    rows: &[StrandRow],
    selected_index: usize,
    now: i64,
) {
    let columns = build_columns(rows, area.width.into());
    let action_width = usize::from(area.width).saturating_sub(compute_total_width(&columns));
    let body_height = usize::from(area.height).saturating_sub(1);
    let max_offset = rows.len().saturating_sub(body_height);
    let scroll_offset = selected_index.saturating_sub(body_height / 2).min(max_offset);

    let mut header = Line::from(" ".repeat(LEFT_MARGIN));
    header.extend(columns.iter().map(|column| column.render_cell(column.title, DIM)));
    let position_label = if rows.len() > body_height {
        format!("{}/{}", selected_index + 1, rows.len())
    } else {
        String::new()
    };
    let label_width = action_width.saturating_sub("NOW".len());
    header.push_span(Span::styled(format!("NOW{position_label:>label_width$}"), DIM));

    let mut lines = vec![header];
    for (index, row) in rows.iter().enumerate().skip(scroll_offset).take(body_height) {
        let selection_marker = if index == selected_index { "▌ " } else { "  " };
        let mut line = Line::from(Span::styled(selection_marker, ACCENT));
        for column in &columns {
            let (text, style) = &column.cells[index];
            line.push_span(column.render_cell(text, *style));
        }
        line.extend(render_action(row, action_width, now));
        lines.push(line);
    }
    frame.render_widget(Paragraph::new(lines), area);
}

/// Returns the current action of `row` and the time since its last activity.
fn render_action(row: &StrandRow, width: usize, now: i64) -> [Span<'static>; 2] {
    let elapsed_seconds = row.activity.last_activity_time.map(|activity_time| now - activity_time);
    let elapsed_label = match elapsed_seconds {
        Some(seconds) if seconds >= MIN_ELAPSED_SECONDS => {
            format!(" {}", cells::format_age(seconds))
        }
        _ => String::new(),
    };
    let action =
        style::truncate_text(&row.activity.action, width.saturating_sub(elapsed_label.len()));
    let action_style = if row.activity.state == ActivityState::Working { PLAIN } else { DIM };
    [Span::styled(action, action_style), Span::styled(elapsed_label, DIM)]
}

fn compute_total_width(columns: &[Column]) -> usize {
    LEFT_MARGIN + columns.iter().map(|column| column.width + COLUMN_GAP).sum::<usize>()
}

/// Returns the non-empty columns that fit in `available_width` beside the action column.
fn build_columns(rows: &[StrandRow], available_width: usize) -> Vec<Column> {
    let build_column =
        |title: &'static str, drop_priority, build_cell: &dyn Fn(&StrandRow) -> Cell| {
            let mut cells: Vec<_> = rows.iter().map(build_cell).collect();
            let content_width =
                cells.iter().map(|(text, _)| text.width()).max().filter(|width| *width > 0)?;
            for cell in cells.iter_mut().filter(|(text, _)| text.is_empty()) {
                *cell = ("-".into(), DIM);
            }
            let width = content_width.clamp(title.len(), MAX_COLUMN_WIDTH);
            Some(Column { title, drop_priority, cells, width })
        };
    let to_plain_cell = |text: &Option<String>| (text.clone().unwrap_or_default(), PLAIN);
    let optional_columns = [
        build_column("STRAND", 0, &|row| (row.status.name.to_string(), BOLD)),
        build_column("ROLE", 5, &|row| to_plain_cell(&row.status.role)),
        build_column("AGENT", 6, &|row| to_plain_cell(&row.agent)),
        build_column("STATE", 0, &|row| match row.activity.state {
            ActivityState::Stalled => ("stalled".to_owned(), WARNING),
            _ => (row.status.state.to_string(), style::get_state_style(row.status.state)),
        }),
        build_column("CHANGES", 4, &|row| to_styled_cell(&row.cells.changes)),
        build_column("CONTRACT", 2, &|row| to_styled_cell(&row.cells.contract)),
        build_column("GATES", 1, &|row| to_styled_cell(&row.cells.gates)),
        build_column("COST", 3, &|row| (row.cells.cost.clone(), PLAIN)),
    ];
    let mut columns: Vec<_> = optional_columns.into_iter().flatten().collect();
    for drop_priority in (1..=6).rev() {
        // Priorities 1 to 3 (gates, contract and cost) take precedence over a wider action column.
        let action_width = if drop_priority > 3 { 2 * MIN_ACTION_WIDTH } else { MIN_ACTION_WIDTH };
        if compute_total_width(&columns) + action_width > available_width {
            columns.retain(|column| column.drop_priority != drop_priority);
        }
    }
    columns
}

fn to_styled_cell(cell: &StatusCell) -> Cell {
    let style = match cell.emphasis {
        Emphasis::Plain => PLAIN,
        Emphasis::Dim => DIM,
        Emphasis::Error => ERROR,
    };
    (cell.text.clone(), style)
}
