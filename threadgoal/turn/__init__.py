"""What an agent is given for one turn, and the parts behind it.

`Turn` is all that an agent or an adapter touches. Behind it, the `Stopper` knows when to stop, the
`Allowance` knows what fits the budget, and the `TurnJournal` keeps each step.
"""
