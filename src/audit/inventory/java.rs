//! Finds Java tests: JUnit and TestNG annotations, assumptions, and JUnit 3 `testX` methods.

use std::ops::Range;

use super::{TestItem, TestRunState, has_index_in_range};
use crate::audit::tokens::{TokenClass, Tokens};

const TEST_ANNOTATIONS: &[&str] =
    &["Test", "ParameterizedTest", "RepeatedTest", "TestFactory", "TestTemplate"];
const ASSUMPTIONS: &[&str] = &["assumeTrue", "assumeFalse", "assumeThat", "SkipException"];

pub fn parse_items(tokens: &Tokens) -> Vec<TestItem> {
    let uses_annotations = [&["junit", ".", "Test"][..], &["jupiter"], &["testng"]]
        .iter()
        .any(|import| tokens.contains_sequence(tokens.get_indices(), import));
    let assumption_indices: Vec<_> =
        tokens.get_indices().filter(|&index| tokens.matches_any(index, ASSUMPTIONS)).collect();
    let mut items = Vec::new();
    let mut is_test = false;
    let mut run_state = TestRunState::Enabled;
    let mut index = 0;
    while index < tokens.0.len() {
        match tokens.get_bytes(index) {
            b"@" => {
                index += 1;
                while tokens.get_bytes(index + 1) == b"." {
                    index += 2;
                }
                let end = if tokens.get_bytes(index + 1) == b"(" {
                    tokens.skip_token(index + 1)
                } else {
                    index + 1
                };
                is_test |= tokens.matches_any(index, TEST_ANNOTATIONS);
                run_state = run_state.max(parse_run_state(tokens, index..end));
                index = end - 1;
            }
            b"class" if tokens.has_class(index + 1, TokenClass::Word) => {
                let name = tokens.join_text(index + 1..index + 2);
                items.extend(
                    tokens.find_block(index).map(|body| TestItem::new_group(name, run_state, body)),
                );
                is_test = false;
            }
            b";" | b"{" | b"}" => {
                is_test = false;
                run_state = TestRunState::Enabled;
            }
            name if tokens.get_bytes(index + 1) == b"(" => {
                let is_junit3_test = !uses_annotations
                    && name.starts_with(b"test")
                    && tokens.matches_sequence(index.saturating_sub(2), &["public", "void"]);
                if let Some(body) =
                    (is_test || is_junit3_test).then(|| tokens.find_block(index)).flatten()
                {
                    if has_index_in_range(&assumption_indices, &body) {
                        run_state = run_state.max(TestRunState::Conditional);
                    }
                    items.push(TestItem::new_test(
                        tokens.join_text(index..index + 1),
                        run_state,
                        body,
                    ));
                    is_test = false;
                }
            }
            _ => {}
        }
        index += 1;
    }
    items
}

fn parse_run_state(tokens: &Tokens, annotation: Range<usize>) -> TestRunState {
    match tokens.get_bytes(annotation.start) {
        b"Disabled" | b"Ignore" => TestRunState::Disabled,
        b"Test" if tokens.contains_sequence(annotation, &["enabled", "=", "false"]) => {
            TestRunState::Disabled
        }
        name if name.starts_with(b"Disabled") || name.starts_with(b"Enabled") => {
            TestRunState::Conditional
        }
        _ => TestRunState::Enabled,
    }
}
