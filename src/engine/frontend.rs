//! The interface through which a workflow shows messages to the user and asks questions.

use anyhow::Result;

use crate::model::error::CommandError;
use crate::sys::cancel::CancelToken;

/// The user interface of a workflow. Unlike events, these messages are not logged.
///
/// The `ask_*` methods may be called only if [`Self::can_ask`] is true.
pub trait Frontend {
    fn can_ask(&self) -> bool;

    fn show_note(&self, text: &str);

    fn show_warning(&self, text: &str);

    fn show_hint(&self, text: &str);

    /// Shows an error after which the workflow continues.
    fn show_error(&self, error: &CommandError);

    /// Returns the function that rings the terminal bell. It is called from another thread.
    fn get_bell_callback(&self) -> fn();

    /// Returns one of `choices`, or `None` at the end of input.
    fn ask_choice(
        &self,
        question: &str,
        choices: &[&'static str],
        cancel: &CancelToken,
    ) -> Result<Option<&'static str>>;

    /// Returns a line of text, or `None` at the end of input.
    fn ask_text(&self, question: &str, cancel: &CancelToken) -> Result<Option<String>>;

    /// Returns one answer for each of `questions`, or fewer at the end of input.
    fn ask_questions(&self, questions: &[String], cancel: &CancelToken) -> Result<Vec<String>>;

    /// Returns true if the user answers yes.
    fn ask_confirmation(&self, question: &str, cancel: &CancelToken) -> Result<bool> {
        Ok(self.ask_choice(question, &["yes", "no"], cancel)? == Some("yes"))
    }
}
