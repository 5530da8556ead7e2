# shellcheck shell=bash
# For the examples' scripts: a mount over a temporary directory, which goes away with the script
# and after two minutes at the latest.
set -euo pipefail
export TZ=UTC

examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
command -v settlefs > /dev/null || PATH=$examples/../build/default:$PATH

# Leaves an empty directory in $logs.
make_scratch() {
    scratch=$(mktemp -d)
    logs=$scratch/logs
    daemon=
    mkdir "$logs"
    trap remove_scratch EXIT
}

# mount_scratch CONFIGURATION [TIME]: mounts over $logs, and goes there. A time makes it a rehearsal.
mount_scratch() {
    timeout --foreground 120 settlefs "$logs" "$logs" -f -c "$1" \
        -o "state=$scratch/state${2:+,clock=$2}" &
    daemon=$!
    until settlefs status "$logs" > /dev/null 2>&1; do
        kill -0 "$daemon" 2> /dev/null || exit 1
        sleep 0.02
    done
    cd "$logs"
}

remove_scratch() {
    trap - EXIT
    cd /
    if [ -n "$daemon" ] && kill "$daemon" 2> /dev/null; then wait "$daemon"; fi
    rm -rf --one-file-system "$scratch"
}
