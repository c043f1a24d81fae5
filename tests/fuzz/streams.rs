//! Fuzzes the protocol handlers with mutations of output recorded from the real agents.

use std::path::Path;

use serde_json::{Value, json};

use crate::agent::acp::{AcpHandler, Dialect};
use crate::agent::adapter::ProtocolHandler;
use crate::agent::claude::stream::ClaudeHandler;
use crate::agent::codex::thread::{CodexHandler, ThreadOptions};
use crate::agent::turn_state::{TurnEffect, TurnState};
use crate::agent::{TurnSpec, answer};
use crate::fuzz::{read_samples, run_fuzzer};

fn check_stream(mut handler: impl ProtocolHandler, stream: &[u8]) {
    let mut turn_state = TurnState::new(Path::new("/repo"), "log in");
    handler.start_protocol(&mut turn_state);
    for line in stream.split(|byte| *byte == b'\n') {
        handler.handle_stdout(line, &mut turn_state);
    }
    handler.handle_stderr(&String::from_utf8_lossy(stream), &mut turn_state);
    drop((
        turn_state.format_output_tail(),
        answer::extract_answer(&turn_state.last_message).map(answer::sanitize_answer),
    ));
    // A negative or non-finite cost would let a run exceed its budget.
    assert!(turn_state.usage.cost.is_none_or(|cost| cost.is_finite() && cost >= 0.0));
    for effect in turn_state.effects {
        if let TurnEffect::Send(line) = effect {
            assert!(serde_json::from_slice::<Value>(&line).unwrap().is_object());
        }
    }
}

#[test]
fn claude_handler_survives_mutated_streams() {
    run_fuzzer("claude", &read_samples("fixtures/streams", "claude"), |stream, _| {
        check_stream(ClaudeHandler::new("go".into(), None, false), stream);
    });
}

#[test]
fn codex_handler_survives_mutated_streams() {
    run_fuzzer("codex", &read_samples("fixtures/streams", "codex"), |stream, _| {
        let start_params = ThreadOptions {
            thread_params: json!({}),
            turn_params: json!({}),
            ..ThreadOptions::default()
        };
        check_stream(CodexHandler::new(start_params), stream);
    });
}

#[test]
fn acp_handler_survives_mutated_streams() {
    run_fuzzer("acp", &read_samples("fixtures/streams", "acp"), |stream, rng| {
        let turn = TurnSpec::new_for_test(rng.bool());
        let dialect = if rng.bool() { Dialect::Gemini } else { Dialect::Standard };
        check_stream(AcpHandler::new(&turn, dialect), stream);
    });
}
