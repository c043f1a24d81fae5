//! Compiles a glob without braces, and matches it against the bytes of a path.
//!
//! Every component ends in `/`, both in a compiled glob and in the path as it is matched. So a glob
//! that is fully consumed has matched the path or one of its ancestors.

pub mod overlap;

use bstr::ByteSlice;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Instruction {
    Byte(u8),
    /// `?`: one byte of a component.
    AnyByte,
    /// `*`: any bytes of a component.
    Star,
    /// `**/`: any number of whole components.
    Globstar,
}

const SEPARATOR: Instruction = Instruction::Byte(b'/');
const ANY_COMPONENT: [Instruction; 2] = [Instruction::Star, SEPARATOR];

#[derive(Debug, PartialEq, Eq)]
pub struct Glob(Vec<Instruction>);

impl Glob {
    pub fn new(pattern: &[u8]) -> Self {
        let mut instructions = Vec::with_capacity(pattern.len() + 2);
        let mut last_has_wildcard = false;
        for component in
            pattern.split_str("/").filter(|component| !matches!(*component, b"" | b"."))
        {
            let start = instructions.len();
            compile_component(&mut instructions, component);
            last_has_wildcard = instructions[start..]
                .iter()
                .any(|instruction| !matches!(instruction, Instruction::Byte(_)));
        }
        if matches!(instructions.last(), None | Some(Instruction::Globstar)) {
            instructions.pop();
            instructions.extend(ANY_COMPONENT);
        }
        // `*/` matches only directories. A literal component may be a submodule, which is itself a
        // path.
        if last_has_wildcard && pattern.ends_with(b"/") {
            instructions.extend(ANY_COMPONENT);
        }
        Self(instructions)
    }

    /// Returns the glob with `**/` prepended.
    pub fn with_any_depth(mut self) -> Self {
        self.0.insert(0, Instruction::Globstar);
        self
    }

    /// Returns true if the glob matches `path` or an ancestor of it, after `normalize` is applied
    /// to each byte of `path`.
    ///
    /// Only the most recent `*` and `**` are backtracked: they can consume whatever an earlier one
    /// could.
    pub fn matches(&self, path: &[u8], normalize: impl Fn(u8) -> u8) -> bool {
        let get_byte =
            |path_index: usize| path.get(path_index).map_or(b'/', |&byte| normalize(byte));
        let mut instruction_index = 0;
        let mut path_index = 0;
        // The instruction and path indexes at which to retry the most recent `*` and `**`.
        let mut star_retry = None;
        let mut globstar_retry = None;
        while let Some(&instruction) = self.0.get(instruction_index) {
            if path_index > path.len() {
                return false;
            }
            instruction_index += 1;
            match instruction {
                Instruction::Star => star_retry = Some((instruction_index, path_index)),
                Instruction::Globstar => globstar_retry = Some((instruction_index, path_index)),
                Instruction::AnyByte if get_byte(path_index) != b'/' => path_index += 1,
                Instruction::Byte(byte) if byte == get_byte(path_index) => {
                    star_retry = star_retry.filter(|_| byte != b'/');
                    path_index += 1;
                }
                Instruction::AnyByte | Instruction::Byte(_) => {
                    star_retry =
                        star_retry.filter(|&(_, retry_index)| get_byte(retry_index) != b'/');
                    (instruction_index, path_index) =
                        if let Some((resume_index, retry_index)) = &mut star_retry {
                            *retry_index += 1;
                            (*resume_index, *retry_index)
                        } else if let Some((resume_index, retry_index)) = &mut globstar_retry
                            && let Some(length) = path[*retry_index..].find_byte(b'/')
                        {
                            *retry_index += length + 1;
                            (*resume_index, *retry_index)
                        } else {
                            return false;
                        };
                }
            }
        }
        true
    }

    /// Returns the bytes before the first wildcard.
    fn iter_literal_prefix(&self) -> impl Iterator<Item = u8> {
        self.0.iter().map_while(|instruction| match instruction {
            Instruction::Byte(byte) => Some(*byte),
            _ => None,
        })
    }

    /// Returns true if the literal prefixes of the components show that no path matches both globs.
    /// False is inconclusive.
    pub fn has_disjoint_prefix(&self, other: &Self) -> bool {
        // Before the first `**`, components with equal indexes are at equal depths.
        fn split_leading_components(glob: &Glob) -> impl Iterator<Item = &[Instruction]> {
            let components = glob.0.split_inclusive(|instruction| *instruction == SEPARATOR);
            components.take_while(|component| !component.contains(&Instruction::Globstar))
        }
        let has_mismatch = |(left, right): (&[Instruction], &[Instruction])| {
            let mut literal_pairs = left
                .iter()
                .zip(right)
                .take_while(|pair| matches!(pair, (Instruction::Byte(_), Instruction::Byte(_))));
            literal_pairs.any(|(left, right)| left != right)
        };
        split_leading_components(self).zip(split_leading_components(other)).any(has_mismatch)
    }

    /// Returns the whole literal components before the first wildcard, as a path.
    pub fn to_literal_prefix(&self) -> Vec<u8> {
        let mut prefix: Vec<u8> = self.iter_literal_prefix().collect();
        prefix.truncate(prefix.rfind_byte(b'/').unwrap_or(0));
        prefix
    }
}

fn compile_component(instructions: &mut Vec<Instruction>, component: &[u8]) {
    if component.len() > 1 && component.iter().all(|&byte| byte == b'*') {
        if instructions.last() != Some(&Instruction::Globstar) {
            instructions.push(Instruction::Globstar);
        }
        return;
    }
    let mut bytes = component.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'*' if instructions.last() == Some(&Instruction::Star) => {}
            b'*' => instructions.push(Instruction::Star),
            b'?' => instructions.push(Instruction::AnyByte),
            b'\\' => instructions.extend(bytes.next().map(Instruction::Byte)),
            _ => instructions.push(Instruction::Byte(byte)),
        }
    }
    instructions.push(SEPARATOR);
}
