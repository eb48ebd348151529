"""Calls the proxy with each cloud's SDK and dummy credentials, and prints what they saw as JSON: cloud_sdks.py URL"""

import json
import os
import sys
from functools import partial

import anthropic
import boto3
import openai
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai
from google.oauth2.credentials import Credentials

URL = sys.argv[1]
KEY = os.environ["VERTEX_ACCESS_TOKEN"]
MESSAGES = [{"role": "user", "content": "When is low tide?"}]
ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/served"
BEDROCK = {"endpoint_url": URL, "region_name": "us-east-1"}
VERTEX = {"vertexai": True, "project": "p", "location": "us-east5", "credentials": Credentials(KEY)}


def azure(model: str) -> list[int]:
    client = openai.AzureOpenAI(azure_endpoint=URL, api_version="2025-04-01-preview")
    usage = list(client.responses.create(model=model, input="When?", stream=True))[-1].response.usage
    return [usage.input_tokens, usage.output_tokens]


def gemini(options: dict, model: str) -> list[int]:
    with genai.Client(http_options={"base_url": URL}, **options) as client:
        usage = client.models.generate_content(model=model, contents="When?").usage_metadata
    return [usage.prompt_token_count, usage.candidates_token_count + usage.thoughts_token_count]


def claude(client: anthropic.AnthropicVertex | anthropic.AnthropicBedrock, model: str) -> list[int]:
    usage = client.messages.create(model=model, max_tokens=9, messages=MESSAGES).usage
    return [usage.input_tokens, usage.output_tokens]


def invoke(model: str) -> list[int]:
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": MESSAGES})
    response = boto3.client("bedrock-runtime", **BEDROCK).invoke_model_with_response_stream(modelId=model, body=body)
    events = {event["type"]: event for event in (json.loads(one["chunk"]["bytes"]) for one in response["body"])}
    opening = events["message_start"]["message"]["usage"]
    return [opening["input_tokens"], events["message_delta"]["usage"]["output_tokens"]]


def converse(client: object, model: str) -> list[int]:
    usage = client.converse(modelId=model, messages=[{"role": "user", "content": [{"text": "When?"}]}])["usage"]
    return [usage["inputTokens"], usage["outputTokens"]]


def signing_client() -> object:
    """It signs with SigV4, so it names its tenant in a header."""
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("bedrock-runtime", config=Config(signature_version="v4"), **BEDROCK, **keys)
    client.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("x-streamgauge-key", KEY)
    )
    return client


on_vertex = anthropic.AnthropicVertex(base_url=f"{URL}/v1", project_id="p", region="us-east5", access_token=KEY)
on_bedrock = anthropic.AnthropicBedrock(base_url=URL, aws_region="us-east-1")
calls = [
    (azure, "served"),
    (partial(gemini, {}), "served"),
    (partial(gemini, VERTEX), "served"),
    (partial(claude, on_vertex), "served@20260101"),
    (partial(claude, on_bedrock), "us.anthropic.served-v1:0"),
    (invoke, ARN),
    (partial(converse, boto3.client("bedrock-runtime", **BEDROCK)), ARN),
]
signed = partial(converse, signing_client())
seen = {"counts": [[model, *call(model)] for call, model in [*calls, (signed, "keyed")]], "errors": []}
for call, model in [*((call, "other") for call, _ in calls), (signed, ARN)]:
    try:
        call(model)
    except (openai.APIError, anthropic.APIError, genai.errors.APIError, ClientError) as error:
        seen["errors"].append([type(error).__name__, str(error)])
print(json.dumps(seen))
