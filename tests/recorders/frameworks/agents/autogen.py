import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from script import SYSTEM, TASK, TOOLS

from agents import export_spans

export_spans()
client = OpenAIChatCompletionClient(model="gpt-4.1", temperature=0.2)
agent = AssistantAgent("coder", client, tools=TOOLS, system_message=SYSTEM, max_tool_iterations=20)
asyncio.run(agent.run(task=TASK))
