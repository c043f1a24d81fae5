//! Snapshots of what the binary prints and stores. Nothing here imports the library.
//!
//! A snapshot in `transcripts` changes when a message is reworded. One in `json` or `stored`
//! contains no prose, so a difference there is a change of format.

mod fixtures;
mod json;
mod normalize;
mod stored;
mod transcripts;

/// Compares `actual` with the file `snapshots/{name}.snap`.
fn assert_snapshot_file(name: &str, actual: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, actual);
    });
}
