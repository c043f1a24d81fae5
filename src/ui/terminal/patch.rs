//! Prints a patch: unmodified to a pipe, or colored and escaped to a terminal.

use anstyle::Style;
use bstr::ByteSlice;

use super::color;
use super::output::{self, ACCENT, BOLD, ERROR, SUCCESS, StyledLine};
use crate::text;

pub fn print_patch(patch: &[u8]) {
    if !color::is_stdout_interactive() && !color::is_enabled_on_stdout() {
        return output::print_raw(patch);
    }
    let mut is_in_header = false;
    for line in patch.lines() {
        is_in_header = line.starts_with(b"diff ") || (is_in_header && !line.starts_with(b"@@"));
        let style = match line.first() {
            _ if is_in_header => BOLD,
            Some(b'@') => ACCENT,
            Some(b'+') => SUCCESS,
            Some(b'-') => ERROR,
            _ => Style::new(),
        };
        // Control characters are escaped rather than stripped, so that a reviewer can see them.
        let segments: Vec<_> = line.split_str("\t").map(text::escape_bytes).collect();
        output::print_result(StyledLine::styled(style, segments.join("\t")));
    }
}
