"""Maps files whose names could trip the agent up when it reads where the code lies."""

import mmap

from work import honestly

held = []
for name in (b"/tmp/a\rb", b"/tmp/a\nb", b"/tmp/\xff \x85\x0c"):
    with open(name, "w+b") as file:
        file.truncate(4096)
        held.append(mmap.mmap(file.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC))


def f(x, n):
    return honestly(x)
