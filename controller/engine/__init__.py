"""What turns a declared controller into watches and writes.

It follows four rules.

One truth. A set records since when something desired has not been stored, withheld items included.
Only a stored write ends that, or the item's ceasing to be desired. So that items which replace each
other are not all young, the owner also records since when it has had something to write and stored
nothing. `Ready`, `until_published` and the metrics read these, and no scheduler's times.

One queue for each owner, with shares for urgent changes, quiet ones and retries. Dry runs alternate
with writes. A set goes as soon as it is empty, unless it is the template's.

Every wait has a deadline. After it the call is repeated, at least once a minute, and the owner says
why. A reason not to write is a hold, which has a name and a time to try again.

One request object and one exception boundary. Whatever is raised while the `Writer` makes, sends or
records a request is charged to that request's owner. What a watch raises fails that watch alone.

Decisions make no request. Only the `Writer`, the watches, the `TaskRunner`, shared resources and
`runtime/` start tasks. Work is done in turns of about 10 ms, so a huge owner starves no small one.
"""
