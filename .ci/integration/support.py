"""Processes, HTTP on loopback and scratch folders. Whatever is started or made here ends with this process."""
import atexit
import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
LIBRARY = ROOT / "cuda-pool-autoconfigure"
VERSION = ElementTree.parse(ROOT / "pom.xml").findtext("{*}version")
PATIENCE_SECONDS = 120
BUILD_SECONDS = 600

SCRATCH = Path(tempfile.mkdtemp(prefix="cuda-pool-ci-"))
atexit.register(shutil.rmtree, SCRATCH)
signal.signal(signal.SIGTERM, signal.default_int_handler)


def new_folder(name):
    return Path(tempfile.mkdtemp(prefix=name + "-", dir=SCRATCH))


def jdk(version):
    home = os.environ.get(f"JDK_{version}")
    if not home:
        raise AssertionError(f"JDK_{version} is not set. Run: source .ci/tools.sh && need_integration_tools")
    return Path(home)


def java(version, *arguments):
    """A command line for a JVM that starts quickly."""
    return [jdk(version) / "bin/java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *arguments]


def eventually(what, attempt):
    """The first true value that attempt() returns."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what}.")
        time.sleep(0.1)
    return result


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(self, command, cwd=None, **environment):
        self.command = " ".join(map(str, command))
        self.log = new_folder("process") / "output"
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(command, cwd=cwd or self.log.parent, env={**os.environ, **environment},
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        atexit.register(self.kill)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        if error:
            print(self.describe("was in use at a failure"))
        self.kill()

    def output(self):
        return self.log.read_text(errors="replace")

    def describe(self, event):
        return f"{self.command}\n{event}. Its output ends:\n{self.output()[-6000:]}"

    def await_line(self, pattern, nth=1):
        """The nth match of the pattern in the output."""
        def attempt():
            ended = self.process.poll() is not None
            matches = list(re.finditer(pattern, self.output()))
            if len(matches) < nth and ended:
                raise AssertionError(self.describe(f"ended before it printed {pattern}"))
            return matches[nth - 1:]

        return eventually(f"{pattern} from {self.command}", attempt)[0]

    def finish(self, *statuses, seconds=PATIENCE_SECONDS):
        """Waits for the program to end with one of the statuses, by default 0, and returns its output."""
        status = self.process.wait(seconds)
        if status not in (statuses or [0]):
            raise AssertionError(self.describe(f"ended with status {status}"))
        return self.output()

    def terminate(self):
        self.process.terminate()
        return self.finish(0, 128 + signal.SIGTERM)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def run(command, cwd=None, status=0, **environment):
    process = Process(command, cwd, **environment)
    try:
        return process.finish(status, seconds=BUILD_SECONDS)
    finally:
        process.kill()


def http(port, path, method="GET", body=None, accept="application/json", origin=None):
    """The status and the body of an answer from loopback."""
    headers = {"Accept": accept} | ({"Origin": origin} if origin else {})
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers, method=method)
    try:
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read()


@functools.cache
def fake_libcuda():
    """The folder of a libcuda.so.1 built from fake-libcuda.c. JNA wants every symbol, so the rest are refusals."""
    folder = new_folder("libcuda")
    mapping = next(LIBRARY.glob("src/main/**/LibCuda.java")).read_text()
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}(void) {{ return 801; }}\n"
                                           for name in re.findall(r"native int (cu\w+)", mapping)))
    run(["gcc", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1",
         HERE / "fake-libcuda.c", "rest.c"], folder)
    return folder


class FakeGpu:
    """The files through which a test watches and steers one process's fake libcuda."""

    def __init__(self):
        folder = new_folder("gpu")
        self.environment = {"LD_LIBRARY_PATH": str(fake_libcuda()), "FAKE_CUDA": str(folder)}
        self.hold, self.fault, self.totals = folder / "hold", folder / "fault", folder / "totals"

    def allocated_bytes(self):
        """The device memory in use after each allocation and each free."""
        return [int(line) for line in self.totals.read_text().split()]
