//! Headless Chromium.

use std::path::Path;
use std::process::Command;

/// A browser that keeps its profile in this directory: `FLOWX_TEST_CHROMIUM`, or else an installed one.
pub fn chromium(profile: &Path) -> Command {
    let named = std::env::var_os("FLOWX_TEST_CHROMIUM").into_iter();
    let mut candidates =
        named.chain(["chromium", "chromium-browser", "google-chrome"].map(Into::into));
    let found = candidates.find(|name| {
        Command::new(name)
            .arg("--version")
            .output()
            .is_ok_and(|ran| ran.status.success())
    });
    let mut browser = Command::new(
        found
            .expect("this test needs Chromium; install it, or set FLOWX_TEST_CHROMIUM to its path"),
    );
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
    ]);
    browser
        .arg("--disable-dev-shm-usage")
        .arg(format!("--user-data-dir={}", profile.display()));
    browser
}
