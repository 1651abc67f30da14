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

Seeded histories are built on those:

    layouts   for each kind of shape, from data to items, and from children back to data
    scenario  a controller that the seed chooses, its data, and what ought to be stored
    evidence  which removals the checker forbids
    checker   the promises, judged at each change
    history   the steps, which are changes and faults, and the checks at the end

To add a kind of source or an option, let `Scenario` choose it and say what it makes desired. To add
a fault, give `History` a step and a weight.

A controller's functions must not use threads here, since the clock does not wait for them.

The store validates, defaults and collects nothing, so a test supplies refusals, and says which
process leads. `make test-pure` runs 5 histories and `make test` 350 more. For a longer search, run
`HISTORIES=5000 .venv/bin/pytest tests/histories`. A failure prints a call of `replay` with only the
steps that it needs. The order of sets can affect a history, so fix PYTHONHASHSEED while you study
one.
"""
