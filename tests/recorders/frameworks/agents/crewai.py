from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from script import HELPER_SYSTEM, SYSTEM, TASK, TOOLS, read_file

from agents import export_spans

export_spans()
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()
model = LLM(model="gpt-4.1", temperature=0.2, seed=412)
coder = Agent(
    role="coder",
    goal="Fix the source.",
    backstory=SYSTEM,
    llm=model,
    tools=[tool(function) for function in TOOLS],
    allow_delegation=True,
)
helper = Agent(
    role="researcher", goal="Report.", backstory=HELPER_SYSTEM, llm=model, tools=[tool(read_file)]
)
task = Task(description=TASK, expected_output="A report.", agent=coder)
Crew(agents=[coder, helper], tasks=[task]).kickoff()
