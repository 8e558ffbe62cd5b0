import mmap
import os
import platform
import subprocess
import sys

import pytest

from hoipipe.models.runtime.process import COMPACT_HEAP

IMPORTS = "".join(
    f"from hoipipe.models.runtime.{module} import *\n" for module in ("devices", "process")
)


def printed(program):
    environment = {name: value for name, value in os.environ.items() if name not in COMPACT_HEAP}
    command = [
        sys.executable,
        "-c",
        IMPORTS + program,
    ]
    return subprocess.check_output(command, env=environment, text=True).split()


@pytest.mark.skipif(
    (platform.libc_ver()[0], platform.machine()) != ("glibc", "x86_64"),
    reason="needs x86 and glibc",
)
def test_a_prepared_process_starts_its_large_tensors_on_pages():
    program = "prepare_process('cpu'); import torch\n"
    program += "for n in (1, 3): print(torch.ones(n << 20).data_ptr())"
    assert [int(address) % mmap.PAGESIZE for address in printed(program)] == [0, 0]


def test_the_api_leaves_the_environment_alone():
    program = "with restore_torch_state(): prepare_process('cpu')\n"
    program += "print(len(COMPACT_HEAP.keys() & os.environ.keys()))"
    assert printed(program) == ["0"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_feeding_networks_gives_the_holes_in_the_heap_back():
    program = """
import psutil
from types import SimpleNamespace
from hoipipe.stages.graph.feeding import feed
blocks = [b"x" * 100_000 for _ in range(2000)]
del blocks[:-1]
before = psutil.Process().memory_info().rss
for _ in range(TRIM_EVERY):
    list(feed(SimpleNamespace(), None, [], None))
print((before - psutil.Process().memory_info().rss) >> 20)
"""
    assert int(printed(program)[0]) > 150
