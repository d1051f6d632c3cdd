"""Builds of a kernel that count something while it runs."""

import contextlib
import ctypes
import re
import subprocess

import numpy as np

from cupy import emulation
from cupy._build import build_kernels, build_probe


def active_probe(code, name):
    if emulation.traffic is not None:
        return Traffic(code, emulation.traffic.setdefault(name, dict.fromkeys(emulation.TRAFFIC_KINDS, 0)))
    if emulation.trips is not None:
        emulation.trips[name] = Trips(code, name)
        return emulation.trips[name]
    return None


class Traffic:
    def __init__(self, code, totals):
        self.library, self._totals = build_kernels(code, False, "traffic"), totals

    @contextlib.contextmanager
    def counting(self, allocations):
        probe = build_probe("traffic")
        probe.traffic_totals.restype = ctypes.POINTER(ctypes.c_uint64)
        ranges = np.array([(block.ptr, block.ptr + block.size) for block in allocations if block], np.uint64)
        probe.traffic_begin(ctypes.c_void_p(ranges.ctypes.data), len(ranges))
        yield
        for kind, totals in zip(self._totals, np.reshape(probe.traffic_totals()[:12], (4, 3)), strict=True):
            self._totals[kind] = self._totals[kind] + totals


class Trips:
    """`counts[offset]` is for the basic block whose hook returns to `start + offset` in the library's file."""

    def __init__(self, code, name):
        self.code, self.name, self.library = code, name, build_kernels(code, False, "trips")
        symbols = subprocess.check_output(["nm", "--print-size", self.library._name], text=True)
        self.start, size = (int(part, 16) for part in re.search(rf"(\w+) (\w+) T {name}$", symbols, re.M).groups())
        self.counts = np.zeros(size, np.uint64)

    @contextlib.contextmanager
    def counting(self, _allocations):
        size, counts = ctypes.c_size_t(len(self.counts)), ctypes.c_void_p(self.counts.ctypes.data)
        build_probe("trips").trips_begin(self.library[self.name], size, counts)
        yield
