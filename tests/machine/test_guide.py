"""The commands of docs/guide.md, as they stand."""

import re

import pytest

from machine import PROJECT


def follow_the_guide(machine):
    blocks = re.findall("```sh\n(.*?)```", (PROJECT / "docs/guide.md").read_text(), re.DOTALL)
    return machine.run("".join(blocks))


@pytest.mark.quick
def test_the_guide(machine, logs):
    shown = follow_the_guide(machine)
    assert shown.count("GET /first") == 2 and "1 files restored" in shown
    logs.write("sink")
    logs.check_archive("/srv/log")
    for name in machine.run("find /srv/archive/srv-log/nginx -type f").split():
        assert re.fullmatch(r"/srv/archive/srv-log/nginx/[-\d]+/\d\d/access_.*\.log\.gz", name)

    machine.run("sed -i s/14d/1s/ /etc/settlefs/srv-log.json; settlefs reload /srv/log")
    machine.wait_for('[ -z "$(find /srv/log/nginx -type f)" ]')
    logs.check_archive("/srv/log")


def test_a_typo_in_the_configuration_does_not_stop_nginx(machine, logs):
    follow_the_guide(machine)
    logs.write("sink")
    machine.run(
        """sed -i s/retention.keep/retention.kep/ /etc/settlefs/srv-log.json
        systemctl stop nginx 'settlefs*'
        systemctl start nginx
        systemctl start settlefs@srv-log && exit 1
        journalctl -u settlefs@srv-log | grep retention.kep"""
    )
    logs.write("sink")
    machine.run(
        """sed -i s/retention.kep/retention.keep/ /etc/settlefs/srv-log.json
        systemctl start settlefs@srv-log"""
    )
    logs.write("sink")
    logs.check_archive("/srv/log")
