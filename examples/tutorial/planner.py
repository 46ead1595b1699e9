"""An agent that plans a day out, and asks the forecaster first."""

import uvicorn
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import Role, SendMessageRequest
from a2a.utils.errors import UnsupportedOperationError

import ca2ad.a2a

URL = "http://127.0.0.1:9102"


async def forecast(city: str) -> str:
    facts = ca2ad.TraceFacts(model_provider="example", model_id="rules-1", data_class="confidential")
    client = await ca2ad.a2a.create_client(URL, peer="forecaster", capability="forecast", facts=facts, agent=agent)
    async with client:
        request = SendMessageRequest(message=new_text_message(city, role=Role.ROLE_USER))
        return "".join([get_stream_response_text(event) async for event in client.send_message(request)])


class Planner(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        city = context.get_user_input()
        try:
            plan = f"In {city}, go to the {'beach' if await forecast(city) == 'sun' else 'museum'}."
        except ca2ad.PeerRefused as refusal:
            plan = f"The forecaster refused with {refusal.code}."
        await event_queue.enqueue_event(new_text_message(plan))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError


agent = ca2ad.AsyncAgent("planner")
app = ca2ad.a2a.create_app(Planner(), capabilities=["plan"], plain=False, agent=agent)
uvicorn.run(app, host="127.0.0.1", port=9101)
