//! The current activity of each strand, for other processes to display.
//!
//! It changes with every tool call and needs no history, so it is the first line of a small file
//! that is overwritten in place, not a database row. The file remains if its writer is killed, so
//! it is valid only while the strand's lock is held.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use super::Store;
use crate::model::strand::name::StrandName;
use crate::text;

const MAX_TEXT_WIDTH: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StrandActivity {
    pub text: String,
    /// The time at which the activity started, in Unix seconds.
    pub start_time: i64,
}

impl Store {
    fn get_activity_path(&self, name: &StrandName) -> PathBuf {
        self.directory.join("activity").join(name.as_str())
    }

    /// Sets the activity of the strand `name`. An empty `text` clears it.
    pub fn set_activity(&self, name: &StrandName, text: &str) -> io::Result<()> {
        let path = self.get_activity_path(name);
        let open_file = || File::options().create(true).write(true).truncate(false).open(&path);
        let file = open_file().or_else(|_| {
            fs::create_dir_all(self.directory.join("activity"))?;
            open_file()
        })?;
        file.write_all_at(
            format!("{}\n", text::truncate_to_line(text, MAX_TEXT_WIDTH)).as_bytes(),
            0,
        )
    }

    pub fn read_activity(&self, name: &StrandName) -> Option<StrandActivity> {
        let file = File::open(self.get_activity_path(name)).ok()?;
        let start_time = file.metadata().ok()?.mtime();
        let text = BufReader::new(file).lines().next()?.ok()?;
        (!text.is_empty()).then_some(StrandActivity { text, start_time })
    }
}
