//! Finds Go tests: `func TestX`, suite methods, `t.Skip` calls and build constraints.

use bstr::ByteSlice;

use super::{TestItem, TestRunState};
use crate::audit::tokens::Tokens;

pub fn parse_items(tokens: &Tokens, source: &[u8]) -> Vec<TestItem> {
    let mut items = vec![TestItem::new_group(
        String::new(),
        parse_build_constraint(source),
        tokens.get_indices(),
    )];
    for index in tokens
        .iter_top_level(tokens.get_indices())
        .filter(|&index| tokens.get_bytes(index) == b"func")
    {
        let name_index = if tokens.get_bytes(index + 1) == b"(" {
            tokens.skip_token(index + 1)
        } else {
            index + 1
        };
        if let Some(body) = is_test_name(tokens.get_bytes(name_index))
            .then(|| tokens.find_block(name_index))
            .flatten()
        {
            let is_skip_call = |index| {
                tokens.get_bytes(index) == b"."
                    && tokens.matches_any(index + 1, &["Skip", "Skipf", "SkipNow"])
                    && (tokens.matches_any(index - 1, &["t", "tb", "f", "s", "suite"])
                        || tokens.matches_sequence(index.saturating_sub(3), &["T", "(", ")"]))
            };
            // A skip call in a nested block is assumed to be conditional.
            let run_state = if tokens.iter_top_level(body.clone()).any(is_skip_call) {
                TestRunState::Disabled
            } else if body.clone().any(is_skip_call) {
                TestRunState::Conditional
            } else {
                TestRunState::Enabled
            };
            items.push(TestItem::new_test(
                tokens.join_text(name_index..name_index + 1),
                run_state,
                body,
            ));
        }
    }
    items
}

fn is_test_name(name: &[u8]) -> bool {
    let rest = name.strip_prefix(b"Test").or_else(|| name.strip_prefix(b"Fuzz"));
    rest.is_some_and(|rest| rest != b"Main" && !rest.first().is_some_and(u8::is_ascii_lowercase))
}

fn parse_build_constraint(source: &[u8]) -> TestRunState {
    let mut header = source.lines().take_while(|line| !line.starts_with(b"package "));
    let tags = header.find_map(|line| {
        line.split_once_str("//go:build ").or_else(|| line.split_once_str("// +build "))
    });
    match tags.map(|(_, tags)| tags.trim_ascii()) {
        None => TestRunState::Enabled,
        Some(b"ignore") => TestRunState::Disabled,
        Some(_) => TestRunState::Conditional,
    }
}
