//! Prints engine events to stderr as they occur: one spinner per strand on a terminal, and plain
//! lines otherwise.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anstream::ColorChoice;
use anstyle::Style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::color;
use super::output::{self, BOLD, ERROR, SUCCESS, StyledLine, WARNING};
use crate::engine::EventHandler;
use crate::model::event::{Event, EventLevel};
use crate::model::strand::name::StrandName;
use crate::text;

const SPINNER_TICK_INTERVAL: Duration = Duration::from_millis(120);

/// A progress display on stderr. Its spinners are cleared when it is dropped.
pub struct ProgressDisplay(Arc<DisplayState>);

struct DisplayState {
    /// The spinner container. `None` if stderr is not a terminal.
    multi_progress: Option<MultiProgress>,
    /// The active spinners by strand. The `None` key is for events without a strand.
    spinners: Mutex<HashMap<Option<StrandName>, ProgressBar>>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let multi_progress = std::io::stderr().is_terminal().then(MultiProgress::new);
        Self(Arc::new(DisplayState { multi_progress, spinners: Mutex::default() }))
    }

    pub fn create_event_handler(&self) -> EventHandler {
        let state = self.0.clone();
        Arc::new(move |event| state.handle_event(event))
    }

    /// Removes all spinners. Call this before printing a result or a prompt.
    pub fn clear(&self) {
        let mut spinners = self.0.spinners.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, spinner) in spinners.drain() {
            spinner.finish_and_clear();
        }
    }
}

impl Default for ProgressDisplay {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.clear();
    }
}

impl DisplayState {
    fn handle_event(&self, event: &Event) {
        let Some(multi_progress) = &self.multi_progress else {
            if event.level != EventLevel::Activity {
                output::print_info(render_event(event));
            }
            return;
        };
        let mut spinners = self.spinners.lock().unwrap_or_else(PoisonError::into_inner);
        if event.level == EventLevel::Activity {
            let spinner = spinners
                .entry(event.strand.clone())
                .or_insert_with(|| multi_progress.add(create_spinner(event.strand.as_ref())));
            spinner.set_message(text::truncate_to_line(&event.text, 200));
            spinner.enable_steady_tick(SPINNER_TICK_INTERVAL);
            return;
        }
        if let Some(spinner) = spinners.remove(&event.strand) {
            spinner.finish_and_clear();
            multi_progress.remove(&spinner);
        }
        multi_progress.suspend(|| output::print_info(render_event(event)));
    }
}

fn create_spinner(strand: Option<&StrandName>) -> ProgressBar {
    let style = ProgressStyle::with_template(match color::get_color_choice() {
        ColorChoice::Never => "{spinner} {prefix}{wide_msg} {elapsed}",
        _ => "{spinner:.cyan} {prefix:.bold}{wide_msg} {elapsed:.dim}",
    });
    ProgressBar::no_length()
        .with_style(style.expect("the template is well formed"))
        .with_prefix(strand.map(|name| format!("{name} ")).unwrap_or_default())
}

/// Renders `event` as its strand name, if any, followed by its text in the style of its level.
pub fn render_event(event: &Event) -> StyledLine {
    let style = match event.level {
        EventLevel::Activity | EventLevel::Step => Style::new(),
        EventLevel::Success => SUCCESS,
        EventLevel::Failure => ERROR,
        EventLevel::Attention => WARNING,
    };
    let prefix = event.strand.as_ref().map(|name| StyledLine::styled(BOLD, name).append(" "));
    prefix.unwrap_or_default().append(StyledLine::styled(style, &event.text))
}
