"""An app's workflows, in a module that Temporal's sandbox imports afresh for each run."""

from temporalio import workflow

from threadgoal import execute_goal


@workflow.defn
class Caller:
    @workflow.run
    async def run(self, thread: str, queue: str) -> list:
        assert workflow.unsafe.in_sandbox()
        where = {"thread": thread, "task_queue": queue}
        first = await execute_goal("Count", result_type=list[int], token_budget=500, **where)
        await workflow.get_external_workflow_handle(f"thread:{thread}").signal("user_turn", "Two")
        second = await execute_goal(**where)
        return [first.phase, second.result, second.created_at.year]
