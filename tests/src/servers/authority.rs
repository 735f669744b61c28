//! A private certificate authority for a test, by the `openssl` command.

use std::process::Command;

use tempfile::TempDir;

/// A new authority, with a server's certificate for `localhost` and `127.0.0.1`, and one for the user `client`.
pub struct TestAuthority(TempDir);

impl TestAuthority {
    /// Makes the keys and certificates.
    pub fn create() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let openssl = |words: String| {
            let run = Command::new("openssl")
                .args(words.split(' '))
                .current_dir(&directory)
                .output();
            let run = run.expect("no openssl: run scripts/test, which installs it");
            assert!(
                run.status.success(),
                "{}",
                String::from_utf8_lossy(&run.stderr)
            );
        };
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        write("leaf.cnf", "subjectAltName = DNS:localhost, IP:127.0.0.1\n");
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        let issuer = super::unique();
        openssl(format!(
            "req -x509 {key} -keyout ca.key -out ca.pem -days 2 -subj /CN={issuer}"
        ));
        for (serial, name) in [(1, "server"), (2, "client")] {
            openssl(format!(
                "req {key} -keyout {name}.key -out {name}.csr -subj /CN={name}"
            ));
            openssl(format!(
                "x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -set_serial {serial} -days 2 -extfile leaf.cnf -out {name}.pem"
            ));
        }
        Self(directory)
    }

    /// The path of `ca.pem`, `server.pem`, `server.key`, `client.pem` or `client.key`.
    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }
}
