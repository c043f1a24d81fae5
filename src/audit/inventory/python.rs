//! Finds Python tests: the functions and classes that pytest and unittest collect, and their skip
//! markers and calls.

use std::mem::take;
use std::ops::Range;

use super::{TestItem, TestRunState};
use crate::audit::tokens::Tokens;

/// A `def` or `class` whose end has not been reached yet.
struct OpenScope {
    indent: usize,
    is_class: bool,
    /// The index in the item list. `None` if this scope is not a collected test or test group.
    item_index: Option<usize>,
    /// The indentation of the first statement. A statement with more indentation may be
    /// conditional.
    body_indent: Option<usize>,
}

pub fn parse_items(tokens: &Tokens) -> Vec<TestItem> {
    let mut items =
        vec![TestItem::new_group(String::new(), TestRunState::Enabled, tokens.get_indices())];
    let mut module_scope =
        OpenScope { indent: 0, is_class: true, item_index: Some(0), body_indent: None };
    let mut scope_stack: Vec<OpenScope> = Vec::new();
    let mut decorator_state = TestRunState::Enabled;
    for (indent, line) in tokens.split_logical_lines() {
        while let Some(closed_scope) = scope_stack.pop_if(|scope| scope.indent >= indent) {
            if let Some(item_index) = closed_scope.item_index {
                items[item_index].body.end = line.start;
            }
        }
        let parent = scope_stack.last_mut().unwrap_or(&mut module_scope);
        let is_direct = *parent.body_indent.get_or_insert(indent) == indent;
        let keyword_index = line.start + usize::from(tokens.get_bytes(line.start) == b"async");
        match tokens.get_bytes(keyword_index) {
            b"@" => decorator_state = decorator_state.max(parse_decorator(tokens, line)),
            keyword @ (b"def" | b"class") => {
                let is_collected = parent.is_class && parent.item_index.is_some();
                let item = parse_declaration(tokens, keyword_index, take(&mut decorator_state))
                    .filter(|_| is_collected);
                let index = item.is_some().then_some(items.len());
                items.extend(item);
                scope_stack.push(OpenScope {
                    indent,
                    is_class: keyword == b"class",
                    item_index: index,
                    body_indent: None,
                });
            }
            _ => {
                if let Some(item_index) = parent.item_index {
                    let max_state =
                        if is_direct { TestRunState::Disabled } else { TestRunState::Conditional };
                    let item = &mut items[item_index];
                    item.run_state =
                        item.run_state.max(parse_statement(tokens, line).min(max_state));
                }
            }
        }
    }
    items
}

fn parse_declaration(
    tokens: &Tokens,
    keyword_index: usize,
    run_state: TestRunState,
) -> Option<TestItem> {
    let name = tokens.join_text(keyword_index + 1..keyword_index + 2);
    let body = tokens.skip_token(keyword_index + 2)..tokens.0.len();
    if tokens.get_bytes(keyword_index) == b"def" {
        return name.starts_with("test").then(|| TestItem::new_test(name, run_state, body));
    }
    // A class with no `Test` prefix and no base class runs only through a subclass.
    let is_collected = name.starts_with("Test") || tokens.get_bytes(keyword_index + 2) == b"(";
    Some(TestItem::new_group(
        name,
        if is_collected { run_state } else { run_state.max(TestRunState::Conditional) },
        body,
    ))
}

fn parse_marker(name: &[u8]) -> TestRunState {
    match name {
        b"skip" | b"xfail" | b"expectedFailure" => TestRunState::Disabled,
        _ if name.starts_with(b"skip") || name == b"importorskip" => TestRunState::Conditional,
        _ => TestRunState::Enabled,
    }
}

/// Returns the run state that the decorator's name implies. Markers in its arguments are ignored,
/// because each applies to a single parametrized case.
fn parse_decorator(tokens: &Tokens, line: Range<usize>) -> TestRunState {
    let name_index = line.take_while(|&index| tokens.get_bytes(index) != b"(").last();
    name_index.map_or(TestRunState::Enabled, |index| parse_marker(tokens.get_bytes(index)))
}

fn parse_statement(tokens: &Tokens, line: Range<usize>) -> TestRunState {
    let start = line.start;
    match tokens.get_bytes(start) {
        b"pytestmark" => {
            line.map(|index| parse_marker(tokens.get_bytes(index))).max().unwrap_or_default()
        }
        b"__test__" if tokens.matches_sequence(start + 1, &["=", "False"]) => {
            TestRunState::Disabled
        }
        b"skip" if tokens.get_bytes(start + 1) == b"(" => TestRunState::Disabled,
        _ => {
            let call_states = line.map(|index| match tokens.get_bytes(index) {
                b"skipTest" | b"SkipTest" => TestRunState::Disabled,
                b"pytest" if tokens.get_bytes(index + 3) == b"(" => {
                    parse_marker(tokens.get_bytes(index + 2))
                }
                _ => TestRunState::Enabled,
            });
            let max_state = if tokens.get_bytes(start) == b"if" {
                TestRunState::Conditional
            } else {
                TestRunState::Disabled
            };
            call_states.max().unwrap_or_default().min(max_state)
        }
    }
}
