from haystack import tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import create_tool_from_function
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from script import SYSTEM, TASK, TOOLS

from agents import export_spans

tracing.enable_tracing(OpenTelemetryTracer(export_spans()))
agent = Agent(
    chat_generator=OpenAIChatGenerator(model="coder-latest"),
    tools=[create_tool_from_function(function) for function in TOOLS],
    system_prompt=SYSTEM,
)
agent.run([ChatMessage.from_user(TASK)])
