"""The least that an agent is: ask the scripted model, run its tool calls, and ask again.

Run as a program, it is an agent for `--exec` that uses the command line for tools and usage.
In place of the model's URL it takes the word OPENAI_BASE_URL, and then reads that variable.
"""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit


async def loop(url, messages, run_tool, charge):
    while True:
        answer = await _post(url, {"model": "gpt-5", "messages": messages})
        messages.append(message := answer["choices"][0]["message"])
        if answer["usage"]:
            await charge(answer["usage"]["total_tokens"])
        if not message["tool_calls"]:
            return message["content"]
        for call in message["tool_calls"]:
            made = call["function"]
            result = await run_tool(made["name"], json.loads(made["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def _post(url, body):
    """By hand, as an HTTP library would double the time that each turn takes to start."""
    path, key = "/v1/chat/completions", os.environ.get("OPENAI_API_KEY")
    if url == "OPENAI_BASE_URL":
        path = urlsplit(url := os.environ[url]).path + "/chat/completions"
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    try:
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.0\r\nauthorization: Bearer {key}\r\ncontent-length: {len(data)}"
        writer.write(f"{head}\r\n\r\n".encode() + data)
        return json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
    finally:
        writer.close()


def work(workspace):
    """Something new each time."""
    (path := Path(workspace, f"work-{uuid.uuid4().hex}")).touch()
    return f"Wrote {path.name}."


async def _main(url):
    def threadgoal(*args):
        return subprocess.run(["threadgoal", *args], stdout=subprocess.PIPE, text=True).stdout

    async def run_tool(name, args):
        return work(".") if name == "work" else threadgoal("tool", name, json.dumps(args))

    async def charge(tokens):
        threadgoal("usage", "--tokens", str(tokens))

    print(await loop(url, [{"role": "user", "content": sys.stdin.read()}], run_tool, charge))


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
