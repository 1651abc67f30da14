"""The linter. Its public names are those that `slicekit.labels` exports.

    inputs -> reading -> rules -> findings -> output

`inputs` finds the sources and says which are deployed together, `reading` turns each into objects,
and `rules` checks them: each by itself, and at the end against the others of its cluster. `linter`
ties these together.
"""
