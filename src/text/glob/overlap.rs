//! Finds a path that two globs match and that a list of exclusion globs does not.
//!
//! A breadth-first search builds paths byte by byte and tracks its position in every glob, so it
//! finds a path whenever one exists.

use std::collections::{HashSet, VecDeque};

use super::{Glob, Instruction};

/// The state count above which exclusions are ignored. That can only report more overlaps.
const MAX_STATE_COUNT: usize = 20_000;

/// The state of the path's last component, which cannot end while it is empty, `.` or `..`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ComponentState {
    Empty,
    Dot,
    DotDot,
    Valid,
}

impl ComponentState {
    fn append_byte(self, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::Valid, b'/') => Some(Self::Empty),
            (_, b'/') => None,
            (Self::Empty, b'.') => Some(Self::Dot),
            (Self::Dot, b'.') => Some(Self::DotDot),
            _ => Some(Self::Valid),
        }
    }
}

/// The placeholder for a byte that no glob contains literally. Where both globs accept any byte, it
/// is the byte least likely to match an exclusion.
const PLACEHOLDER: u8 = 0;

#[derive(Clone, PartialEq, Eq, Hash)]
struct SearchState {
    left_position: usize,
    right_position: usize,
    /// Pairs of an exclusion's index and a position in it that the path so far can reach.
    exclusions: Vec<(usize, usize)>,
    component: ComponentState,
}

/// Returns `position` and the positions after it that are reached when wildcards match nothing.
fn expand_position(
    glob: &Glob,
    position: usize,
    component: ComponentState,
) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(position), move |&position| match glob.0.get(position)? {
        Instruction::Star => Some(position + 1),
        Instruction::Globstar if component == ComponentState::Empty => Some(position + 1),
        _ => None,
    })
}

/// Returns the position in `glob` after it consumes `byte` at `position`.
fn advance_position(glob: &Glob, position: usize, byte: u8) -> Option<usize> {
    match glob.0.get(position) {
        None | Some(Instruction::Globstar) => Some(position),
        Some(Instruction::Star) => (byte != b'/').then_some(position),
        Some(Instruction::AnyByte) => (byte != b'/').then_some(position + 1),
        Some(Instruction::Byte(expected)) => (*expected == byte).then_some(position + 1),
    }
}

/// Returns the positions in `exclusions` after `byte`, or `None` if one of them then matches the
/// path.
fn advance_exclusions(
    exclusions: &[&Glob],
    state: &SearchState,
    byte: u8,
) -> Option<Vec<(usize, usize)>> {
    let mut positions = Vec::new();
    for &(index, position) in &state.exclusions {
        let exclusion = exclusions[index];
        for position in expand_position(exclusion, position, state.component) {
            match advance_position(exclusion, position, byte.to_ascii_lowercase()) {
                Some(end) if end == exclusion.0.len() => return None,
                next_position => positions.extend(next_position.map(|position| (index, position))),
            }
        }
    }
    positions.sort_unstable();
    positions.dedup();
    Some(positions)
}

fn list_successors(
    left: &Glob,
    right: &Glob,
    exclusions: &[&Glob],
    state: &SearchState,
) -> Vec<(u8, SearchState)> {
    let mut transitions = Vec::new();
    for left_position in expand_position(left, state.left_position, state.component) {
        for right_position in expand_position(right, state.right_position, state.component) {
            let bytes = match (left.0.get(left_position), right.0.get(right_position)) {
                (Some(Instruction::Byte(byte)), _) | (_, Some(Instruction::Byte(byte))) => {
                    &[*byte][..]
                }
                _ => &[PLACEHOLDER, b'/'],
            };
            transitions.extend(bytes.iter().filter_map(|&byte| {
                let next_state = SearchState {
                    left_position: advance_position(left, left_position, byte)?,
                    right_position: advance_position(right, right_position, byte)?,
                    component: state.component.append_byte(byte)?,
                    exclusions: advance_exclusions(exclusions, state, byte)?,
                };
                Some((byte, next_state))
            }));
        }
    }
    transitions
}

/// Returns a shortest path that `left` and `right` match and no glob of `exclusions` does, with
/// `PLACEHOLDER` where any byte is valid.
pub fn find_shortest_path(left: &Glob, right: &Glob, exclusions: &[&Glob]) -> Option<Vec<u8>> {
    let initial_positions = (0..exclusions.len()).map(|index| (index, 0)).collect();
    let mut queue = VecDeque::from([(
        SearchState {
            left_position: 0,
            right_position: 0,
            exclusions: initial_positions,
            component: ComponentState::Empty,
        },
        None,
    )]);
    let mut visited_states = HashSet::new();
    // Each byte that was appended, with the index of its predecessor.
    let mut path_nodes: Vec<(u8, Option<usize>)> = Vec::new();
    while let Some((state, last_index)) = queue.pop_front() {
        if visited_states.len() > MAX_STATE_COUNT && !exclusions.is_empty() {
            return find_shortest_path(left, right, &[]);
        }
        for (byte, next_state) in list_successors(left, right, exclusions, &state) {
            if byte == b'/'
                && next_state.left_position == left.0.len()
                && next_state.right_position == right.0.len()
            {
                let node_indexes =
                    std::iter::successors(last_index, |&index: &usize| path_nodes[index].1);
                let mut path: Vec<u8> = node_indexes.map(|index| path_nodes[index].0).collect();
                path.reverse();
                return Some(path);
            }
            if visited_states.insert(next_state.clone()) {
                queue.push_back((next_state, Some(path_nodes.len())));
                path_nodes.push((byte, last_index));
            }
        }
    }
    None
}

/// Turns `shortest_path` into a realistic path for which `is_valid` holds, if possible: `src/x.rs`
/// for `src/.rs`.
pub fn make_realistic_path(shortest_path: Vec<u8>, is_valid: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let fill_placeholders = |letter: u8| -> Vec<u8> {
        shortest_path.iter().map(|&byte| if byte == PLACEHOLDER { letter } else { byte }).collect()
    };
    let is_valid = |path: &Vec<u8>| is_valid(path);
    let mut path = (b'x'..=b'z')
        .chain(b'a'..b'x')
        .map(fill_placeholders)
        .find(is_valid)
        .unwrap_or_else(|| fill_placeholders(b'x'));
    for index in (0..path.len()).rev() {
        if path[index] == b'.' && (index == 0 || !path[index - 1].is_ascii_alphanumeric()) {
            let longer_path = [&path[..index], b"x", &path[index..]].concat();
            path = if is_valid(&longer_path) { longer_path } else { path };
        }
    }
    path
}
