//! Mutates a sample by byte, word and line, and by repeating a fragment many times to expose deep
//! recursion and quadratic running time.

use std::ops::Range;

use fastrand::Rng;

const MAX_INPUT_BYTES: usize = 128 << 10;

const SPECIAL_TOKENS: &[&str] = &[
    "\"", "'", "`", "\\", "/", "{", "}", "[", "]", "(", ")", "<", ">", ",", ":", ";", "=", ".",
    "..", "*", "**", "?", "!", "#", "$", "$(", "${", "&", "|", "-", "@", "~", " ", "\t", "\n",
    "\r", "\r\n", "\0", "\x1b[2J", "\u{feff}", "\u{202e}", "é", "ß", "İ", "字", "🦀", "/*", "//",
    "\"\"\"", "<<",
];

const BOUNDARY_VALUES: &[&str] = &[
    "0",
    "-1",
    "0.5",
    "-1e308",
    "1e308",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "99999999999999999999999",
    "null",
    "true",
    "nan",
    "[]",
    "{}",
    "[[]]",
    "\"\"",
    "\"é\"",
    "\"\\u001b[2J\"",
    "\"\\u0000\"",
    "\"../..\"",
    "\"999999999999y\"",
];

pub fn generate_input(samples: &[impl AsRef<[u8]>], rng: &mut Rng) -> Vec<u8> {
    let mut input = rng.choice(samples).unwrap().as_ref().to_vec();
    for _ in 0..1 << rng.usize(..4) {
        let donor_sample = rng.choice(samples).unwrap().as_ref();
        let offset = rng.usize(..=input.len());
        let (range, replacement) = match rng.usize(..40) {
            0 => (offset..input.len(), Vec::new()),
            1 | 2 => (offset..input.len().min(offset + 1), vec![rng.u8(..)]),
            3..=7 => (choose_range(&input, rng), Vec::new()),
            8..=14 => (offset..offset, rng.choice(SPECIAL_TOKENS).unwrap().as_bytes().to_vec()),
            15..=23 => (
                find_word_range(&input, offset),
                rng.choice(BOUNDARY_VALUES).unwrap().as_bytes().to_vec(),
            ),
            24..=29 => (
                find_word_range(&input, offset),
                donor_sample[find_word_range(donor_sample, rng.usize(..=donor_sample.len()))]
                    .to_vec(),
            ),
            30..=33 => (offset..offset, donor_sample[choose_range(donor_sample, rng)].to_vec()),
            34..=38 => (
                find_line_range(&input, offset),
                donor_sample[find_line_range(donor_sample, rng.usize(..=donor_sample.len()))]
                    .to_vec(),
            ),
            _ => {
                let token = rng.choice(SPECIAL_TOKENS).unwrap().as_bytes();
                let repeat_units = [
                    token,
                    &input[choose_range(&input, rng)],
                    &input[find_line_range(&input, offset)],
                ];
                let unit = rng.choice(repeat_units).unwrap();
                (
                    offset..offset,
                    unit.repeat((MAX_INPUT_BYTES >> rng.usize(1..10)) / unit.len().max(1)),
                )
            }
        };
        input.splice(range, replacement);
        input.truncate(MAX_INPUT_BYTES);
    }
    input
}

fn choose_range(text: &[u8], rng: &mut Rng) -> Range<usize> {
    let start = rng.usize(..=text.len());
    start..text.len().min(start + rng.usize(1..24))
}

fn expand_range(text: &[u8], offset: usize, predicate: impl Fn(&&u8) -> bool) -> Range<usize> {
    let prefix_length = text[..offset].iter().rev().take_while(&predicate).count();
    offset - prefix_length..offset + text[offset..].iter().take_while(&predicate).count()
}

/// Returns the range of the word at `offset`, including its quotes, so that replacing it keeps JSON
/// and TOML well-formed.
fn find_word_range(text: &[u8], offset: usize) -> Range<usize> {
    expand_range(text, offset, |byte| !b" \n,:=[]{}()".contains(byte))
}

fn find_line_range(text: &[u8], offset: usize) -> Range<usize> {
    let Range { start, end } = expand_range(text, offset, |byte| **byte != b'\n');
    start..text.len().min(end + 1)
}
