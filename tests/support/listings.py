"""A kernel's basic blocks and loops, in NVIDIA's machine code and in the emulator's.

Source lines tie the two together. A `line` here is a tuple: a line number, and those of the calls it is inlined at.
"""

import re
import subprocess
from typing import NamedTuple


class Block(NamedTuple):
    lines: list  # of each instruction
    count: int = 0  # how often a warp ran it; known only in the emulator


class Loop(NamedTuple):
    blocks: range
    lines: frozenset
    header: tuple  # the line of the jump back


class Listing(NamedTuple):
    blocks: list
    loops: list  # the shortest first


def _listing(blocks, jumps):
    """`jumps` holds the source and target of each, as block numbers."""
    ends = {target: source for source, target in sorted(jumps) if target <= source}
    spans = sorted((range(target, source + 1) for target, source in ends.items()), key=len)
    lines = (frozenset(line for index in span for line in blocks[index].lines) for span in spans)
    return Listing(
        blocks, [Loop(span, own, blocks[span[-1]].lines[-1]) for span, own in zip(spans, lines, strict=True)]
    )


def read_sass(text):
    """The kernel's main path. The slow paths for division and for diverged warps, which follow it, are left out."""
    text = re.split(r"^\$\S+:$", text, flags=re.M)[0]
    for label in re.findall(r"BRA\.DIV .*`\((\S+)\)", text):
        text = text.split(f"\n{label}:")[0]
    blocks, labels, jumps, line = [Block([])], {}, [], ()
    for label, comments, instruction in re.findall(r"^(\.L\w+):|((?:\s*//## .*)+)|/\*\w{4}\*/\s+(.*);", text, re.M):
        if comments:
            line = tuple(map(int, re.findall(r'File ".*?", line (\d+)', comments)))
        elif label:
            blocks += [Block([])] * bool(blocks[-1].lines)
            labels[label] = len(blocks) - 1
        elif "CALL" in instruction:
            blocks[-1] = Block([])
        elif not instruction.startswith("NOP"):
            blocks[-1].lines.append(line)
            if target := re.search(r"BRA .*`\((\S+)\)", instruction):
                jumps.append((len(blocks) - 1, target[1]))
            blocks += [Block([])] * bool(target or "EXIT" in instruction)
    # A block that only jumps to itself is the trap after the last instruction.
    real = [(source, labels[target]) for source, target in jumps if target in labels]
    traps = [source for source, target in real if source == target and len(blocks[source].lines) == 1]
    return _listing(blocks[: min(traps, default=None)], [jump for jump in real if jump[0] not in traps])


def read_emulated(trips):
    """From one of `cupy.emulation.trips`."""
    library = trips.library._name
    text = subprocess.check_output(["objdump", f"--disassemble={trips.name}", "--no-show-raw-insn", library], text=True)
    code = re.findall(r"^ +(\w+):\t(.*)", text, re.M)
    found = subprocess.check_output(["addr2line", "-aie", library], input="\n".join(at for at, _ in code), text=True)
    lines = [tuple(map(int, re.findall(r"kernel\.cu:(\d+)", part))) for part in re.split(r"^0x", found, flags=re.M)[1:]]
    blocks, numbers, jumps = [Block([])], {}, []
    for (address, instruction), (following, _), line in zip(code, code[1:], lines, strict=False):
        if "__sanitizer_cov_trace_pc" in instruction:
            blocks.append(Block([], int(trips.counts[int(following, 16) - trips.start])))
        else:
            blocks[-1].lines.append(line)
        numbers[address] = len(blocks) - 1
        if target := re.match(r"j\w+ +(\w+) <", instruction):
            jumps.append((len(blocks) - 1, target[1]))
    return _listing(blocks, [(source, numbers[target]) for source, target in jumps])
