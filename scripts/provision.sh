# Functions that see to it that tests and benchmarks find what they need. Source this file.

have() { command -v "$1" >/dev/null; }
have_redis() { have redis-server || have valkey-server; }
have_postgres() { have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }
have_image() { have docker && { docker image inspect "$1" || timeout 120 docker pull "$1"; } >/dev/null 2>&1; }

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

# Tests that crash a server start their own even when FLOWX_TEST_*_URL name others.
provide_servers() {
  have_redis || have_image "${FLOWX_TEST_REDIS_IMAGE:-redis:7}" || install_package redis-server valkey redis
  have_postgres || have_image "${FLOWX_TEST_POSTGRES_IMAGE:-postgres:17}" || install_package postgresql postgresql-server postgresql@17
}

provide_browser() {
  [ -n "${FLOWX_TEST_CHROMIUM:-}" ] || have chromium || have chromium-browser || have google-chrome || install_package chromium chromium chromium
}
