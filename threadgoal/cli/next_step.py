"""The command that a person types next."""

import shlex

from ..display.remedy import Remedy
from .names import RUN_QUEUE, Serving, is_list, serve_command, thread_flag


def _more(remedy: Remedy) -> str | None:
    """The option that makes up for what the limit lacks, and leaves room for more work."""
    return {
        "cost_budget": f"--cost-budget +{1 + round(remedy.lacking)}usd",
        "token_budget": f"--token-budget +{200 * (1 + round(remedy.lacking / 200_000))}k",
        "time_budget_seconds": f"--time-budget +{30 * (1 + round(remedy.lacking / 1800))}m",
    }.get(remedy.subject)


def next_step(
    thread_id: str, remedy: Remedy | None, serving: Serving, *, at_work: bool
) -> str | None:
    """`at_work` says that the goal has not stopped, and that a worker should run its turns."""
    on, serve = thread_flag(thread_id, serving.named), serve_command(serving.queue, serving.named)
    if serving.closed:
        return f"threadgoal delete{on}"
    if not remedy:
        return serve if at_work and not serving.has_worker else None
    if remedy.step == "allow":
        resumes = serving.queue.startswith(RUN_QUEUE) and not is_list(serving.queue)
        first = "" if resumes or serving.has_worker else f"threadgoal resume{on} && "
        return f"{first}{serve} {remedy.subject}"
    if remedy.step == "count":  # the step to take is another goal's
        return None
    if remedy.step == "see":
        return f"threadgoal status{thread_flag(remedy.subject, named=True)}"
    more = _more(remedy)
    after = " ".join(f"--after {shlex.quote(name)}" for name in remedy.after or ["none"])
    step = {
        "amend": f"threadgoal amend{on} {more}",
        "share_more": f"threadgoal budget {shlex.quote(remedy.prefix)} {more}",
        "approve": f"threadgoal approve {shlex.quote(remedy.subject)}{on}",
        "answer": f'threadgoal say "ANSWER"{on}',
        "reorder": f"threadgoal amend{on} {after}",
        "resume": f"threadgoal resume{on}",
    }[remedy.step]
    if serving.has_worker or remedy.step == "answer" or not serving.queue.startswith(RUN_QUEUE):
        return step
    # The `run` that served the thread has ended, so it has to be started again.
    if remedy.step in ("amend", "resume") and not is_list(serving.queue):
        return f"{serve} {more}" if more else serve
    return f"{step} && {serve}"
