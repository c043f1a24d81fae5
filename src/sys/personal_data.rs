//! Replaces personal data in goals and prompts with placeholders before they are stored.
//!
//! An agent may need the value, as in "change the support address to…". Each value is therefore
//! kept in one private file, from which it is restored when a prompt is sent.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::known_secrets;
use crate::text::digest::Digest;
use crate::text::personal_data::{PLACEHOLDER_PREFIX, replace_values};

const ID_LENGTH: usize = 10;

fn get_directory() -> Option<PathBuf> {
    Some(known_secrets::get_state_directory()?.join("personal"))
}

/// Returns `text` with a placeholder for each value. A value that cannot be saved stays in place.
pub fn insert_placeholders(text: &str) -> String {
    replace_values(text, |value| save_value(value).unwrap_or_else(|_| value.to_owned())).into()
}

fn save_value(value: &str) -> io::Result<String> {
    let directory = get_directory().ok_or(io::ErrorKind::NotFound)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let digest = Digest::from_bytes(value.as_bytes());
    let id = &digest.as_str()[..ID_LENGTH];
    let mut file = tempfile::NamedTempFile::new_in(&directory)?;
    file.write_all(value.as_bytes())?;
    file.persist(directory.join(id))?;
    Ok(format!("{PLACEHOLDER_PREFIX}{id}]"))
}

/// Returns `text` with the value of each placeholder. One whose value this clone does not have, as
/// in a lesson from another clone, is unchanged.
pub fn restore_values(text: &str) -> String {
    let mut segments = text.split(PLACEHOLDER_PREFIX);
    let mut restored_text = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let restored_segment = segment.split_once(']').and_then(|(id, suffix)| {
            let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            let path = get_directory().filter(|_| is_id)?.join(id);
            Some(fs::read_to_string(path).ok()? + suffix)
        });
        restored_text += &restored_segment.unwrap_or(format!("{PLACEHOLDER_PREFIX}{segment}"));
    }
    restored_text
}
