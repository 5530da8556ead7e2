"""Real servers on loopback. Each ends with its test."""

import contextlib
import http.client
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from harness import PROJECT, need_program, run, stop, tree, wait_for


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def await_port(port, process):
    def listens():
        assert process.poll() is None, "the server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, 120)


class Nginx:
    def __init__(self, fs, logging):
        (self.port,), settings = free_ports(1), fs.base / "nginx.conf"
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        settings.write_text(
            f"""daemon off; worker_processes 2; pid {fs.base}/nginx.pid; events {{}}
            http {{ {"".join(f"{kind}_temp_path {fs.base}/{kind};" for kind in kinds)} {logging}
                server {{ listen 127.0.0.1:{self.port} reuseport; return 204; }} }}"""
        )
        self.process = fs.spawn(need_program("nginx"), "-c", settings, "-e", "stderr")
        await_port(self.port, self.process)

    def get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == 204


def services():
    if "SETTLEFS_SERVICES" not in os.environ:
        pytest.skip("this is run by: scripts/with-services scripts/test -m services")
    return Path(os.environ["SETTLEFS_SERVICES"])


class LocalStore:
    """An rclone remote on local disk. While it is stopped, a file stands in its way."""

    def __init__(self, owner):
        need_program("rclone")
        self.root, self.parked = owner.base / "store", owner.base / "parked"
        self.root.mkdir()
        self.env = {"RCLONE_CONFIG_STORE_TYPE": "local"}

    def destination(self, folder):
        return f"rclone:store:{self.root}/{folder}"

    def files(self, folder):
        return tree(self.root / folder)

    def stop(self):
        self.root.rename(self.parked)
        while not self.root.is_file():
            with contextlib.suppress(IsADirectoryError):
                run("rm", "-rf", self.root, status=None)
                self.root.touch()

    def start(self):
        self.root.unlink()
        self.parked.rename(self.root)


class Hdfs:
    """A NameNode and a DataNode, read back with Hadoop's own shell."""

    def __init__(self, owner):
        self.owner, self.home = owner, owner.base / "hadoop"
        self.env = {"PATH": f"{services()}/rclone/bin:{os.environ['PATH']}"}
        self.port, *others = free_ports(5)
        for name in ("hdfs", "datanode", "static"):
            (self.home / f"webapps/{name}/WEB-INF").mkdir(parents=True)
        addresses = [
            "namenode.http-address",
            "datanode.address",
            "datanode.ipc.address",
            "datanode.http.address",
        ]
        settings = {
            "fs.defaultFS": f"hdfs://127.0.0.1:{self.port}",
            "hadoop.tmp.dir": self.home / "data",
            "dfs.webhdfs.enabled": "false",
            "dfs.replication": 1,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            **{f"dfs.{key}": f"127.0.0.1:{port}" for key, port in zip(addresses, others)},
        }
        text = "".join(
            f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
        )
        for name in ("core-site.xml", "hdfs-site.xml"):
            (self.home / name).write_text(f"<configuration>{text}</configuration>")
        (jars,) = (services() / "hadoop").glob("**/pyspark/jars")
        self.java = [
            services() / "java/bin/java",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{self.home}:{jars}/*",
        ]
        run(*self.java, "org.apache.hadoop.hdfs.server.namenode.NameNode", "-format")
        self.start()

    def start(self):
        log = self.owner.open(self.home / "log")
        self.processes = [
            self.owner.spawn(
                *self.java, f"org.apache.hadoop.hdfs.server.{name}", stdout=log, stderr=log
            )
            for name in ("namenode.NameNode", "datanode.DataNode")
        ]
        await_port(self.port, self.processes[0])
        wait_for(
            lambda: self.shell("-put", "-f", self.home / "core-site.xml", "/probe").returncode == 0,
            120,
        )

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def shell(self, *words):
        return run(*self.java, "org.apache.hadoop.fs.FsShell", *words, status=None)

    def destination(self, folder):
        return f"hdfs://127.0.0.1:{self.port}/{folder}"

    def files(self, folder):
        copy = self.owner.base / "copy"
        run("rm", "-rf", copy)
        result = self.shell("-get", f"/{folder}", copy)
        assert result.returncode == 0 or "No such file" in result.stderr, result.stderr
        return tree(copy)


class Azurite:
    """Microsoft's emulator of the Blob API, which ADLS Gen2 accounts serve too."""

    KEY = "c2V0dGxlZnMgdGVzdCBrZXk="

    def __init__(self, owner):
        self.owner, (self.port,) = owner, free_ports(1)
        self.env = {
            "PATH": f"{services()}/rclone/bin:{os.environ['PATH']}",
            "RCLONE_AZUREBLOB_ENDPOINT": f"http://127.0.0.1:{self.port}/tests",
            "RCLONE_AZUREBLOB_KEY": self.KEY,
        }
        self.start()

    def start(self):
        self.process = self.owner.spawn(
            services() / "azurite/node_modules/.bin/azurite-blob",
            *["--blobHost", "127.0.0.1", "--blobPort", self.port, "--location", self.owner.base],
            *["--skipApiVersionCheck", "--disableTelemetry", "--silent"],
            env={"AZURITE_ACCOUNTS": f"tests:{self.KEY}"},
            stdout=subprocess.DEVNULL,
        )
        await_port(self.port, self.process)

    def stop(self):
        # It keeps its index in memory, so killing it would lose what it has acknowledged.
        stop(self.process)
        self.process.kill()

    def destination(self, folder):
        return f"abfss://logs@tests.dfs.core.windows.net/{folder}"

    def files(self, folder):
        copy = self.owner.base / "copy"
        run("rm", "-rf", copy)
        result = run(
            "rclone",
            "copy",
            f":azureblob,account=tests:logs/{folder}",
            copy,
            env=self.env,
            status=None,
        )
        assert result.returncode == 0 or re.search(
            "directory not found", result.stderr
        ), result.stderr
        return tree(copy)


class Rsyslog:
    """Writes each line that comes to its port into a file."""

    def __init__(self, fs, path):
        program, (port,) = Path(need_program("rsyslogd")), free_ports(1)
        (modules,) = program.parents[1].glob("lib/*/rsyslog/imtcp.so")
        settings = fs.base / "rsyslog.conf"
        settings.write_text(
            f"""module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")
            template(name="bare" type="string" string="%rawmsg%\\n")
            action(type="omfile" file="{path}" template="bare")"""
        )
        words = ["-n", "-f", settings, "-i", fs.base / "rsyslog.pid", "-M", modules.parent]
        self.port, self.process = port, fs.spawn(program, *words)
        await_port(port, self.process)


class Log4j2:
    """Logs lines with one appender, given as XML and named f."""

    def __init__(self, fs, appender):
        jars = ":".join(
            str(services() / f"log4j2/usr/share/java/log4j-{p}.jar") for p in ("api", "core")
        )
        settings = fs.base / "log4j2.xml"
        settings.write_text(
            f"""<Configuration><Appenders>{appender}</Appenders>
            <Loggers><Root level="info"><AppenderRef ref="f"/></Root></Loggers></Configuration>"""
        )
        self.process = fs.spawn(
            *[need_program("java"), "-cp", jars, f"-Dlog4j2.configurationFile={settings}"],
            PROJECT / "tests/tools/LogLines.java",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def log(self, line):
        self.process.stdin.write(line)
        assert self.process.stdout.readline() == b"logged\n"
