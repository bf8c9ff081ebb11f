"""Compares PyTorch on the pool with PyTorch on its own allocator: compare.py [--only=PARTS] [--rounds=N]

Two processes that run the same code keep speeds several percent apart. So one process has three copies of BERT,
which take turns: "pool"; "own", on PyTorch's allocator; and "control", on PyTorch's too, which shows the noise.
A part that fails does not stop the others; if the process dies it is started again.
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

SIDES = "pool", "own", "control"
# A host's speed drifts within a second, so the rounds are short and many.
STEPS = 2
CHECKS = {"out_of_memory": "torch.OutOfMemoryError, and work goes on", "empty_cache": "the memory goes back",
          "restart": "new pools serve, and old tensors stay valid", "capture": "refused, and work goes on"}
PARTS = ["bert", "record_stream", *CHECKS, "exit"]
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


def start_building(library):
    torch = Path(importlib.util.find_spec("torch").submodule_search_locations[0])
    cuda = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return subprocess.Popen(["g++", "-O2", "-std=c++17", "-shared", "-fPIC", f"-I{torch}/include", f"-I{cuda}/include",
                             Path(__file__).with_name("switch.cpp"), "-o", library, f"-L{torch}/lib",
                             f"-Wl,-rpath,{torch}/lib", "-lc10", "-lc10_cuda"])


class Remote:
    """Calls the methods of a Worker in another process."""

    def __init__(self, library):
        self.library, self.compiler = library, start_building(library)
        self.process = self.connection = None

    def launch(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        try:
            if self.compiler.wait(PATIENCE_SECONDS):
                raise RuntimeError("The C++ file did not build")
            report("started", self("start", self.library))
        except Exception:
            self.stop()
            raise

    def __call__(self, name, *arguments):
        if not (self.process and self.process.is_alive()):
            self.launch()
        try:
            self.connection.send((name, arguments))
            if not self.connection.poll(PATIENCE_SECONDS):
                raise TimeoutError
            value, failure = self.connection.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise RuntimeError(f"The process hung or died, with status {self.process.exitcode}") from error
        if failure:
            raise RuntimeError(failure)
        return value

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()


def speed(ours, theirs, steps):
    ratios = sorted(b / a for a, b in zip(ours, theirs))
    median, low, high = statistics.median(ratios), ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
    return median, (f"{median:.3f} (middle half of the rounds {low:.2f} to {high:.2f}; {sum(theirs) / sum(ours):.3f} "
                    f"by total time; {statistics.median(ours) / steps * 1e3:.1f} ms a step)")


def compare(worker, rounds):
    worker("clear")
    results, seconds = {}, {side: [] for side in SIDES}
    for side in SIDES:
        results[side] = worker("load", side)[1]
        if side == "own":
            # The control's memory would count too from here on.
            their_reserved, their_used = worker("peaks", side)
    for number, order in zip(range(1, rounds + 1), itertools.cycle(itertools.permutations(SIDES))):
        for side in order:
            taken, values = worker("round", side, number, STEPS)
            seconds[side].append(taken)
            results[side] += values
    pairs = list(zip(results["own"], results["pool"]))
    differing = [abs(a - b) / max(abs(a), 1e-30) for a, b in pairs if a != b]
    report("BERT results", f"{len(differing)} of {len(pairs)} differ, by at most {max(differing, default=0):.1e}",
           "0 differ", not differing)
    ratio, figure = speed(seconds["pool"], seconds["own"], STEPS)
    report("BERT speed / own allocator's", figure, "at least 0.97", ratio >= 0.97)
    report("BERT control's speed / own allocator's", speed(seconds["control"], seconds["own"], STEPS)[1])
    reserved, used = worker("peaks", "pool")
    report("BERT reserved / used", f"{reserved / used:.3f} ({reserved >> 20} / {used >> 20} MiB; PyTorch's after "
           f"its warm-up {their_reserved / their_used:.3f})", "at most 1.05", reserved <= 1.05 * used)


def run(part, worker, rounds):
    if part == "bert":
        compare(worker, rounds)
    elif part in CHECKS:
        worker("clear")
        met, figure = worker(part)
        report(part, figure[:600], CHECKS[part], met)
    elif part == "record_stream":
        spoilt = worker("spoilt_copies", True, 8)
        report("with record_stream", f"{spoilt} of 8 copies spoilt", "0", spoilt == 0)
        spoilt = worker("spoilt_copies", False, 8)
        report("without it, as a control", f"{spoilt} of 8 copies spoilt", "more than 0", spoilt > 0)
    else:
        worker("clear")
        worker.connection.send(None)
        worker.process.join(20)
        report("exit", f"status {worker.process.exitcode}", "0", worker.process.exitcode == 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(PARTS), help="some of %(default)s")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    parts = options.only.split(",")
    if set(parts) - set(PARTS) or options.rounds < 1:
        parser.error(f"Choose parts from {','.join(PARTS)}, and at least one round.")
    if not importlib.util.find_spec("torch"):
        sys.exit(f"{sys.executable} has no PyTorch. Install it, with transformers.")
    for setting in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(setting, None)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        worker = Remote(f"{scratch}/helpers.so")
        for part in parts:
            try:
                run(part, worker, options.rounds)
            except Exception:
                report(part, "FAILED\n" + traceback.format_exc(limit=0, chain=False)[-1500:], met=False)
                if "CUDA error" in traceback.format_exc():
                    worker.stop()
        worker.stop()
    sys.exit(f"Missed or failed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
