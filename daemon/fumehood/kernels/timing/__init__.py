"""How a function kernel is checked and timed. This docstring describes one timed round from start to end.

A round calls a function many times, each call on new secret inputs, under one reading of a clock. Every result
behind a candidate's sample is then checked. So it can neither reuse an answer, nor work properly only when checked.

The processes
-------------
referee     The worker process, outside all sandboxes (`Referee`, `TimedFunction`). It runs no submitted code, directs
            all the others, and gives the verdict.
candidate   A sandbox in which a driver (`KernelDriver`) calls the kernel. The kernel can replace any part of that
            driver, so no time or verdict is taken from this process. Once it has loaded its code, it is stopped except
            while it serves a request.
problem     A sandbox with the case set's problem file (`ProblemDriver`). It makes the inputs, and its `reference`
            makes the answers. It is trusted with those and with the empty rounds, but its replies are validated.
baseline    What the speedup is measured against. By default that is the reference, in the problem's process. A
            baseline that the case names gets a sandbox like the candidate's.
agent       PID 1 of each sandbox (`fumehood_agent.init`). It is trusted, and trusts nothing in its sandbox. It stops
            and resumes the sandbox's processes for the referee, and reports whether any of them ran while stopped.
buffers     The trusted code that moves and compares arrays (`Buffers`). For host memory it is an object in the
            referee's process. For device memory it is the buffer process (`DeviceBuffers`), in a sandbox of its own.

What passes between them
------------------------
A round's arrays pass only through shared memory, called arenas, which have a slot for each call:

    problem --inputs--> secret arena --inputs--> candidate's arena --outputs--> results arena
    problem --answers-> secret arena <------------------compared with---------- results arena

The candidate maps only its own arena, and the buffers do all copying into and out of it. The referee has a socket
to each driver and to the buffer process (`kernels.run.channel`), which carries requests and replies but no arrays.
It has another to each agent (`sandbox.session`). Weights that the problem sets up once reach each function in a
sealed file, and so do those of a reference that is a class (`fumehood_agent.weights`).

A round on the host (`Referee._checked_round`, `TimedFunction.timed_round`)
---------------------------------------------------------------------------
1. The problem writes new inputs to the secret arena, from a seed that the candidate does not get.
2. The reference computes the answers, and the baseline is timed by steps 3 to 7. The baseline and the candidate
   take turns to go first.
3. While the candidate is still stopped, the buffers poison its outputs (with NaN, or a random byte), copy the inputs
   to its arena, and evict the CPU's caches. Warm-up rounds, and those of a device, evict nothing. Each array gets
   guard bytes on both sides, which step 7 checks (`Guards`).
4. THE REFEREE STARTS ITS CLOCK, sends the request CALL, and has the agent resume the sandbox.
5. The driver calls the kernel once for each slot, and replies DONE.
6. The agent stops every process of the sandbox. Once it reports that all have stopped, THE REFEREE STOPS ITS CLOCK.
   A DONE that comes early therefore only freezes the work unfinished.
7. The buffers copy the outputs to the results arena. A large returned array is read from the stopped process.
   The referee asks the agent about the time while it was stopped. If a thread was awake, the case is rejected.
   Any CPU time that was used all the same is added to the reading.
8. The buffers compare every result with its answer. If one fails, `check.checker` asks whether rounding explains that.

On a single core, the CPU time of the referee and the agent is left out of the reading. `HostTimer` then deducts
an empty round, which has as many calls of a function that does nothing, but at most a tenth of the reading.

A round on a device (`TimedDeviceFunction.timed_round`, `DeviceBuffers.time_round`)
-----------------------------------------------------------------------------------
Stopping a process does not stop the work that it has queued on a device. So the clock must cover all the time in
which the inputs are within the candidate's reach and its outputs can still count, and both copies are on the clock.
The buffer process holds that clock. Steps 1, 2 and 8 are as above. In place of steps 3 to 7, the buffer process
poisons the outputs and waits until the device is idle. The referee then gives it and the driver the two ends of a
new socket (`Handoff`), resumes the candidate, and waits:

    driver (`run_device_round`)             buffer process (`time_round`)
    makes a Python kernel's arguments
                                  ready ->
                                            STARTS THE CLOCK, copies the inputs in, flushes the device's cache
                                  <- go
    calls, waits for the device
                                  done ->
                                            copies the outputs out, STOPS THE CLOCK
                                  <- over
    replies to the referee, is stopped      replies to the referee with the time

A "done" that comes early only has the outputs copied before they are right. The reference is trusted to have finished,
so its outputs are not copied on the clock. Before each round that gives a sample, the problem's process runs an empty
one with the same copies and context switches but no calls, and `DeviceTimer` deducts all of it.
A chip whose arrays stay in host memory, such as OpenCL, is timed as on the host.

From rounds to a time
---------------------
Empty rounds never run in the candidate's sandbox, which could slow them to have more deducted. What is left of a round,
divided by its calls, is one sample. `Referee.time` first runs warm-up rounds, which find the number of calls and give
no samples, and then takes samples until `Rounds` has enough. The time is their median.
Stress rounds (`check.stress`) are shuffled among those rounds. They run the same steps, with unusual inputs in some
slots, and give no samples.

Each reading comes with the kernel's counters of what the sandbox's threads did (`ClockReading`). On a single core, a
function that never slept is timed by its CPU time. Any other round that other work may have lengthened is dropped if
`Contention` finds the cores busy. `Rounds` then asks for another, and at last withholds the time.

On a device, work that the candidate left queued could still slow the empty rounds and the baseline. So a few of those
are run again after it has ended, and the samples are corrected if they are faster then (`Referee.conclude`). A time
below the method's resolution is replaced by the bound that is worse for the candidate (`DeviceTimer.measurements`).
"""
