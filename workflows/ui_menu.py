"""Keeping the handler for unknown signals out of the web UI's menu, where it is a blank option."""

from typing import Any

from temporalio import workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.worker import (
    HandleQueryInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from threadgoal import protocol


class NamedSignalsOnly(Interceptor):
    """Edits the answer to the query with which the web UI asks what a workflow offers."""

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _Inbound


class _Inbound(WorkflowInboundInterceptor):
    async def handle_query(self, input: HandleQueryInput) -> Any:
        answer = await super().handle_query(input)
        is_ours = workflow.info().workflow_type in protocol.WORKFLOW_TYPES
        if not (is_ours and input.query == "__temporal_workflow_metadata"):
            return answer
        converter = PayloadConverter.default
        metadata = converter.from_payload(answer.payload, WorkflowMetadata)
        signals = metadata.definition.signal_definitions
        if signals and not signals[0].name:  # they are sorted by name
            del signals[0]
        return RawValue(converter.to_payload(metadata))
