"""Compares PyTorch on the pool with PyTorch on its own allocator: compare.py [--only=PARTS] [--rounds=N]

Three processes take turns on the GPU: "pool"; "own", with PyTorch's allocator beside an idle JVM, as in any Java
service; and "bare", with no JVM. A part that fails does not stop the others; a process that dies is started again.
"""
import argparse
import importlib.util
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

# A host's speed drifts within a second, so the rounds are short and many.
STEPS = {"bert": 2, "generate": 1, "resnet": 3}
CHECKS = {"out_of_memory": "torch.OutOfMemoryError, and work goes on", "empty_cache": "the memory goes back",
          "restart": "new pools serve, and old tensors stay valid", "capture": "refused, and work goes on"}
PARTS = [*STEPS, "record_stream", "pair", *CHECKS, "exit"]
PATIENCE_SECONDS = 75
START = time.monotonic()
missed = []


def report(name, figure, target=None, met=True):
    verdict = f"  [target: {target}] {'ok' if met else 'MISSED'}" if target else ""
    print(f"{time.monotonic() - START:4.0f} s  {name}: {figure}{verdict}", flush=True)
    if not met:
        missed.append(name)


def serve(connection):
    import worker
    worker.serve(connection)


class Side:

    def __init__(self, name):
        self.name, self.process, self.connection, self.ready = name, None, None, False

    def launch(self):
        if not (self.process and self.process.is_alive()):
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process, self.ready = context.Process(target=serve, args=(theirs,), daemon=True), False
            self.process.start()
            theirs.close()
            self.connection.send(("start", (self.name,)))

    def send(self, name, *arguments):
        self.launch()
        if not self.ready:
            try:
                host, backend = self.receive()
            except RuntimeError:
                self.stop()
                raise
            self.ready = True
            report(self.name, f"{host}, allocator {backend}")
        self.connection.send((name, arguments))

    def receive(self):
        try:
            if not self.connection.poll(PATIENCE_SECONDS):
                raise TimeoutError
            value, failure = self.connection.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise RuntimeError(f"The process hung or died, with status {self.process.exitcode}") from error
        if failure:
            raise RuntimeError(failure)
        return value

    def __call__(self, name, *arguments):
        self.send(name, *arguments)
        return self.receive()

    def stop(self):
        self.process.kill()
        self.process.join()


def speed(ours, theirs, steps):
    ratios = sorted(b / a for a, b in zip(ours, theirs))
    median, low, high = statistics.median(ratios), ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
    return median, (f"{median:.3f} (middle half of the rounds {low:.2f} to {high:.2f}; {sum(theirs) / sum(ours):.3f} "
                    f"by total time; {statistics.median(ours) / steps * 1e3:.1f} ms a step)")


def compare(name, own, bare, pool, rounds):
    sides = own, bare, pool
    results, seconds = {}, {side: [] for side in sides}
    try:
        for side in sides:
            side.send("load", name)
        for side in sides:
            results[side] = side.receive()[1]
    except RuntimeError:
        # Another's answer may still be on its way.
        for side in sides:
            side.stop()
        raise
    for number, order in zip(range(1, rounds + 1), itertools.cycle(itertools.permutations(sides))):
        for side in order:
            taken, values = side("round", number, STEPS[name])
            seconds[side].append(taken)
            results[side] += values
    pairs = list(zip(results[own], results[pool]))
    differing = [abs(a - b) / max(abs(a), 1e-30) for a, b in pairs if a != b]
    report(f"{name} results", f"{len(differing)} of {len(pairs)} differ, by at most {max(differing, default=0):.1e}",
           "0 differ", not differing)
    ratio, figure = speed(seconds[pool], seconds[own], STEPS[name])
    report(f"{name} speed / own allocator's", figure, "at least 0.97", ratio >= 0.97)
    report(f"{name} speed / that with no JVM", speed(seconds[pool], seconds[bare], STEPS[name])[1])
    (reserved, used), (their_reserved, their_used) = pool("peaks"), own("peaks")
    report(f"{name} reserved / used", f"{reserved / used:.3f} ({reserved >> 20} / {used >> 20} MiB; PyTorch's "
           f"{their_reserved / their_used:.3f}, {their_reserved >> 20} MiB)", "at most 1.05", reserved <= 1.05 * used)


def build_pairs(library):
    torch = Path(importlib.util.find_spec("torch").submodule_search_locations[0])
    cuda = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return subprocess.Popen(["g++", "-O2", "-std=c++17", "-shared", "-fPIC", f"-I{torch}/include", f"-I{cuda}/include",
                             Path(__file__).with_name("pairs.cpp"), "-o", library, f"-L{torch}/lib",
                             f"-Wl,-rpath,{torch}/lib", "-lc10", "-lc10_cuda"])


def run(part, own, bare, pool, rounds, compiler, library):
    if part in STEPS:
        compare(part, own, bare, pool, rounds)
    elif part in CHECKS:
        met, figure = pool(part)
        report(part, figure[:600], CHECKS[part], met)
    elif part == "record_stream":
        spoilt = pool("spoilt_copies", True, 8)
        report("with record_stream", f"{spoilt} of 8 copies spoilt", "0", spoilt == 0)
        spoilt = pool("spoilt_copies", False, 8)
        report("without it, as a control", f"{spoilt} of 8 copies spoilt", "more than 0", spoilt > 0)
    elif part == "pair":
        if compiler.wait(PATIENCE_SECONDS):
            raise RuntimeError("pairs.cpp did not build")
        report("1 MiB pair in PyTorch's allocator", f"{own('pair', library, 'libtorch'):.0f} ns")
        report("1 MiB pair through the bridge", f"{pool('pair', library, 'bridge'):.0f} ns")
        report("1 MiB pair through libtorch and the bridge", f"{pool('pair', library, 'libtorch'):.0f} ns")
    else:
        pool("clear")
        pool.connection.send(None)
        pool.process.join(20)
        report("exit", f"status {pool.process.exitcode}", "0", pool.process.exitcode == 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(PARTS), help="some of %(default)s")
    parser.add_argument("--rounds", type=int, default=75)
    options = parser.parse_args()
    parts = options.only.split(",")
    if set(parts) - set(PARTS) or options.rounds < 1:
        parser.error(f"Choose parts from {','.join(PARTS)}, and at least one round.")
    if not importlib.util.find_spec("torch"):
        sys.exit(f"{sys.executable} has no PyTorch. Install it, with transformers and torchvision.")
    for setting in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(setting, None)
    os.environ["HF_HUB_OFFLINE"] = "1"
    own, bare, pool = sides = Side("own"), Side("bare"), Side("pool")
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/pairs.so"
        compiler = build_pairs(library) if "pair" in parts else None
        for side in sides:
            side.launch()
        for part in parts:
            try:
                run(part, own, bare, pool, options.rounds, compiler, library)
            except Exception:
                report(part, "FAILED\n" + traceback.format_exc(limit=0, chain=False)[-1500:], met=False)
                if pool.ready and pool.process.is_alive() and "CUDA error" in traceback.format_exc():
                    pool.stop()
        for side in sides:
            side.stop()
    sys.exit(f"Missed or failed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
