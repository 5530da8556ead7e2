"""Runs the commands of docs/guide.md as they stand, on a machine of their own."""

import gzip
import re

from harness import PROJECT, need_program, need_root, run, tree

# No systemd runs here. This one starts what the real unit says, and waits as for Type=notify.
MACHINE = r"""
mkdir upper work archive
mount -t overlay -o "lowerdir=/etc,upperdir=$PWD/upper,workdir=$PWD/work" overlay /etc
for directory in /srv /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $directory; done
mkdir -p /srv/archive /var/lib/nginx /var/log/nginx /etc/nginx/conf.d
mount --bind archive /srv/archive
ip link set lo up
echo 'pid /srv/pid; events {} http { include conf.d/*.conf; }' > /etc/nginx/nginx.conf
unit() { sed -n "s|@bindir@/||; s|%f|/srv/log|g; s|%i|srv-log|; s|^$1=||p" "$UNIT"; }
await() { for _ in $(seq 3000); do eval "$1" && return; command sleep 0.01; done; false; }
systemctl() {
    case $* in
    "enable --now settlefs@srv-log")
        $(unit ExecStart) &
        await 'settlefs status /srv/log &> /dev/null' ;;
    "reload settlefs@srv-log") $(unit ExecReload) ;;
    "restart nginx") nginx ;;
    *) [ "$*" = daemon-reload ] ;;
    esac
}
# Each pause of the guide is a wait for what it is there for.
awaited=('grep -qs first /srv/log/current/access.log' 'settlefs status /srv/log | grep -q "^archive *0"')
sleep() { await "${awaited[0]}"; awaited=("${awaited[@]:1}"); }
"""

WITH_LESS_PATIENCE = """
sed -i s/14d/1s/ /etc/settlefs/srv-log.json
settlefs reload /srv/log
await '[ -z "$(find /srv/log/nginx -type f)" ]'
"""


def test_the_guide(fs):
    need_root()
    for program in ("nginx", "curl", "rclone", "ip"):
        need_program(program)
    blocks = re.findall("```sh\n(.*?)```", (PROJECT / "docs/guide.md").read_text(), re.DOTALL)
    script = MACHINE + "".join(blocks) + WITH_LESS_PATIENCE
    namespaces = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    env = {"UNIT": PROJECT / "system/settlefs@.service.in", "no_proxy": "127.0.0.1"}
    shown = run(*namespaces, "bash", "-ec", script, cwd=fs.base, env=env).stdout
    ((name, data),) = tree(fs.base / "archive").items()
    assert re.fullmatch(r"nginx/[-\d]+/\d\d/access_.*\.log\.gz", name)
    assert gzip.decompress(data).decode() in shown and b"GET /first" in gzip.decompress(data)
    assert f"/srv/archive/{name}" in shown and "COMPLETED" in shown
