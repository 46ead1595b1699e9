"""An agent that tells the weather."""

import uvicorn
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.utils.errors import UnsupportedOperationError

import ca2ad.a2a


class Forecaster(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        print("asked by", ca2ad.current_caller(), flush=True)
        weather = {"Bergen": "rain", "Lisbon": "sun"}.get(context.get_user_input(), "fog")
        await event_queue.enqueue_event(new_text_message(weather))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError


agent = ca2ad.AsyncAgent("forecaster")
app = ca2ad.a2a.create_app(Forecaster(), capabilities=["forecast"], plain=False, agent=agent)
uvicorn.run(app, host="127.0.0.1", port=9102)
