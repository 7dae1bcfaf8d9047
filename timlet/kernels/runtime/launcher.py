"""The compiled loops that share a program's tasks among threads, and the instructions that they need.

A program is stages of tasks of calls. The tasks of a stage are independent, so it never matters who runs which. Each
thread starts on its own share, which keeps its data in its cache, and then takes what others have not begun. Nobody
waits for a thread that is late, only for tasks under way.
"""

from llvmlite import ir

from timlet.kernels.runtime.instructions import I32, I64, VOID, call, variable
from timlet.kernels.runtime.language import Words, inline, kernel, primitive
from timlet.kernels.runtime.target import IS_X86

LINE = 16  # words between values that different threads write, so that they share no cache line
CALL_HEADER = 2  # a call in the code: the kernel's address, the count of argument words, the words
EMPTY, TAKEN = 0, 1  # a worker's mailbox holds one of these, or the address of the arguments for `work`
_SPINS_PER_YIELD = 32
_SPINS_BEFORE_SLEEP = 16384  # about half a millisecond: longer than the Python between two steps


# Round to nearest, no traps, and denormals count as zero: they can cost a hundred cycles each.
KERNEL_FLOAT_MODE = 0x9FC0 if IS_X86 else 1 << 24


@primitive
def atomic_load(builder: ir.IRBuilder, words: Words, index: int) -> int:
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@primitive
def atomic_store(builder: ir.IRBuilder, words: Words, index: int, value: int) -> None:
    builder.store_atomic(value, builder.gep(words, [index]), "release", 8)


@primitive
def atomic_add(builder: ir.IRBuilder, words: Words, index: int, amount: int) -> None:
    builder.atomic_rmw("add", builder.gep(words, [index]), amount, "acq_rel")


@primitive
def replace_if(builder: ir.IRBuilder, words: Words, index: int, expected: int, value: int) -> bool:
    return builder.extract_value(builder.cmpxchg(builder.gep(words, [index]), expected, value, "acq_rel", "acquire"), 1)


@primitive
def invoke(builder: ir.IRBuilder, function: int, argument: int) -> None:
    """Call the C function at an address."""
    builder.call(builder.inttoptr(function, ir.FunctionType(VOID, [I64]).as_pointer()), [argument])


@primitive
def address_in(builder: ir.IRBuilder, words: Words, index: int) -> int:
    return builder.ptrtoint(builder.gep(words, [index]), I64)


@primitive
def pause(builder: ir.IRBuilder) -> None:
    if IS_X86:
        call(builder, "llvm.x86.sse2.pause", VOID)
    else:
        call(builder, "llvm.aarch64.hint", VOID, I32(1))


@primitive
def swap_float_mode(builder: ir.IRBuilder, mode: int) -> int:
    if not IS_X86:
        old = call(builder, "llvm.aarch64.get.fpcr", I64)
        call(builder, "llvm.aarch64.set.fpcr", VOID, mode)
        return old
    old, new = variable(builder, I32(0)), variable(builder, builder.trunc(mode, I32))
    call(builder, "llvm.x86.sse.stmxcsr", VOID, old)
    call(builder, "llvm.x86.sse.ldmxcsr", VOID, new)
    return builder.zext(builder.load(old), I64)


@inline
def _wait_a_moment(spins: int, yield_cpu: int) -> int:
    pause()
    if spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1:
        invoke(yield_cpu, 0)  # another job may need this core, or the thread that we wait for may
    return spins + 1


@inline
def _try_task(code: Words, task_starts: Words, claims: Words, task: int) -> int:
    """Run a task unless another thread has it. Returns how many were run."""
    if atomic_load(claims, task) or not replace_if(claims, task, 0, 1):
        return 0
    at = task_starts[task]
    while at < task_starts[task + 1]:
        invoke(code[at], address_in(code, at + CALL_HEADER))
        at += CALL_HEADER + code[at + 1]
    return 1


@kernel
def work(
    code: Words,
    task_starts: Words,
    stage_starts: Words,
    claims: Words,
    finished: Words,
    thread: int,
    threads: int,
    yield_cpu: int,
) -> None:
    callers_mode = swap_float_mode(KERNEL_FLOAT_MODE)
    for stage in range(len(stage_starts) - 1):
        first, tasks = stage_starts[stage], stage_starts[stage + 1] - stage_starts[stage]
        start = (tasks * thread + threads - 1) // threads
        stop = (tasks * (thread + 1) + threads - 1) // threads
        done = 0
        for task in range(start, stop):
            done += _try_task(code, task_starts, claims, first + task)
        for back in range(1, tasks - (stop - start) + 1):  # from the far end of the other shares
            done += _try_task(code, task_starts, claims, first + (start - back) % tasks)
        if done:
            atomic_add(finished, stage * LINE, done)
        spins = 0
        while atomic_load(finished, stage * LINE) < tasks:
            spins = _wait_a_moment(spins, yield_cpu)
    swap_float_mode(callers_mode)


@kernel
def lead(work_address: int, jobs: Words, progress: Words, mailboxes: Words, yield_cpu: int) -> None:
    """Offer jobs 1, 2, ... to the workers, do job 0, and return once no worker is left inside the program."""
    for index in range(len(progress)):
        progress[index] = 0
    for thread in range(1, len(jobs)):
        atomic_store(mailboxes, thread * LINE, jobs[thread])
    invoke(work_address, jobs[0])
    for thread in range(1, len(jobs)):
        if not replace_if(mailboxes, thread * LINE, jobs[thread], EMPTY):
            spins = 0
            while atomic_load(mailboxes, thread * LINE) != EMPTY:
                spins = _wait_a_moment(spins, yield_cpu)


@kernel
def serve(work_address: int, mailbox: Words, yield_cpu: int) -> None:
    """Do the jobs that arrive, and return when none has come for a while."""
    spins = 0
    while spins < _SPINS_BEFORE_SLEEP:
        job = atomic_load(mailbox, 0)
        if job != EMPTY and replace_if(mailbox, 0, job, TAKEN):
            invoke(work_address, job)
            atomic_store(mailbox, 0, EMPTY)
            spins = 0
        spins = _wait_a_moment(spins, yield_cpu)
