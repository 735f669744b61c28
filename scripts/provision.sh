# Functions that see to it that tests and benchmarks find what they need. Source this file.

have() { command -v "$1" >/dev/null; }
have_redis() { have redis-server || have valkey-server; }
have_postgres() { have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# install DEBIAN_PACKAGE FEDORA_PACKAGE HOMEBREW_PACKAGE
install_package() {
  echo "Installing $1." >&2
  if have apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
  elif have dnf; then
    as_root dnf install -y -q "$2"
  elif have brew; then
    brew install "$3"
    PATH="$(brew --prefix)/opt/$3/bin:$PATH"
  else
    echo "No known package manager is here. Install $1, and run this again." >&2
    return 1
  fi
}

# Clusters, sentinels, standbys and servers with TLS start from installed binaries, even when
# FLOWX_TEST_*_URL name other servers.
provide_servers() {
  have_redis || install_package redis-server valkey redis
  have_postgres || install_package postgresql postgresql-server postgresql@17
  have openssl || install_package openssl openssl openssl
}

# The Kafka connector compiles librdkafka, which links to OpenSSL and zlib.
provide_build_tools() {
  have make || install_package make make make
  have c++ || install_package g++ gcc-c++ gcc
  have pkg-config || install_package pkg-config pkgconf pkgconf
  pkg-config --exists openssl || install_package libssl-dev openssl-devel openssl
  pkg-config --exists zlib || install_package zlib1g-dev zlib-devel zlib
}

provide_python() {
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python3 python
}

provide_kafka() {
  have java || install_package default-jre-headless java-latest-openjdk-headless openjdk
  have mvn || install_package maven maven maven
  scripts/kafka --fetch
}

is_recent_pgbouncer() {
  "$1" --version 2>/dev/null | awk -F '[ .]' 'NR == 1 { recent = $2 > 1 || $3 >= 21 } END { exit !recent }'
}

# Builds Debian 13's source package, from the mirror that this machine already uses, and changes no apt setting.
build_pgbouncer() (
  for package in gcc libc6-dev make pkg-config libevent-dev libssl-dev; do
    dpkg -s "$package" >/dev/null 2>&1 || install_package "$package"
  done
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || { echo 'No Debian mirror is known. Set FLOWX_TEST_PGBOUNCER to PgBouncer 1.21 or later.' >&2; exit 1; }
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  mkdir -p lists/partial parts
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/parts"
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" source --download-only pgbouncer
  tar -xf pgbouncer_*.orig.tar.* --strip-components=1
  { ./configure --without-cares && make -j2 pgbouncer; } >build.log 2>&1 || { tail -n 20 build.log >&2; exit 1; }
  install -D pgbouncer "$1"
)

# Debian 12 packages 1.18, which cannot pool prepared statements.
provide_pgbouncer() {
  local built=$PWD/target/tools/pgbouncer candidate
  for candidate in "${FLOWX_TEST_PGBOUNCER:-}" "$(command -v pgbouncer)" /usr/sbin/pgbouncer "$built"; do
    if is_recent_pgbouncer "$candidate"; then
      export FLOWX_TEST_PGBOUNCER=$candidate
      return
    fi
  done
  have apt-get || { echo 'Install PgBouncer 1.21 or later, and run this again.' >&2; return 1; }
  echo 'Building PgBouncer.' >&2
  build_pgbouncer "$built"
  export FLOWX_TEST_PGBOUNCER=$built
}

provide_browser() {
  [ -n "${FLOWX_TEST_CHROMIUM:-}" ] || have chromium || have chromium-browser || have google-chrome || install_package chromium chromium chromium
}
