# Functions that build images from this machine's own files, so that nothing is pulled. For Debian and
# its relatives. Source this file.

# copy_programs ROOT PROGRAM... copies programs, and the libraries that they load.
copy_programs() {
  local root=$1
  shift
  {
    printf '%s\n' "$@"
    ldd "$@" | awk '$2 == "=>" { print $3 } $1 ~ /^\// && $2 ~ /^\(/ { print $1 }'
  } | sort -u | xargs cp --dereference --parents --target-directory "$root"
  chmod 755 "$root"
}

# import_image ROOT NAME INSTRUCTION...
import_image() {
  local root=$1 name=$2
  shift 2
  tar -C "$root" -c . | docker import "${@/#/--change=}" - "$name" >/dev/null
}

# server_images REDIS_NAME POSTGRES_NAME
server_images() (
  root=$(mktemp -d)
  trap 'rm -rf "$root"' EXIT
  bin=$(find /usr/lib/postgresql -name initdb -printf '%h\n' | sort -V | tail -n 1)
  redis=$(command -v redis-server)
  copy_programs "$root" /bin/sh "$redis" "$bin/initdb" "$bin/postgres" "$bin/psql"
  cp --recursive --dereference --parents "$(dirname "$bin")/lib" /usr/share/postgresql /usr/share/zoneinfo "$root" 2>/dev/null || true
  mkdir -p "$root/etc" "$root/data" "$root/var/run/postgresql"
  echo 'postgres:x:999:999::/data:/bin/sh' >"$root/etc/passwd"
  chmod 777 "$root/data" "$root/var/run/postgresql"
  cat >"$root/start-postgres" <<SCRIPT
echo "\$POSTGRES_PASSWORD" >/data/password
initdb -D /data/db --auth-local=trust --auth-host=password --pwfile=/data/password --encoding=UTF8 --no-sync
echo 'host all all all password' >>/data/db/pg_hba.conf
exec postgres -D /data/db -h '*'
SCRIPT

  both=('USER 999' 'WORKDIR /data' "ENV PATH=$bin:$(dirname "$redis"):/bin")
  import_image "$root" "$1" "${both[@]}" 'EXPOSE 6379' 'CMD ["redis-server", "--protected-mode", "no", "--save", ""]'
  import_image "$root" "$2" "${both[@]}" 'EXPOSE 5432' 'CMD ["/bin/sh", "/start-postgres"]'
)
