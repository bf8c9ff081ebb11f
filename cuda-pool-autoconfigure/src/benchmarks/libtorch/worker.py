"""One PyTorch process, with both its own allocator and the pool. compare.py calls the methods of Worker."""
import ctypes
import gc
import os
import random
import time
import traceback

import torch
from transformers import BertConfig, BertModel

from jvm import Jvm

MIB = 1 << 20
CORES = sorted(os.sched_getaffinity(0))


def bert():
    model = BertModel(BertConfig()).cuda().eval()

    @torch.no_grad()
    def step(sizes):
        tokens = torch.randint(999, (sizes.randint(1, 64), sizes.randint(16, 512)), device="cuda")
        return model(tokens)[0].abs().sum().item()
    return step


def raised(action):
    try:
        action()
    except Exception as error:
        return error.with_traceback(None)


def works():
    return (torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")).sum().item() == 64 ** 3


class Worker:

    def __init__(self):
        self.java = self.limit = self.survivor = self.library = self.own = self.pool = None
        self.steps = {}
        torch.set_num_threads(4)

    def start(self, library):
        self.library = ctypes.CDLL(library)
        self.library.current_allocator.restype = ctypes.c_void_p
        self.own = ctypes.c_void_p(self.library.current_allocator())
        self.java = Jvm("io/cudapool/bench/TorchHost")
        self.limit = self.java("install")
        self.pool = ctypes.c_void_p(self.library.current_allocator())
        if not works():
            raise RuntimeError("A matrix product is wrong")
        return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"

    def use(self, side):
        self.library.use_allocator(self.pool if side == "pool" else self.own)
        if torch.cuda.get_allocator_backend() != ("pluggable" if side == "pool" else "native"):
            raise RuntimeError(f"The side {side} got the allocator {torch.cuda.get_allocator_backend()}")

    def clear(self):
        """Drops the models, and ends on the pool."""
        self.steps.clear()
        gc.collect()
        torch.cuda.synchronize()
        for side in ("own", "pool"):
            self.use(side)
            torch.cuda.empty_cache()

    def load(self, side):
        self.use(side)
        if side == "pool":
            self.java("resetStats")
        else:
            torch.cuda.reset_peak_memory_stats()
        torch.manual_seed(1)
        os.sched_setaffinity(0, CORES)
        self.steps[side] = bert()
        # Cores differ in speed, so the process stays on two.
        os.sched_setaffinity(0, CORES[-2:])
        return self.round(side, 0, 20)

    def round(self, side, seed, steps):
        self.use(side)
        sizes = random.Random(seed)
        torch.manual_seed(seed)
        gc.collect(1)
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = [self.steps[side](sizes) for _ in range(steps)]
        torch.cuda.synchronize()
        return time.perf_counter() - start, results

    def peaks(self, side):
        self.use(side)
        if side == "pool":
            return self.java("peakReserved"), self.java("peakUsed")
        return torch.cuda.max_memory_reserved(), torch.cuda.max_memory_allocated()

    def spoilt_copies(self, record, trials):
        """How often a slow stream's copy of a freed tensor sees what the next tensors hold."""
        self.clear()
        side, spoilt = torch.cuda.Stream(), 0
        homes = [torch.cuda.Stream()] + [torch.cuda.default_stream(), torch.cuda.Stream()] * (trials // 2)
        for trial, home in enumerate(homes):
            torch.cuda.empty_cache()
            with torch.cuda.stream(home):
                copy, source = torch.zeros(MIB, device="cuda"), torch.full((MIB,), 1.0, device="cuda")
                torch.cuda.synchronize()
                with torch.cuda.stream(side):
                    torch.cuda._sleep(100_000_000)
                    copy.copy_(source)
                if record:
                    source.record_stream(side)
                del source
                later = [torch.full((MIB,), 2.0, device="cuda") for _ in range(4)]
                torch.cuda.synchronize()
                # The first trial loads the kernels, which waits for the GPU.
                spoilt += not (copy == 1).all().item() and trial > 0
                del copy, later
        return spoilt

    def out_of_memory(self):
        self.java("setLimit", self.java("reserved") + 1024 * MIB)
        try:
            held = torch.empty(700 * MIB, dtype=torch.uint8, device="cuda")
            error = raised(lambda: torch.empty_like(held))
            return isinstance(error, torch.OutOfMemoryError) and "libtorch" in str(error) and works(), repr(error)
        finally:
            self.java("setLimit", self.limit)

    def empty_cache(self):
        torch.zeros(1024 * MIB, dtype=torch.uint8, device="cuda")
        before = self.java("reserved")
        torch.cuda.empty_cache()
        released = (before - self.java("reserved")) // MIB
        return released >= 960, f"{released} MiB released after freeing 1024"

    def restart(self):
        old = torch.full((MIB,), 3.0, device="cuda")
        self.java("install")
        self.survivor = torch.full((MIB,), 4.0, device="cuda")
        intact = (old == 3).all().item()
        del old
        passed = intact and works() and (self.survivor == 4).all().item() and self.java("peakUsed") > 0
        return passed, "with live tensors"

    def capture(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            error = raised(graph.capture_begin)
            if error is None:
                graph.capture_end()
        random_numbers = raised(lambda: torch.rand(4, device="cuda"))
        passed = "cuda-pool refuses" in str(error) and works()
        return passed, f"{error!r}; random numbers then: {random_numbers or 'work'}"


def serve(connection):
    worker = Worker()
    for name, arguments in iter(connection.recv, None):
        try:
            connection.send((getattr(worker, name)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))
