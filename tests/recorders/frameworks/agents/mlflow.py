import functools

import anthropic
import mlflow
import openai
from script import TASK, TOOLS

from agents import MODE
from agents.by_hand import chat_loop, joined, messages_loop
from agents.with_langchain import langchain_agent

mlflow.openai.autolog()
mlflow.anthropic.autolog()
mlflow.langchain.autolog()
tools = [mlflow.trace(tool, span_type="TOOL") for tool in TOOLS]


def complete(**request):
    request |= {"model": "coder-latest", "stream": True, "stream_options": {"include_usage": True}}
    return joined(openai.OpenAI().chat.completions.create(**request))


@mlflow.trace(span_type="AGENT")
def solve(task):
    mlflow.get_current_active_span().set_attribute("eval.trial.id", "trial-0412")
    if MODE == "streaming":
        return chat_loop(complete, tools)
    create = anthropic.Anthropic().messages.create
    return messages_loop(functools.partial(create, model="coder-latest", max_tokens=4096), tools)


if MODE == "langchain":
    langchain_agent().invoke({"messages": [("user", TASK)]})
else:
    solve(TASK)
