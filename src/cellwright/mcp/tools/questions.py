"""The tool that asks a person, and the wait for their answer."""

from typing import Annotated

from pydantic import Field, StringConstraints

from cellwright import limits
from cellwright.core.actions.approvals import ask_question
from cellwright.mcp import elicitation
from cellwright.mcp.arguments import Changing, Listed, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.replies.questions import question_reply
from cellwright.replies.reply import Reply
from cellwright.store.records import Approval

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Option = Annotated[_Text, Field(max_length=limits.OPTION_CHARACTERS)]


class AskHuman(Changing, Slow):
    question: _Text = Field(max_length=limits.QUESTION_CHARACTERS)
    options: Annotated[list[_Option], Listed] = Field([], max_length=limits.QUESTION_OPTIONS)


async def ask_human(call: Call, given: AskHuman) -> Reply:
    """Ask the person for a decision; never for a secret. The notebook records the answer."""
    question = await elicitation.take_returned(call)
    if question is None:
        workspace = await call.use(given.workspace, create=True)
        text, options = given.question, given.options
        question = ask_question(call.caller, workspace, text, options, given.request_id)
    return await wait_for_answer(call, question, given.wait)


async def wait_for_answer(call: Call, question: Approval, wait: float) -> Reply:
    # A form may hold the call up for as long as the person likes.
    is_open = call.current(question).state == "pending"
    if wait and is_open and (form := elicitation.offer(call, question)):
        return form
    return question_reply(await call.wait_for_answer(question, wait))


TOOLS = [ToolSpec(ask_human, "asks")]
