import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from script import HELPER_SYSTEM, SYSTEM, TASK, TOOLS, read_file

from agents import export_spans

export_spans()
client = OpenAIChatCompletionClient(model="coder-latest")
helper = Agent(client, HELPER_SYSTEM, name="researcher", tools=[read_file])
agent = Agent(
    client,
    SYSTEM,
    name="coder",
    tools=[*TOOLS, helper.as_tool()],
    default_options={"temperature": 0.2, "seed": 412},
)


async def main():
    async for _ in agent.run(TASK, stream=True):
        pass


asyncio.run(main())
