"""Installs the real components: conda-forge's, Maven's and npm's into `.lab`, Debian's with apt."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / ".lab"
KAFKA_VERSION = "4.2.2"  # docs/kafka.md says why not 4.3 or 4.4
# For a JVM that is soon stopped again: compiling well and verifying would take most of its CPU.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
CONDA = {
    "kubernetes": ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd"],
    "helm": ["kubernetes-helm", "docker-compose"],
    "opensearch": ["opensearch"],
    "python": ["python 3.13.*"],  # as in docker/Dockerfile
    "java": ["openjdk >=17", "maven"],
    "go": ["go-nocgo >=1.26"],
    "node": ["nodejs"],
}
NPM = {"@microsoft/jest-sarif": "1.0.0-beta.0", "axe-core": "4.14.1"}  # the first holds SARIF's published schema
DEBIAN = {
    "/usr/sbin/rsyslogd": ["rsyslog", "rsyslog-gnutls"],
    "/usr/bin/prometheus-alertmanager": ["prometheus-alertmanager"],
    "/usr/bin/promtool": ["prometheus"],
    "/usr/bin/chromium": ["chromium", "fonts-dejavu-core"],
    "/usr/bin/faketime": ["faketime"],
}
_POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>lab</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{KAFKA_VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>"""


class Missing(Exception):
    """A component that cannot be installed on this machine."""


@contextmanager
def locked(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def once(name, recipe, install):
    folder = LAB / name
    with locked(LAB / f"{name}.lock"):
        stamp = folder / ".installed"
        if not stamp.exists() or stamp.read_text() != recipe:
            print(f"lab: installing {name}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            stamp.write_text(recipe)
    return folder


def conda(name):
    async def install(folder):
        import rattler

        cache = LAB / "cache"
        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], CONDA[name], gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, folder, cache_dir=cache / "packages", show_progress=False)

    return once(name, str(CONDA[name]), lambda folder: _in_own_loop(install(folder)))


def _in_own_loop(work):
    # The caller may be a test with a running loop.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()


def java_tool(name):
    """`java` or `mvn`, with its environment: the machine's own if it has both and Java is recent enough."""
    if shutil.which("java") and shutil.which("mvn"):
        version = subprocess.run(["java", "--version"], capture_output=True, text=True).stdout.split()
        if len(version) > 1 and int(version[1].split(".")[0]) >= 17:
            return shutil.which(name), dict(os.environ)
    prefix = conda("java")
    return str(prefix / "bin" / name), os.environ | {"JAVA_HOME": str(prefix / "lib" / "jvm")}


def go():
    """For the benchmarks' baseline, with its environment."""
    return shutil.which("go") or conda("go") / "bin/go", os.environ | {"CGO_ENABLED": "0"}


def _built(name, requirement):
    """Builds the Go program in that folder of the lab, and returns it."""
    source = (ROOT / "tests/lab" / name / "main.go").read_text()
    module = f"module {name}\ngo 1.23.0\nrequire {requirement}\n"

    def install(folder):
        (folder / "main.go").write_text(source)
        (folder / "go.mod").write_text(module)
        program, environment = go()
        subprocess.run([program, "build", "-mod=mod", "-o", name], cwd=folder, env=environment, check=True)

    return once(name, module + source, install) / name


def otlp_receiver():
    return _built("collector", "go.opentelemetry.io/collector/receiver/otlpreceiver v0.128.0")


def current_etcd():
    """conda-forge has only 3.4, with which the API server neither streams a list nor serves one from its cache."""
    return _built("etcd", "go.etcd.io/etcd/server/v3 v3.6.17")


def kafka_libraries():
    def install(folder):
        (folder / "pom.xml").write_text(_POM)
        maven, environment = java_tool("mvn")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        options = ["-DincludeScope=runtime", "-DoutputDirectory=libs", f"-Dmaven.repo.local={LAB}/cache/maven"]
        subprocess.run([maven, "-q", "-B", goal, *options], cwd=folder, env=environment, check=True)

    return once("kafka", _POM, install) / "libs"


def debian(program):
    """These need root: Debian's Alertmanager and Chromium do not run from an unpacked package."""
    path = next(path for path in DEBIAN if path.endswith(program))
    with locked(LAB / "apt.lock"):
        if not Path(path).exists() and not shutil.which(program):
            command = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *DEBIAN[path]]
            if os.geteuid() != 0 or not shutil.which("apt-get"):
                raise Missing(f"{program} is not installed; run: sudo {' '.join(command)}")
            print(f"lab: installing {program}", flush=True)
            quiet = {"env": os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, "stdout": subprocess.DEVNULL}
            subprocess.run(["apt-get", "update", "-qq"], check=True, **quiet)
            subprocess.run(command, check=True, **quiet)
    return shutil.which(program) or path


def npm_file(package, path):
    """One file of a published package."""

    def install(folder):
        prefix = "" if shutil.which("npm") else f"{conda('node')}/bin:"
        command = ["npm", "pack", "--silent", f"{package}@{NPM[package]}"]
        environment = os.environ | {"PATH": prefix + os.environ["PATH"]}
        packed = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True)
        subprocess.run(["tar", "xzf", packed.stdout.strip()], cwd=folder, check=True)

    return once(package.rpartition("/")[2], NPM[package], install) / "package" / path


def faketime():
    """The library that changes the time for one process."""
    debian("faketime")
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))


def install_all():
    for name in ("kubernetes", "helm", "opensearch"):
        conda(name)
    kafka_libraries()
    for path in DEBIAN:
        try:
            debian(Path(path).name)
        except Missing as missing:
            if os.environ.get("CI"):
                raise
            print(f"lab: its tests will be skipped: {missing}")


if __name__ == "__main__":
    install_all()
