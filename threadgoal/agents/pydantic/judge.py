"""A judge that is a model call, apart from the agent's conversation."""

from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.tools import ToolDefinition

from ...errors import TooLong
from ...hooks import Case, Judge, Ruling
from ...rules.text import KB
from ...turn.turn import Turn
from .. import rulings
from ..rulings import EVIDENCE, INSTRUCTIONS, Rulings
from .compaction import as_much_as_fits
from .estimates import price
from .failures import is_overflow, translate
from .model import budgeted_model

_TOOL = ToolDefinition(name="final_result", parameters_json_schema=Rulings.model_json_schema())
# The ways to ask, in order. A model that cannot call a tool may still write lines.
_WAYS = {"Call final_result with one ruling for each criterion.": [_TOOL], rulings.IN_LINES: []}


def model_judge(model: Model | str) -> Judge:
    async def judge(turn: Turn, case: Case) -> list[Ruling]:
        try:
            return await _rule(infer_model(model), turn, case)
        except Exception as error:
            if case.diff and is_overflow(error):
                raise TooLong("The diff is too long for the judge.") from error
            raise translate(error) from error

    return judge


async def _rule(model: Model, turn: Turn, case: Case) -> list[Ruling]:
    brief, work = rulings.brief(case), await rulings.work(turn, case)
    said: list[str] = []
    for way, tools in _WAYS.items():
        response = await _ask(model, turn, brief, work, way, tools)
        if given := _read(response, case):
            return given
        said += _texts(response)
    raise rulings.none_in(" ".join(dict.fromkeys(said)))


async def _ask(
    model: Model, turn: Turn, brief: str, work: str, way: str, tools: list[ToolDefinition]
) -> ModelResponse:
    async def ask(shown: str) -> ModelResponse:
        text = rulings.request(brief, shown, way)
        request = ModelRequest.user_text_prompt(text, instructions=INSTRUCTIONS)
        parameters = ModelRequestParameters(function_tools=tools)
        async with budgeted_model(model, turn) as opened:
            return await model_request(opened, [request], model_request_parameters=parameters)

    # What is left of the budget may hold less evidence. Counting bytes errs on the safe side.
    room = turn.affordable(price(model, EVIDENCE)) - len(brief.encode()) - KB
    return await (as_much_as_fits(work, min(EVIDENCE, room), ask) if work else ask(""))


def _read(response: ModelResponse, case: Case) -> list[Ruling] | None:
    if response.finish_reason == "length":
        return None
    return next(filter(None, (rulings.read(text, case) for text in _texts(response))), None)


def _texts(response: ModelResponse) -> list[str]:
    """Wherever the model may have put its rulings. Reasoning counts only if it is all there is."""
    calls = [call.args_as_json_str() for call in response.tool_calls]
    return calls or [response.text or response.thinking or ""]
