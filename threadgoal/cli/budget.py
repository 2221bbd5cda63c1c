"""The command for budgets that threads share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from . import amounts
from . import options as o
from .app import STEER, command, connect
from .terminal import tell, tell_json, warn

# These do not read the environment, where the same names are a single goal's limits.
Cost = Annotated[
    float | None,
    Option(help="5usd, +1usd or none.", metavar="USD", parser=amounts.or_more(amounts.dollars)),
]
Tokens = Annotated[
    float | None,
    Option(help="200k, +50k or none.", metavar="N", parser=amounts.or_more(amounts.tokens)),
]
Per = Annotated[Literal["day", "month", "none"] | None, Option(help="In UTC. none is in total.")]


@command(STEER, "budget night/ --cost-budget 20usd --per day")
async def _budget(
    prefix: Annotated[
        str | None, Argument(help='Threads whose id starts so. "" is all of them.')
    ] = None,
    cost_budget: Cost = None,
    token_budget: Tokens = None,
    per: Per = None,
    json: o.Json = False,
) -> None:
    """Cap what many threads spend together, or list such budgets."""
    from ..errors import Refused
    from .inputs import added_up

    given = {"cost_budget": cost_budget, "token_budget": token_budget, "per": per}
    terms: dict[str, Any] = {
        name: None if value in (amounts.NONE, "none") else value
        for name, value in given.items()
        if value is not None
    }
    if terms and prefix is None:
        raise Refused("invalid", 'Name the threads by a prefix, such as night/, or "" for all.')
    async with connect() as session:
        goals, prefix = session.goals, prefix or ""
        budgets = await goals.budgets(prefix)
        if terms:
            terms = added_up(terms, next((old for old in budgets if old.prefix == prefix), None))
            budgets = [budget] if (budget := await goals.set_budget(prefix, **terms)) else []
    if json:
        tell_json(budgets)
    elif budgets:
        tell("\n".join(f"{each.prefix or '(all threads)'}: {each.spend()}" for each in budgets))
    elif terms:
        tell(f"{prefix or '(all threads)'}: no shared budget.")
    else:
        warn("No shared budgets.")
