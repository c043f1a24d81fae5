//! Raw mode and the alternate screen. The terminal is restored when [`Screen`] is dropped, and
//! before a panic message is printed.

use std::io::{Write, stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::{DefaultTerminal, Frame, Terminal};

/// Whether the terminal has been modified and must be restored.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// A guard for full-screen mode. Ratatui's destructor is skipped, because it panics after a hangup.
pub struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    pub fn enter() -> Result<Self> {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic_info| {
            restore_terminal();
            previous_hook(panic_info);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?));
        IS_ACTIVE.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode().context("cannot enable raw mode on the terminal")?;
        // Pasted text must never be interpreted as key presses, which could approve a request.
        execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        Ok(screen)
    }

    /// Draws a frame with `render_frame`. Does nothing after another thread has panicked.
    pub fn draw(&mut self, render_frame: impl FnOnce(&mut Frame)) -> Result<()> {
        if IS_ACTIVE.load(Ordering::SeqCst) {
            self.0.draw(render_frame)?;
        }
        Ok(())
    }

    pub fn ring_bell(&mut self) {
        let _ = stdout().write_all(b"\x07").and_then(|()| stdout().flush());
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Restores the terminal at most once. Leaving the alternate screen a second time would move the
/// cursor back over later output.
fn restore_terminal() {
    if IS_ACTIVE.swap(false, Ordering::SeqCst) {
        let _ = execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show);
        let _ = terminal::disable_raw_mode();
    }
}
