import asyncio

from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from script import SYSTEM, TASK, TOOLS

from agents import MODE, export_spans

export_spans()
if MODE.endswith("logs"):
    logs = LoggerProvider()
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    set_logger_provider(logs)
agent = Agent(
    name="coder",
    model=Gemini(
        model="gemini-2.5-pro", retry_options=types.HttpRetryOptions(attempts=2, initial_delay=0.1)
    ),
    instruction=SYSTEM,
    tools=TOOLS,
    generate_content_config=types.GenerateContentConfig(temperature=0.2, top_p=0.95),
    on_tool_error_callback=lambda tool, args, tool_context, error: {"error": str(error)},
)
config = RunConfig(streaming_mode=StreamingMode.SSE if MODE == "streaming" else StreamingMode.NONE)
asyncio.run(InMemoryRunner(agent).run_debug(TASK, run_config=config, quiet=True))
