import openai
from langchain_core.tracers.langchain import wait_for_all_tracers
from langsmith import traceable
from langsmith.wrappers import wrap_openai
from script import TASK, TOOLS

from agents import MODE, export_spans
from agents.by_hand import chat_loop
from agents.with_langchain import langchain_agent

export_spans()
if MODE == "traceable":
    client = wrap_openai(openai.OpenAI())

    def complete(**request):
        response = client.chat.completions.create(model="coder-latest", **request)
        return response.choices[0].message.model_dump(exclude_none=True)

    @traceable
    def solve(task):
        return chat_loop(complete, [traceable(run_type="tool")(tool) for tool in TOOLS])

    solve(TASK)
else:
    config = {"configurable": {"thread_id": "thread-7"}, "metadata": {"trial_id": "trial-0412"}}
    langchain_agent().invoke({"messages": [("user", TASK)]}, config)
wait_for_all_tracers()
