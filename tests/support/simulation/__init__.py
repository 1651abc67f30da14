"""Real `Manager`s over an in-memory store, on an event loop whose clock jumps to the next timer.

Everything above `Client.request` and `Client.lines` is the product: informers, caches, the task
runner, the writer's queue and the rate limit. Requests take simulated time, and so do backlogs.
The simulation sees only what a user could: requests, stored objects, metrics and the log.

    loop      the clock
    store     versioned objects with preconditions, and a log of changes for each kind
    network   the stand-in for `Client`, and the faults between a process and a store
    process   one `Manager`, and what it keeps in memory
    world     stores, processes and requests together; a test starts here
    library   ready-made controllers and faults for examples

A controller's functions must not use threads here, since the clock does not wait for them.
"""
