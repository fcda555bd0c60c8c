//! Waiting for conditions.

use std::time::{Duration, Instant};

/// Generous, because nodes share two cores. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `probe` gives a value. Its last error explains a timeout.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    let patience = std::env::var("E2E_PATIENCE")
        .map_or(PATIENCE, |seconds| Duration::from_secs(seconds.parse().expect("E2E_PATIENCE")));
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) if started.elapsed() > patience => {
                panic!("timed out waiting for {what}; last saw:\n{last}")
            }
            Err(_) => std::thread::sleep(
                (started.elapsed() / 8).clamp(Duration::from_millis(40), Duration::from_secs(1)),
            ),
        }
    }
}
