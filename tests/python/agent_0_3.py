"""An agent on the SDK of A2A 0.3, which knows nothing of cA2A. It runs in the environment of requirements-0.3.txt."""

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_agent_text_message, new_task


class Scripted(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        verb, _, rest = text.partition(" ")
        if verb not in ("count", "ask") and not context.current_task:
            return await event_queue.enqueue_event(new_agent_text_message(f"echo {text}", context.context_id))
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if verb == "ask":
            question = task.new_agent_message([Part(TextPart(text=f"what about {rest}?"))])
            return await task.requires_input(question, final=True)
        await task.start_work()
        for word in rest.split() if verb == "count" else [text]:
            await task.add_artifact([Part(TextPart(text=word))])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="Old",
    description="Speaks only 0.3.",
    url="http://127.0.0.1/",
    version="1",
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Scripted(), InMemoryTaskStore())).build()
uvicorn.run(app, host="127.0.0.1", port=0)
