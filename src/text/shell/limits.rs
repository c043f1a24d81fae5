//! The limits that bound the time and stack space of a parse.
//!
//! `brush-parser` recurses without a limit, takes exponential or quadratic time on some inputs,
//! and cannot be interrupted. So the cost of each call is estimated and charged to a [`WorkBudget`]
//! before the call. No clock is read: the same input always has the same result.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::ShellError;

/// The maximum depth of compound commands and expansions together. A `case` counts as two levels.
pub const MAX_NESTING_DEPTH: usize = 32;

/// The work that one [`super::Parser`] may do, as the equivalent number of bytes tokenized.
pub const MAX_WORK_BYTES: usize = 2 << 20;

/// The remaining work, in the unit of [`MAX_WORK_BYTES`].
pub struct WorkBudget(pub usize);

impl WorkBudget {
    /// Deducts `cost`. Fails without deducting anything if less than `cost` remains.
    pub fn consume_work(&mut self, cost: usize) -> Result<(), ShellError> {
        self.0 = self.0.checked_sub(cost).ok_or(ShellError::TooComplex)?;
        Ok(())
    }
}

/// Runs `call` and converts a panic, from an assertion in `brush-parser`, into an error.
pub fn catch_parser_panic<T>(call: impl FnOnce() -> T) -> Result<T, ShellError> {
    catch_unwind(AssertUnwindSafe(call))
        .map_err(|_| ShellError::Syntax("the shell parser failed on its syntax".into()))
}
