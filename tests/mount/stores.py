"""Real stores on loopback. Each names its endpoint and keys, so rclone looks for none."""

import contextlib
import http.client
import http.server
import os
import re
import subprocess
import threading
import uuid

from harness import NOON, anonymous, need_program, run, stop, tree, wait_for
from servers import await_port, free_ports, services


def newer_rclone():
    return {"PATH": f"{services()}/rclone/bin:{os.environ['PATH']}"}


def write_hadoop_settings(folder, settings):
    text = "".join(
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
    )
    folder.mkdir(exist_ok=True)
    for name in ("core-site.xml", "hdfs-site.xml"):
        (folder / name).write_text(f"<configuration>{text}</configuration>")


class Remote:
    """A folder of its own in a store."""

    def __init__(self, fs, store):
        self.fs, self.store, self.folder = fs, store, uuid.uuid4().hex
        self.destination = store.destination(self.folder)

    def mount(self, config, clock=NOON, **env):
        config = {**config, "sink.destination": self.destination}
        return self.fs.mount(config, clock, env={**self.store.env, **env})

    def files(self):
        return self.store.files(self.folder)

    def output(self):
        return anonymous(self.files())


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

    def __init__(self, owner, kdc=None):
        self.owner, self.home, self.env = owner, owner.base / "hadoop", newer_rclone()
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
            **(kdc.hadoop_settings() if kdc else {}),
        }
        write_hadoop_settings(self.home, settings)
        self.shell_env = {"KRB5CCNAME": self.home / "ticket"}
        if kdc:
            kdc.log_in("logger", self.home / "ticket")
        (jars,) = (services() / "hadoop").glob("**/pyspark/jars")
        self.java = [
            services() / "java/bin/java",
            "-XX:TieredStopAtLevel=1",
            *([f"-Djava.security.krb5.conf={kdc.home}/krb5.conf"] if kdc else []),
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
        return run(
            *self.java, "org.apache.hadoop.fs.FsShell", *words, env=self.shell_env, status=None
        )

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
            **newer_rclone(),
            "RCLONE_AZUREBLOB_ENDPOINT": f"http://127.0.0.1:{self.port}/tests",
            "RCLONE_AZUREBLOB_KEY": self.KEY,
        }
        self.start()
        run("rclone", "mkdir", ":azureblob,account=tests:logs", env=self.env)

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


class Served:
    """A folder behind `rclone serve`. Clients go to `self.port`, which a proxy may take.
    It sees what is put underneath only in a directory that it has not listed since it started."""

    USER, program = "tests", "rclone"

    def __init__(self, owner):
        self.owner, self.root, self.password = owner, owner.base / "served", "first"
        (self.root / "logs").mkdir(parents=True)
        self.port = self.own_port = free_ports(1)[0]
        self.start()

    def options(self):
        return ["--user", self.USER, "--pass", self.password]

    def start(self):
        self.process = self.owner.spawn(
            *[self.program, "serve", self.KIND, self.root, f"--addr=127.0.0.1:{self.own_port}"],
            *[f"--cache-dir={self.owner.base}/cache", *self.options()],
            stderr=subprocess.DEVNULL,
        )
        await_port(self.own_port, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def settings(self):
        obscured = run("rclone", "obscure", self.password).stdout.strip()
        return {"type": self.KIND, "user": self.USER, "pass": obscured, **self.address()}

    @property
    def env(self):
        return {f"RCLONE_CONFIG_STORE_{key.upper()}": v for key, v in self.settings().items()}

    def destination(self, folder):
        return f"rclone:store:logs/{folder}"

    def files(self, folder):
        return tree(self.root / "logs" / folder)


class WebDav(Served):
    """With neither checksums nor times that can be set."""

    KIND = "webdav"

    def address(self):
        return {"url": f"http://127.0.0.1:{self.port}"}


class Sftp(Served):
    KIND = "sftp"

    def address(self):
        return {"host": "127.0.0.1", "port": self.port, "shell_type": "unix"}


class S3(Served):
    KIND = "s3"
    program = property(lambda self: services() / "rclone/bin/rclone")

    def options(self):
        return [f"--auth-key={self.USER},{self.password}"]

    @property
    def env(self):
        return {
            "RCLONE_S3_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "RCLONE_S3_ACCESS_KEY_ID": self.USER,
            "RCLONE_S3_SECRET_ACCESS_KEY": self.password,
        }

    def destination(self, folder):
        return f"s3://logs/{folder}"


class Proxy(http.server.ThreadingHTTPServer):
    """Stands before a store. `tamper` may change a request, or answer it with a status; `answered`
    gives the status that the client sees."""

    def __init__(self, fs, store):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, store.port, self.requests = store.port, self.server_port, []
        self.tamper, self.answered = lambda request: None, lambda request, status: status
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        fs.opened.append(self)

    def close(self):
        self.shutdown()
        self.server_close()


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        status, headers, body = self.server.tamper(self), [], b""
        if not status:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            with contextlib.closing(upstream):
                upstream.request(self.command, self.path, self.body, dict(self.headers))
                reply = upstream.getresponse()
                headers, body = reply.getheaders(), reply.read()
            status = self.server.answered(self, reply.status)
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = do_MOVE = do_MKCOL = do_PROPFIND = relay

    def log_message(self, *_):
        pass


class Kdc:
    """MIT's, for one realm, with keys for the NameNode and for a user."""

    def __init__(self, owner):
        self.home, (port,) = owner.base / "kerberos", free_ports(1)
        self.home.mkdir()
        self.keys, self.programs = self.home / "keytab", services() / "krb5"
        (self.home / "krb5.conf").write_text(
            f"""[libdefaults]
            default_realm = TESTS
            dns_lookup_kdc = false
            dns_lookup_realm = false
            dns_canonicalize_hostname = false
            rdns = false
            udp_preference_limit = 1
            [kdcdefaults]
            kdc_listen = 127.0.0.1:{port}
            kdc_tcp_listen = 127.0.0.1:{port}
            [realms]
            TESTS = {{
            kdc = 127.0.0.1:{port}
            database_name = {self.home}/database
            key_stash_file = {self.home}/stash
            supported_enctypes = aes128-cts-hmac-sha1-96:normal
            }}
            """.replace(
                "            ", ""
            )
        )
        self.env = dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], self.home / "krb5.conf")
        self.run("sbin/kdb5_util", "create", "-s", "-P", "tests")
        for name in ("hdfs/localhost", "logger"):
            self.run("sbin/kadmin.local", "addprinc", "-randkey", name)
            self.run("sbin/kadmin.local", "ktadd", "-k", self.keys, name)
        server = owner.spawn(
            self.programs / "sbin/krb5kdc", "-n", env=self.env, stderr=subprocess.DEVNULL
        )
        await_port(port, server)

    def run(self, program, *words):
        run(self.programs / program, *words, env=self.env)

    def log_in(self, name, cache, lifetime="1h"):
        self.run("bin/kinit", "-l", lifetime, "-c", cache, "-k", "-t", self.keys, name)

    def hadoop_settings(self):
        return {
            "hadoop.security.authentication": "kerberos",
            "dfs.block.access.token.enable": "true",
            "ignore.secure.ports.for.testing": "true",
            "dfs.permissions.enabled": "false",
            **{f"dfs.{node}.keytab.file": self.keys for node in ("namenode", "datanode")},
            **{
                f"dfs.{n}.kerberos.principal": "hdfs/localhost@TESTS"
                for n in ("namenode", "datanode")
            },
        }
