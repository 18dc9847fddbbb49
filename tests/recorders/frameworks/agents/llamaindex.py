import asyncio
import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai_like import OpenAILike
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from script import SYSTEM, TASK, TOOLS

from agents import export_spans

export_spans()
LlamaIndexInstrumentor().instrument()
model = OpenAILike(
    model="coder-latest",
    api_base=os.environ["OPENAI_BASE_URL"],
    is_chat_model=True,
    is_function_calling_model=True,
    context_window=400_000,
    temperature=0.2,
)


async def main():
    await FunctionAgent(llm=model, tools=TOOLS, system_prompt=SYSTEM, streaming=False).run(TASK)


asyncio.run(main())
