//! Measures wall time, CPU time and peak memory of processes, including their children.

use std::io::{Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::env::TestDirectory;

#[derive(Debug, Clone, Copy, Default)]
pub struct Measurement {
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The peak resident memory of the largest single process.
    pub peak_memory_kib: u64,
}

/// Combines sequential measurements: times are added, and peak memory is the maximum.
impl std::iter::Sum for Measurement {
    fn sum<I: Iterator<Item = Self>>(measurements: I) -> Self {
        measurements.fold(Self::default(), |sum, measurement| Self {
            wall_time: sum.wall_time + measurement.wall_time,
            cpu_time: sum.cpu_time + measurement.cpu_time,
            peak_memory_kib: sum.peak_memory_kib.max(measurement.peak_memory_kib),
        })
    }
}

impl Measurement {
    pub fn median(measurements: impl IntoIterator<Item = Self>) -> Self {
        let mut measurements = Vec::from_iter(measurements);
        measurements.sort_by_key(|measurement| measurement.wall_time);
        measurements[measurements.len() / 2]
    }

    /// Formats the ratio of this wall time to that of `baseline`.
    pub fn format_ratio(self, baseline: Self) -> String {
        let ratio = self.wall_time.div_duration_f64(baseline.wall_time);
        format!("{ratio:.*}x", usize::from(ratio < 20.0))
    }
}

impl std::fmt::Display for Measurement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} ({} CPU, {} MB)",
            format_duration(self.wall_time),
            format_duration(self.cpu_time),
            self.peak_memory_kib / 1024
        )
    }
}

pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds => format!("{:.*} ms", usize::from(seconds < 0.01), seconds * 1000.0),
    }
}

impl TestDirectory<'_> {
    /// Runs `command_line`, asserts that its exit code is in `expected_codes`, and returns the
    /// measurement and stdout.
    #[track_caller]
    pub fn measure_with_output(
        &self,
        command_line: &str,
        expected_codes: &[i32],
    ) -> (Measurement, String) {
        let arguments = shlex::split(command_line).unwrap();
        measure_command(self.build_command(&arguments[0]).args(&arguments[1..]), expected_codes)
    }

    #[track_caller]
    pub fn measure_line(&self, command_line: &str) -> Measurement {
        self.measure_with_output(command_line, &[0]).0
    }
}

#[track_caller]
pub fn measure_command(command: &mut Command, expected_codes: &[i32]) -> (Measurement, String) {
    // Capture to files, because a background process would keep a pipe open.
    let mut output_files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command
        .stdout(output_files[0].try_clone().unwrap())
        .stderr(output_files[1].try_clone().unwrap());
    let start_time = Instant::now();
    let (exit_code, usage) = wait_with_usage(command.spawn().unwrap());
    let wall_time = start_time.elapsed();
    let [stdout, stderr] = output_files.each_mut().map(|file| {
        let mut bytes = Vec::new();
        // A child's peak memory starts at this process's peak, so read at most 1 MiB.
        file.rewind().and_then(|()| file.take(1 << 20).read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(
        expected_codes.contains(&exit_code),
        "{command:?} exited with {exit_code}:\n{stdout}{stderr}"
    );
    let to_duration = |timeval: libc::timeval| {
        Duration::new(timeval.tv_sec as u64, timeval.tv_usec as u32 * 1000)
    };
    let cpu_time = to_duration(usage.ru_utime) + to_duration(usage.ru_stime);
    (Measurement { wall_time, cpu_time, peak_memory_kib: usage.ru_maxrss as u64 }, stdout)
}

#[allow(unsafe_code, reason = "std does not report a child's resource usage")]
fn wait_with_usage(child: std::process::Child) -> (i32, libc::rusage) {
    // SAFETY: a zeroed `rusage` is valid, and both pointers outlive the call.
    unsafe {
        let mut status = 0;
        let mut usage = std::mem::zeroed();
        assert!(libc::wait4(child.id() as i32, &mut status, 0, &mut usage) > 0);
        (if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { -1 }, usage)
    }
}

/// Returns the median measurement of each job. Jobs are interleaved so that noise affects them
/// equally. The first round warms the caches and is discarded; slow jobs get fewer rounds.
pub fn measure_interleaved<const N: usize>(
    jobs: [&dyn Fn() -> Measurement; N],
) -> [Measurement; N] {
    let warmup: Measurement = jobs.iter().map(|job| job()).sum();
    let round_count =
        Duration::from_secs(1).div_duration_f64(warmup.wall_time).clamp(3.0, 201.0) as usize;
    let rounds: Vec<_> = (0..round_count).map(|_| jobs.map(|job| job())).collect();
    std::array::from_fn(|index| Measurement::median(rounds.iter().map(|round| round[index])))
}

/// Waits until the CPUs are at least 90% idle, so that background processes do not affect the next
/// measurement. Prints a warning on timeout.
pub fn wait_for_idle_cpu() {
    let start_time = Instant::now();
    let read_cpu_ticks = || {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let ticks: Vec<u64> =
            stat.split_whitespace().skip(1).take(7).flat_map(str::parse).collect();
        Some((ticks[3], ticks.iter().sum::<u64>()))
    };
    rustix::fs::sync();
    while let Some((idle_before, total_before)) = read_cpu_ticks() {
        std::thread::sleep(Duration::from_millis(300));
        let (idle_after, total_after) = read_cpu_ticks().unwrap();
        if (idle_after - idle_before) * 10 >= (total_after - total_before) * 9 {
            return;
        }
        if start_time.elapsed() > get_idle_timeout() {
            return eprintln!(
                "warning: timed out waiting for idle CPUs; measurements are unreliable"
            );
        }
    }
}

fn get_idle_timeout() -> Duration {
    let seconds = std::env::var("BENCH_TIMEOUT").ok().and_then(|value| value.parse().ok());
    Duration::from_secs(seconds.unwrap_or(60))
}
