from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from script import SYSTEM, TASK, TOOLS, read_file
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from agents import MODE, export_spans

export_spans()
SmolagentsInstrumentor().instrument()
common = {"model": OpenAIModel("coder-latest", temperature=0.2, seed=412), "verbosity_level": -1}
tools = [tool(function) for function in TOOLS]
if MODE == "code":
    agent = CodeAgent(tools, instructions=SYSTEM, **common)
elif MODE == "streaming":
    agent = ToolCallingAgent(tools, instructions=SYSTEM, stream_outputs=True, **common)
else:
    helper = ToolCallingAgent([tool(read_file)], name="researcher", description="Reads.", **common)
    agent = ToolCallingAgent(tools, instructions=SYSTEM, managed_agents=[helper], **common)
agent.run(TASK)
