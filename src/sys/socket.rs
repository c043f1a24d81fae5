//! A Unix socket on which a job sends one request per connection to the process that started it.
//!
//! The socket is in a directory that the job cannot write, so the job cannot replace it. The
//! request size, the read time and the number of concurrent connections are all bounded.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::process::job::TempDirectory;

const MAX_REQUEST_BYTES: u64 = 2 << 20;
const MAX_CONNECTION_COUNT: usize = 32;
const IO_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    _directory: TempDirectory,
}

/// An accepted connection whose client is waiting for a response.
pub struct Connection(UnixStream);

impl Socket {
    pub fn open() -> Result<Self> {
        let directory = TempDirectory::new()?;
        let path = directory.path().join("sock");
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok(Self { listener, path, _directory: directory })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Serves connections while `operation` runs, each on its own thread with a clone of `handler`.
    /// Returns after every handler has finished.
    pub fn serve<T>(
        &self,
        handler: impl FnOnce(Connection) + Clone + Send,
        operation: impl FnOnce() -> T,
    ) -> Result<T> {
        let (shutdown_reader, shutdown_writer) = io::pipe()?;
        let connection_count = &AtomicUsize::new(0);
        Ok(thread::scope(|scope| {
            scope.spawn(move || {
                while let Some(stream) = self.accept(&shutdown_reader) {
                    if connection_count.load(Ordering::SeqCst) < MAX_CONNECTION_COUNT {
                        connection_count.fetch_add(1, Ordering::SeqCst);
                        let handler = handler.clone();
                        scope.spawn(move || {
                            handler(Connection(stream));
                            connection_count.fetch_sub(1, Ordering::SeqCst);
                        });
                    }
                }
            });
            // Dropping the writer, also during a panic, ends the accept loop.
            let _shutdown_writer = shutdown_writer;
            operation()
        }))
    }

    /// Accepts the next connection. Returns `None` once the pipe of `shutdown_reader` is closed.
    fn accept(&self, shutdown_reader: &impl AsFd) -> Option<UnixStream> {
        loop {
            let mut sources = [self.listener.as_fd(), shutdown_reader.as_fd()]
                .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
            let _ = poll(&mut sources, None);
            match sources.map(|source| !source.revents().is_empty()) {
                [_, true] => return None,
                [true, _] => match self.listener.accept() {
                    Ok((stream, _)) => return Some(stream),
                    // Running out of file descriptors is transient, so retry.
                    Err(_) => thread::sleep(Duration::from_millis(50)),
                },
                _ => {}
            }
        }
    }
}

impl Connection {
    pub fn read_request<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.set_read_timeout(Some(IO_TIMEOUT))?;
        let mut line = Vec::new();
        BufReader::new((&self.0).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line)?;
        serde_json::from_slice(&line).context("cannot parse the request")
    }

    /// Returns true if the client disconnects within `timeout`.
    pub fn wait_for_disconnect(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        // The client sends nothing after its request, so a readable socket means end of file.
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))
            .is_ok_and(|ready_count| ready_count > 0)
    }

    pub fn send_response(self, response: &impl Serialize) {
        let _ = self.0.set_write_timeout(Some(IO_TIMEOUT));
        let _ = write_message(&self.0, response);
    }
}

/// Sends `request` to `socket_path` and waits for the response, with no timeout.
pub fn send_request<T: DeserializeOwned>(
    socket_path: &Path,
    request: &impl Serialize,
) -> Result<T> {
    let stream = UnixStream::connect(socket_path)?;
    write_message(&stream, request)?;
    let mut line = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).context("the session server sent no valid response")
}

fn write_message(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(stream.write_all(&line)?)
}
