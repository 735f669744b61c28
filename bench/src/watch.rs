//! What watches a job in the row `telemetry`: the application's recorder, Prometheus and an open page.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

pub fn install_recorder() -> PrometheusHandle {
    PrometheusBuilder::new().install_recorder().unwrap()
}

/// Asks every second, until the server has gone.
pub fn poll(address: SocketAddr) {
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            for path in ["/metrics", "/page/live", "/page/instances"] {
                let mut socket = TcpStream::connect(address)?;
                socket.write_all(
                    format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes(),
                )?;
                let answer = io::read_to_string(socket)?;
                if !answer.is_empty() && !answer.starts_with("HTTP/1.1 200") {
                    eprintln!("{path} gave: {answer}");
                    std::process::exit(1);
                }
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    });
}
