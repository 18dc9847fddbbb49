from agno.agent import Agent
from agno.models.openai import OpenAIChat
from openinference.instrumentation.agno import AgnoInstrumentor
from script import SYSTEM, TASK, TOOLS

from agents import export_spans

export_spans()
AgnoInstrumentor().instrument()
model = OpenAIChat(id="coder-latest", temperature=0.2, seed=412)
Agent(name="coder", model=model, tools=TOOLS, system_message=SYSTEM, telemetry=False).run(TASK)
