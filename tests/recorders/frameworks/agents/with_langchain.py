from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from script import SYSTEM, TOOLS


def langchain_agent():
    model = ChatOpenAI(
        model="coder-latest", temperature=0.2, seed=412, streaming=True, stream_usage=True
    )
    reports_errors = ToolRetryMiddleware(max_retries=0)
    return create_agent(model, TOOLS, system_prompt=SYSTEM, middleware=[reports_errors])
