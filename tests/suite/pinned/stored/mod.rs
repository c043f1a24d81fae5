//! The formats that the binary stores in the database, in git and on disk.

mod columns;
mod digests;
mod files;
mod variants;

use rusqlite::Connection;

use crate::support::env::TestEnv;

fn open_database(env: &TestEnv) -> Connection {
    Connection::open(env.repo.join(".git/team/state.db")).unwrap()
}

/// Returns the first column of each row of `query`.
fn query_strings(database: &Connection, query: &str) -> Vec<String> {
    let mut statement = database.prepare(query).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
