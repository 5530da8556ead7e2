"""Real services that log numbered lines, and the count of those lines in the archive."""

import collections
import json
import re

ARCHIVE = {"consumers": {"archive": {"consumer.destination": "rclone::local:/srv/archive"}}}
SINK = {
    **ARCHIVE,
    "sinks": {"nginx": {"sink.directory.template": "nginx/${YYYY()}", "sink.compression": "gzip"}},
}
LINE = "line-[a-z]+-[0-9]+"
IN_ARCHIVE = (
    "find /srv/archive -type f ! -path '*/_manifests/*' ! -name '_tmp_*' -exec zcat -f {} +"
)

# Each logs the lines from {0} to {1}.
LOGGERS = {
    "nginx": "curl -s 'http://127.0.0.1/line-nginx-[{0}-{1}]' > /dev/null",
    "sink": "curl -s 'http://127.0.0.1:8080/line-sink-[{0}-{1}]' > /dev/null",
    "apache": "curl -s 'http://127.0.0.1:81/?line-apache-[{0}-{1}]' > /dev/null",
    "syslog": "seq -f line-syslog-%g {0} {1} | logger -t numbered -p local0.info",
    "audit": "for n in $(seq {0} {1}); do auditctl -m line-audit-$n; done",
}


class Logs:
    def __init__(self, machine):
        self.machine = machine
        self.written = collections.Counter()

    def configure(self, instance, config):
        self.machine.run(f"cat > /etc/settlefs/{instance}.json << 'END'\n{json.dumps(config)}\nEND")

    def mount_sink(self, unit="settlefs@srv-log"):
        """Mounts /srv/log, and points nginx into its sink."""
        self.configure("srv-log", SINK)
        self.machine.run(
            f"""mkdir -p /srv/log
            systemctl enable --now {unit}
            echo 'server {{ listen 127.0.0.1:8080; access_log /srv/log/sink/nginx/access.log;
                            return 200; }}' > /etc/nginx/conf.d/sink.conf
            systemctl restart nginx"""
        )

    def write(self, *loggers, count=10):
        for name in loggers:
            self.machine.run(
                LOGGERS[name].format(self.written[name] + 1, self.written[name] + count)
            )
            self.written[name] += count

    def start_steady_writer(self, path):
        """It opens its log once, and ends at its first error."""
        self.machine.run(
            f"""mkfifo /run/stop
            exec 3>> {path} 4<> /run/stop
            (until read -rt 0.1 -u 4; do echo line-steady-$((++n)) >&3; done
             exec 3>&-; echo $n > /run/steady) 2> /run/steady-error &"""
        )

    def stop_steady_writer(self):
        self.machine.run("echo 1<> /run/stop")
        self.machine.wait_for("[ -s /run/steady ] || [ -s /run/steady-error ]")
        assert self.machine.run("cat /run/steady-error") == ""
        self.written["steady"] = int(self.machine.run("cat /run/steady"))

    def expected(self, *loggers):
        names = loggers or self.written
        return sorted(f"line-{name}-{n + 1}" for name in names for n in range(self.written[name]))

    def printed_by(self, script):
        return sorted(re.findall(LINE, self.machine.run(script)))

    def check_archive(self, mount, prefix=""):
        """Every line must be there once, when the mount owes the archive nothing."""
        expected = self.expected()
        self.machine.run(
            f"""{prefix} settlefs flush {mount}
            until [ $({IN_ARCHIVE} | grep -acE '{LINE}') -ge {len(expected)} ] &&
                  {prefix} settlefs status {mount} | grep -E '^archive +0 '
            do [ $SECONDS -lt 90 ] || {{ {prefix} settlefs status {mount}; exit 1; }}; sleep 1; done"""
        )
        assert expected and self.printed_by(f"{IN_ARCHIVE} | grep -aoE '{LINE}'") == expected

    def status(self, mount):
        return json.loads(self.machine.run(f"settlefs status --json {mount}"))
