//! Finds JavaScript and TypeScript tests: `it`, `test` and `describe` calls in the syntax of Jest,
//! Vitest, Mocha, Jasmine, AVA, Playwright, Deno and Node.

use std::ops::Range;

use super::{TestItem, TestRunState, has_index_in_range};
use crate::audit::tokens::{TokenClass, Tokens};

/// The properties of a test or group call, derived from its callee and modifiers.
#[derive(Default)]
struct TestCall {
    is_test: bool,
    run_state: TestRunState,
    is_focused: bool,
}

pub fn parse_items(tokens: &Tokens, focused_names: &mut Vec<String>) -> Vec<TestItem> {
    let skip_indices: Vec<_> =
        tokens.get_indices().filter(|&index| is_skip_call(tokens, index)).collect();
    let mut items = Vec::new();
    for index in tokens.get_indices() {
        let Some((mut call, open_index)) = parse_call(tokens, index) else { continue };
        let arguments = tokens.get_inner_range(open_index);
        let comma_index =
            tokens.iter_top_level(arguments.clone()).find(|&index| tokens.get_bytes(index) == b",");
        let title = arguments.start..comma_index.unwrap_or(arguments.end);
        let has_literal_title = tokens.has_class(title.start, TokenClass::Literal);
        let body = title.end + 1..arguments.end;
        // `test.skip(isMobile, "reason")` is a statement inside a test. `it("x")` is a pending
        // test.
        if !has_literal_title
            && (body.is_empty()
                || call.run_state != TestRunState::Enabled
                    && tokens.has_class(body.start, TokenClass::Literal))
        {
            continue;
        }
        if tokens.get_bytes(body.start) == b"{" {
            apply_options(tokens, tokens.get_inner_range(body.start), &mut call);
        }
        if body.is_empty() {
            call.run_state = TestRunState::Disabled;
        } else if call.is_test && has_index_in_range(&skip_indices, &body) {
            call.run_state = call.run_state.max(TestRunState::Conditional);
        }
        let name = tokens.join_text(title).replace(['\'', '"', '`', '\\'], "");
        focused_names.extend(call.is_focused.then(|| name.clone()));
        let body = body.start.min(body.end)..body.end;
        items.push(TestItem { name, is_test: call.is_test, run_state: call.run_state, body });
    }
    items
}

/// Parses the call that starts at `index`. Returns it with the index of its opening parenthesis.
fn parse_call(tokens: &Tokens, mut index: usize) -> Option<(TestCall, usize)> {
    let mut call = TestCall::default();
    let word = match tokens.get_bytes(index) {
        [b'x', rest @ ..] => {
            call.run_state = TestRunState::Disabled;
            rest
        }
        [b'f', rest @ ..] => {
            call.is_focused = true;
            rest
        }
        word => word,
    };
    match word {
        b"it" | b"test" | b"specify" => call.is_test = true,
        b"describe" | b"context" | b"suite" => {}
        _ => return None,
    }
    let is_method = tokens.get_bytes(index.wrapping_sub(1)) == b".";
    if is_method && !tokens.matches_any(index.wrapping_sub(2), &["Deno", "t", "tap", "QUnit"])
        || tokens.get_bytes(index.wrapping_sub(1)) == b"function"
    {
        return None;
    }
    index += 1;
    while tokens.get_bytes(index) == b"." {
        let modifier = tokens.get_bytes(index + 1);
        index += 2;
        match modifier {
            b"only" => call.is_focused = true,
            b"skip" | b"todo" | b"fixme" | b"ignore" | b"failing" | b"fails" => {
                call.run_state = TestRunState::Disabled
            }
            b"describe" => call.is_test = false,
            b"concurrent" | b"sequential" | b"serial" | b"parallel" => {}
            b"each" | b"for" => index = tokens.skip_token(index),
            b"skipIf" | b"runIf" | b"if" => {
                call.run_state = call.run_state.max(TestRunState::Conditional);
                index = tokens.skip_token(index);
            }
            _ => return None,
        }
    }
    (tokens.get_bytes(index) == b"(").then_some((call, index))
}

fn apply_options(tokens: &Tokens, object: Range<usize>, call: &mut TestCall) {
    for index in tokens.iter_top_level(object).filter(|&index| tokens.get_bytes(index + 1) == b":")
    {
        let run_state = match tokens.get_bytes(index + 2) {
            b"false" => continue,
            b"true" => TestRunState::Disabled,
            _ => TestRunState::Conditional,
        };
        call.is_focused |= tokens.get_bytes(index) == b"only";
        if tokens.matches_any(index, &["skip", "todo", "ignore"]) {
            call.run_state = call.run_state.max(run_state);
        }
    }
}

fn is_skip_call(tokens: &Tokens, index: usize) -> bool {
    tokens.matches_any(index, &["this", "t", "test", "ctx", "context"])
        && (tokens.matches_sequence(index + 1, &[".", "skip", "("])
            || tokens.matches_sequence(index + 1, &[".", "fixme", "("]))
}
